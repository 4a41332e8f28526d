// The specialised GEMM. Warpgroup 0 produces: one of its lanes keeps the copy engine filling a ring of stages. The
// other warpgroups consume the stages with wgmma, each for its own rows of the tile. Blocks of a cluster along M
// share the tile of W, blocks along N share that of A, and blocks along K add up their sums at the end.
// Block scales travel in the same stages, copied by a second producer warp. With a gate, the tile of W is so many
// gates and then what they multiply, so that a lane holds both.
#include "recipe/common/cluster_sum.hpp"
#include "recipe/common/register_split.hpp"
#include "recipe/gemm/hopper/backend.hpp"
#include "recipe/gemm/hopper/overflow_repair.hpp"
#include "recipe/gemm/hopper/promotion.hpp"
#include "recipe/gemm/hopper/serial_parts.hpp"
#include "recipe/gemm/hopper/sharing.hpp"
#include "recipe/gemm/hopper/specialised_output.hpp"
#include "recipe/gemm/hopper/warpgroup.hpp"
#include "tile/box_tiles.hpp"
#include "tile/ring.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Value;
using tile::BoxTiles;
using tile::Ring;

constexpr int kFirstTurnBarrier = 1;  // Ping-pong: consumer warpgroup g waits for its turn on this plus g.

int warpgroups_on_a_tile(const Config& config) {
  return config.schedule == Schedule::pingpong ? 1 : config.waves.count() / 4;
}

class Specialised {
 public:
  explicit Specialised(const GemmTask& task)
      : task_(task),
        config_(task.config),
        sharers_(config_.cluster.count()),
        blocks_(config_.tile.m / 64 / warpgroups_on_a_tile(config_)),
        live_(blocks_ * (config_.tile.n / 2 + (config_.schedule == Schedule::defer ? task.tile_columns() / 4 : 0)) +
              registers_of_parts(config_, blocks_ * config_.tile.n / 2)),
        registers_(task.target, config_.waves.count() / 4, live_ + scratch().registers()),
        b_(task.target, 4 + config_.waves.count(), sharers_ * config_.cluster_parts()),
        scheduler_(task.make_scheduler(
            b_, task, {.in_clusters = true, .persistent = !splits_in_cluster(), .stays_inside = true})),
        sharing_(b_, config_.cluster, scheduler_->rank()),
        ring_(b_, config_.stages, 4 * warpgroups_on_a_tile(config_), sharing_.blocks(), task.scales.has_value()),
        cluster_sum_(b_, {config_.cluster_parts(), config_.waves.count(), blocks_ * config_.tile.n / 2, sharers_}),
        output_(b_, task, blocks_),
        scales_(b_, task, config_.tile.n),
        a_(b_, task.a, {config_.tile.m, config_.tile.k, config_.stages, config_.cluster.n}),
        w_(b_, task.w,
           {.outer = config_.tile.n,
            .depth = config_.tile.k,
            .stages = config_.stages,
            .sharers = config_.cluster.m,
            .halves = task.out.gated()}) {
    b_.note_registers(live_ + scratch().registers(), registers_.consumer);
    const int64_t end = b_.declared().shared_bytes();
    if (splits_in_cluster()) {  // There is no next tile, so the slots and the inbox take over the stages.
      cluster_sum_.place_inbox(output_.place_slots(a_.offset(), (end - a_.offset()) / 3));
    } else {
      output_.place_slots(end, task.target.shared_bytes - end);
    }
  }

  [[nodiscard]] const ir::Kernel& declared() const { return b_.declared(); }

  ir::Launch build() {
    first_tile_ = scheduler_->first();
    tiles_ = scheduler_->end();
    clusters_ = scheduler_->stride();

    set_up();
    // setmaxnreg only takes effect if the roles are the two arms of one branch.
    b_.when(b_.warp() < 4, [&] { produce(); }, [&] { consume(); });
    return scheduler_->launch();
  }

 private:
  [[nodiscard]] bool splits_in_cluster() const { return config_.cluster_parts() > 1; }
  [[nodiscard]] bool pingpong() const { return config_.schedule == Schedule::pingpong; }

  [[nodiscard]] Scratch scratch() const {
    const int most = RegisterSplit::most(task_.target, config_.waves.count() / 4);
    return {task_.arithmetic, blocks_, config_.tile.n, config_.tile.k, most - live_};
  }

  void in_warp(int warp, const ir::Builder::Body& body) {
    b_.when(equal(b_.warp(), warp), [&] { b_.one_lane(body); });
  }

  tile::TileCorner corner_of_w(const Work& work, Value step) {
    tile::TileCorner corner{work.matrix, work.column, step * config_.tile.k};
    if (task_.out.gated()) corner.second_outer = work.column + b_.parameter("out_columns", task_.out.d.columns);
    return corner;
  }

  void set_up() {
    in_warp(0, [&] {
      w_.prefetch_map();
      a_.prefetch_map();
    });
    in_warp(1, [&] {
      ring_.initialise();
      cluster_sum_.initialise();
      b_.barrier_publish();
    });
    if (b_.declared().cluster > 1) {
      b_.cluster_arrive();  // Each role waits before it first touches a barrier.
    } else {
      b_.sync_block();
    }
  }

  void produce() {
    if (registers_.producer != 0) b_.shrink_registers(registers_.producer);
    in_warp(2, [&] {  // L2 is coherent, so this is safe even if the previous kernel is still writing W.
      const Work work = scheduler_->locate(first_tile_);
      b_.loop(min(b_.parameter("prefetch", ir::Expr::symbol(ir::kPrefetchSteps)), work.steps), [&](Value step) {
        const tile::TileCorner corner = corner_of_w(work, work.first_step + step);
        w_.prefetch(corner, sharing_.of_w());
      });
    });
    in_warp(3, [&] { output_.prefetch_maps(); });
    if (b_.declared().cluster > 1) b_.cluster_wait();
    const auto load = [&] {
      if (splits_in_cluster()) b_.cluster_arrive();
      in_warp(0, [&] { load_tiles(); });
      if (splits_in_cluster()) b_.cluster_wait();
    };
    if (!task_.scales) return load();
    // This warp's exit stands for its arrival. If it waited for the cluster after its copies, the kernel would hang
    // under compute-sanitizer.
    b_.when(equal(b_.warp(), 1), [&] { copy_scales(); }, load);
  }

  void load_tiles() {
    const Ring::Cursor cursor(ring_);
    const Value stage_bytes = b_.parameter("stage_bytes", a_.stage_bytes() + w_.stage_bytes());
    const BoxTiles::Share a_share = sharing_.of_a();
    const BoxTiles::Share w_share = sharing_.of_w();
    b_.loop(first_tile_, tiles_, clusters_, [&](Value tile) {
      const Work work = scheduler_->locate(tile);
      b_.when(equal(tile, first_tile_), [&] { join_kernel_chain(b_, task_.target); });  // As late as it can be.
      for_each_part(b_, task_, work, [&](const Work& part) {
        b_.loop(part.first_step, part.first_step + part.steps, 1, [&](Value step) {
          const Value stage = cursor.acquire(stage_bytes);
          w_.load(stage, corner_of_w(work, step), ring_.landed(), w_share);
          a_.load(stage, {work.matrix, work.row, step * config_.tile.k}, ring_.landed(), a_share);
          cursor.advance();
        });
      });
    });
    start_next_late(b_);
    if (!splits_in_cluster()) cursor.drain();  // There, the cluster's barrier keeps the block alive.
  }

  void copy_scales() {
    const Ring::Cursor cursor(ring_);
    b_.await_previous_kernel();
    b_.loop(first_tile_, tiles_, clusters_, [&](Value tile) {
      for_each_part(b_, task_, scheduler_->locate(tile), [&](const Work& part) { scales_.copy(part, cursor); });
    });
    cursor.finish_copies();
  }

  void consume() {
    if (registers_.consumer != 0) b_.grow_registers(registers_.consumer);
    const Value warp = b_.warp() - 4;
    const Value group = warp / 4;
    const Value group_row = pingpong() ? b_.integer(0) : group * (64 * blocks_);
    output_.begin(warp, group_row + warp % 4 * 16);
    const Ring::Cursor cursor(ring_);
    if (pingpong()) cursor.skip(group * scheduler_->locate(first_tile_).steps);
    if (b_.declared().cluster > 1) b_.cluster_wait();
    // All else comes after a stage, which the producer waited for.
    if (task_.out.has_early_loads()) b_.await_previous_kernel();

    std::vector<Registers> sums;
    sums.reserve(blocks_);
    for (int i = 0; i < blocks_; ++i) sums.push_back(b_.registers("sums", task_.sum_type(), config_.tile.n / 2));
    const std::optional<Relay>& relay = task_.relay;
    const auto compute_tile = [&](Value tile) {
      const Work work = settled(scheduler_->locate(tile));
      const SpecialisedOutput::Fetched terms = output_.fetch_terms(work);
      if (relay) relay->take_over(b_, work, warp, sums);
      sum_parts(b_, task_, work, sums, [&](const Work& part) {
        if (task_.arithmetic.period == 0) return multiply(tile, part.steps, group, group_row, cursor, sums);
        multiply_promoted(part.steps, group_row, cursor, sums);
        if (!relay) repair(part, warp, group_row, sums);
      });
      const auto finish = [&] { finish_tile(work, warp, group_row, sums, terms); };
      relay ? b_.when(work.hands_on, [&] { relay->hand_on(b_, work, warp, sums); }, finish) : finish();
    };
    if (splits_in_cluster()) {
      compute_tile(first_tile_);
    } else if (pingpong()) {
      b_.loop(first_tile_ + group * clusters_, tiles_, clusters_ * 2, compute_tile);
    } else {
      b_.loop(first_tile_, tiles_, clusters_, compute_tile);
    }
    output_.end();
  }

  void repair(const Work& work, Value warp, Value group_row, const std::vector<Registers>& sums) {
    repair_overflows(b_, task_, work, {false, group_row + warp % 4 * 16, 64, b_.integer(0), config_.tile.k}, sums);
  }

  void finish_tile(Work work, Value warp, Value group_row, const std::vector<Registers>& sums,
                   const SpecialisedOutput::Fetched& terms) {
    if (task_.relay) {  // The sums are now those of all the tile's steps.
      work.steps = work.first_step + work.steps;
      work.first_step = b_.integer(0);
      if (task_.arithmetic.period > 0) repair(work, warp, group_row, sums);
    }
    output_.share_columns(terms);
    if (splits_in_cluster()) {  // The inbox lies in the stages, so every block must have left its main loop.
      b_.cluster_arrive();
      b_.cluster_wait();
    }
    cluster_sum_.add_up(warp, scheduler_->rank().whole, sums, [&] { output_.store(work, sums, terms); });
  }

  // Or the compiler would find the tile's place only in the epilogue, where no wait hides that.
  Work settled(Work work) {
    for (Value* corner : {&work.row, &work.column}) {
      const Registers kept = b_.counter("corner", *corner);
      b_.settle(kept);
      *corner = kept.get();
    }
    return work;
  }

  // Multiplies each stage as it lands, and frees the one before it.
  void multiply(Value tile, Value steps, Value group, Value group_row, const Ring::Cursor& cursor,
                const std::vector<Registers>& sums) {
    const MatrixInstruction& instruction = warpgroup_instruction(task_, config_.tile.n);
    const int64_t transposes = (a_.transposed() ? ir::kTransposeA : 0) | (w_.transposed() ? ir::kTransposeB : 0);
    if (pingpong()) b_.when(not_equal(tile, first_tile_), [&] { b_.sync_warps(group + kFirstTurnBarrier, 8); });

    const Value sharer = sharing_.sharer_of_lane();
    if (task_.relay || config_.serial_parts() > 1) {
      for (const Registers& block : sums) b_.pin(block);
    }
    const Registers previous = b_.counter("previous", 0);
    b_.loop(steps, [&](Value step) {
      const Value stage = cursor.await();
      b_.wgmma_fence();
      for (int depth = 0; depth < config_.tile.k; depth += instruction.k) {
        for (int block = 0; block < blocks_; ++block) {
          b_.wgmma(instruction, sums[block], a_.descriptor(stage, group_row + 64 * block, depth),
                   w_.descriptor(stage, b_.integer(0), depth), depth == 0 && !task_.relay ? step > 0 : b_.truth(true),
                   transposes);
        }
      }
      b_.wgmma_commit();
      b_.wgmma_wait(1);  // The previous stage is read until its group retires.
      b_.when(step > 0, [&] { ring_.release(previous.get(), sharer); });
      previous.set(stage);
      cursor.advance();
      output_.store_deferred_slab();
    });

    if (pingpong()) {
      b_.when(tile + clusters_ < tiles_, [&] { b_.arrive_warps((group ^ 1) + kFirstTurnBarrier, 8); });
      cursor.skip(steps);
    }
    output_.store_all_deferred(1);
    b_.wgmma_wait(0);
    for (const Registers& block : sums) b_.pin(block);
    if (!splits_in_cluster()) ring_.release(previous.get(), sharer);  // Else nobody waits for it.
  }

  // A warpgroup waits for each partial sum before it adds it. The other warpgroups' wgmmas fill the gap.
  void multiply_promoted(Value steps, Value group_row, const Ring::Cursor& cursor, const std::vector<Registers>& sums) {
    const Promotion promotion(b_, task_, scratch(), {a_, scales_.a()}, {w_, scales_.w()},
                              {.first_row = group_row, .row_step = 64});
    const Value sharer = sharing_.sharer_of_lane();
    if (!task_.relay) {
      for (const Registers& block : sums) block.fill(0.0F);
    }
    promotion.multiply_ahead(
        cursor, steps, sums, [&](Value stage) { ring_.release(stage, sharer); },
        [&] { output_.store_deferred_slab(); });
    output_.store_all_deferred(1);
  }

  const GemmTask& task_;
  const Config& config_;
  int sharers_;
  int blocks_;  // Of 64 rows, in each consumer warpgroup.
  int live_;    // Registers, not counting scratch.
  RegisterSplit registers_;
  ir::Builder b_;
  std::unique_ptr<TileScheduler> scheduler_;
  Sharing sharing_;

  // Shared memory is laid out in this order. The small buffers come first, in the padding before the first stage.
  Ring ring_;
  ClusterSum cluster_sum_;
  SpecialisedOutput output_;
  StageScales scales_;
  BoxTiles a_;
  BoxTiles w_;

  Value first_tile_;
  Value tiles_;
  Value clusters_;
};

void check(const GemmTask& task, ShapeRules& rules) {
  const Config& config = task.config;
  rules.at_most("the waves along N", config.waves.n, 1);
  rules.multiple("the waves along M", config.waves.m, 4);
  rules.at_most("the waves along M", config.waves.m, 16);
  rules.multiple("the tile's M", config.tile.m, 64 * warpgroups_on_a_tile(config));
  check_warpgroup_columns(task, "the tile's N", config.tile.n, rules);
  rules.multiple("the tile's K", config.tile.k, BoxTiles::panel_depth(task.arithmetic.a));
  rules.at_most("the tile's M for each block that shares it", config.tile.m / config.cluster.n, 256);
  check_sharing(task, rules);
  rules.at_least("the number of stages", config.stages, 2);
  // Whatever setmaxnreg gives later, ptxas wants one wgmma to fit the registers that a thread starts with.
  rules.at_most("the tile's N, with this many waves,", config.tile.n,
                2 * (task.target.entry_registers(32 * (4 + config.waves.count())) - 26));
  rules.require(config.schedule != Schedule::drain, "schedule=drain belongs to the skinny family.");
  rules.require(config.schedule == Schedule::plain || config.split_k == 1, "split_k needs schedule=plain.");
  rules.require(config.stream_k == 0 || (config.split_k == 1 && config.schedule != Schedule::pingpong),
                "stream_k needs split_k=1, and schedule=plain or defer.");
  rules.require(config.schedule != Schedule::pingpong || config.waves.m == 8, "schedule=pingpong needs waves=8x1.");
  rules.require(config.schedule != Schedule::pingpong || task.arithmetic.period == 0,
                "schedule=pingpong cannot promote fp8 sums. Use another, or fast_accum=1.");
  rules.require(config.schedule != Schedule::defer || is_16_bit(task.out.d.type),
                "schedule=defer needs a 16-bit output.");
}

std::vector<ir::Precondition> preconditions(const GemmTask& task) {
  std::vector<ir::Precondition> limits = limits_of_tensor_maps(task);
  // The first wgmma overwrites the sums, so every part must have one.
  limits.push_back({"split", parts_of(task.config), ceil_divide(task.depth, task.config.tile.k), "split_k",
                    "Each part needs a step of K: use fewer splits or another family."});
  return limits;
}

}  // namespace

constexpr GemmKernel kSpecialised = {
    .name = "specialised family",
    .recipe = {.check = check,
               .declare = [](const GemmTask& task) { return Specialised(task).declared(); },
               .build = [](const GemmTask& task) { return Specialised(task).build(); },
               .preconditions = preconditions},
};

}  // namespace kw::recipe
