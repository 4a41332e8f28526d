// The skinny GEMM. The operands trade places: rows of W take wgmma's 64-row side and the few rows of A its flexible
// side, so the sums come out transposed. A block takes as few rows of W as it needs to give every compute unit
// some, since the time is that of streaming W from memory. The last warp produces; the warpgroups before it consume.
#include <utility>

#include "recipe/common/cluster_sum.hpp"
#include "recipe/gemm/epilogue.hpp"
#include "recipe/gemm/families.hpp"
#include "tile/box_tiles.hpp"
#include "tile/fragment.hpp"
#include "tile/ring.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Value;
using ir::Values;
using tile::BoxTiles;
using tile::Ring;

// A patch is 16 rows of D by a warp's 16 columns. A warp turns a few at a time through shared memory.
constexpr int kPatchBytes = 16 * 16 * 2;
constexpr int kPatchesTogether = 4;

class Skinny {
 public:
  explicit Skinny(const GemmTask& task)
      : task_(task),
        config_(task.config),
        instruction_(warpgroup_instruction(task, config_.tile.m)),
        consumers_(config_.waves.count()),
        blocks_(ceil_div(config_.tile.n, 16 * consumers_)),
        storers_(std::min(consumers_, ceil_div(config_.tile.n, 16))),
        b_(task.target.warp_size, consumers_ + 1, config_.cluster_parts()),
        split_(b_, task),
        epilogue_(b_, task.out),
        ring_(b_, config_.stages, consumers_),
        cluster_sum_(b_, {config_.cluster_parts(), storers_, blocks_ * config_.tile.m / 2}),
        a_(b_, task.a, {config_.tile.m, config_.tile.k, config_.stages}),
        w_(b_, task.w, {config_.tile.n, config_.tile.k, config_.stages, 1, 16 * consumers_ * blocks_}) {
    b_.note_registers(blocks_ * (config_.tile.m / 2 + 2));
    if (stores_patches()) patches_ = b_.shared("patches", int64_t{storers_} * patch_slots() * kPatchBytes, 128);
    cluster_sum_.place_inbox(b_.declared().shared_bytes());
  }

  [[nodiscard]] const ir::Kernel& declared() const { return b_.declared(); }

  ir::Launch build() {
    const Work work = split_.locate(b_.block() / config_.cluster_parts());
    b_.when(equal(b_.warp(), consumers_), [&] { produce(work); }, [&] { consume(work); });
    return make_launch(b_, task_, split_.order());
  }

 private:
  [[nodiscard]] bool clustered() const { return config_.cluster_parts() > 1; }
  [[nodiscard]] bool ragged() const {
    return config_.tile.n != 16 * storers_ * blocks_;
  }  // A warp holds columns past the tile.
  [[nodiscard]] int patch_slots() const { return std::min(kPatchesTogether, ceil_div(config_.tile.m, 16)); }

  [[nodiscard]] bool stores_patches() const {
    return task_.out.d.type != DataType::f32 && task_.out.whole_bytes == 16 && config_.tile.m > 8;
  }

  void produce(const Work& work) {
    const auto depth_of = [&](Value step) { return (work.first_step + step) * config_.tile.k; };
    b_.one_lane([&] {
      w_.prefetch_map();
      a_.prefetch_map();
      ring_.initialise();
      cluster_sum_.initialise();
      b_.barrier_publish();
    });
    if (clustered()) {  // Either way, the producer starts without waiting for anyone.
      b_.cluster_arrive();
    } else {
      b_.arrive_warps(0, consumers_ + 1);
    }

    b_.one_lane([&] {
      const Ring::Cursor cursor(ring_);
      const Value stage_bytes = b_.parameter("stage_bytes", a_.stage_bytes() + w_.stage_bytes());
      // L2 is coherent, so this is safe even if the previous kernel is still writing W.
      b_.loop(min(b_.parameter("prefetch", ir::Expr::symbol(ir::kPrefetchSteps)), work.steps),
              [&](Value step) { w_.prefetch({work.matrix, work.column, depth_of(step)}); });
      join_kernel_chain(b_, task_);
      b_.loop(work.steps, [&](Value step) {
        const Value stage = cursor.acquire(stage_bytes);
        w_.load(stage, {work.matrix, work.column, depth_of(step)}, ring_.landed());
        a_.load(stage, {work.matrix, work.row, depth_of(step)}, ring_.landed());
        cursor.advance();
      });
    });
    if (clustered()) b_.cluster_wait();
  }

  // The first of the 16 columns of D that this warp holds in its block number `block`.
  [[nodiscard]] Value first_column(const Work& work, int block) const {
    return work.column + b_.warp() * 16 + block * 16 * consumers_;
  }

  void consume(const Work& work) {
    if (clustered()) b_.cluster_arrive();
    std::vector<Registers> sums;
    for (int block = 0; block < blocks_; ++block) {
      sums.push_back(b_.registers("sums", ir::Type::f32, config_.tile.m / 2));
      sums.back().fill(0.0F);  // A part of a split K may have no steps.
    }
    if (clustered()) {
      b_.cluster_wait();
    } else {
      b_.sync_block();
    }
    // All else comes after a stage, which the producer waited for. But a part of K may have none.
    if (task_.out.bias || config_.uses_partials()) b_.await_previous_kernel();

    Values biases;  // Fetched now, so that the epilogue never waits for global memory.
    const Value lane_column = tile::lane_position(b_, instruction_.sum).row;
    for (int i = 0; i < 2 * blocks_; ++i) {
      biases.push_back(epilogue_.load_bias(first_column(work, i / 2) + lane_column + i % 2 * 8));
    }
    multiply(work.steps, sums);

    const auto finish = [&] {
      cluster_sum_.add_up(b_.warp(), split_.rank().whole, sums, [&] {
        for (int block = 0; block < blocks_; ++block)
          store(work, block, sums[block], std::span(biases).subspan(2UL * block));
      });
    };
    if (storers_ == consumers_) return finish();
    b_.when(
        with_slack(b_.warp() < storers_, {.if_raised = ragged() ? "the next warp's columns are all masked" : nullptr}),
        finish);
  }

  void multiply(Value steps, const std::vector<Registers>& sums) {
    const int64_t transposes = (w_.transposed() ? ir::kTransposeA : 0) | (a_.transposed() ? ir::kTransposeB : 0);
    const Ring::Cursor cursor(ring_);
    const Registers previous = b_.counter("previous", 0);
    for (const Registers& block : sums) b_.pin(block);
    b_.loop(steps, [&](Value step) {
      const Value stage = cursor.await();
      b_.wgmma_fence();
      for (int depth = 0; depth < config_.tile.k; depth += instruction_.k) {
        for (int block = 0; block < blocks_; ++block) {
          // Rows past the tile are whatever lies there in shared memory. Their sums are never stored.
          const Value first_row = b_.warp() / 4 * 64 + block * 16 * consumers_;
          b_.wgmma(instruction_, sums[block], w_.descriptor(stage, first_row, depth),
                   a_.descriptor(stage, b_.integer(0), depth), b_.truth(true), transposes, config_.tile.n - first_row);
        }
      }
      b_.wgmma_commit();
      if (config_.schedule == Schedule::drain) {
        b_.wgmma_wait(0);
        ring_.release(stage);
      } else {
        b_.wgmma_wait(1);
        b_.when(step > 0, [&] { ring_.release(previous.get()); });
        previous.set(stage);
      }
      cursor.advance();
    });
    if (config_.schedule != Schedule::drain) b_.wgmma_wait(0);
    for (const Registers& block : sums) b_.pin(block);
  }

  void store(const Work& work, int block, const Registers& sums, std::span<const Value> biases) {
    const Value column = first_column(work, block);
    const Value column_end = ragged() ? work.column + config_.tile.n : Value();
    const tile::Position<Value> lane = tile::lane_position(b_, instruction_.sum);
    const Epilogue::Cursor cursor = epilogue_.at(work.plane, work.row + lane.column, column + lane.row, column_end);
    Values cells;
    Value held;
    for (int index = 0; index < sums.size(); ++index) {
      const auto [across, down] = tile::element_position(instruction_.sum, index);
      const Value value = epilogue_.finish(cursor, down, across, sums.get(index), biases[across / 8]);
      if (!stores_patches()) {
        epilogue_.store(cursor, down, across, {value});
      } else if (index % 2 == 1) {
        cells.push_back(pack(task_.out.d.type, held, value));
      }
      held = value;
    }
    if (stores_patches()) store_patches(cells, work, column, column_end);
  }

  // A transposing matrix store gives each lane eight neighbours in a row of D, and so one 16-byte store a patch.
  void store_patches(const Values& cells, const Work& work, Value column, Value column_end) {
    const Value lane = b_.lane();
    const Value slots = b_.warp() * (patch_slots() * kPatchBytes) + lane * 16;
    const Value lane_row = lane / 16 * 8 + lane % 8;
    const Epilogue::Cursor cursor =
        epilogue_.at(work.plane, work.row + lane_row, column + lane / 8 % 2 * 8, column_end, {.unit = 8});
    const int patches = ceil_div(config_.tile.m, 16);
    for (int first = 0; first < patches; first += patch_slots()) {
      const int count = std::min(patch_slots(), patches - first);
      const auto whole = [&](int i) { return 16 * (first + i + 1) <= config_.tile.m; };
      if (std::exchange(patches_used_, true)) b_.sync_warp();
      for (int i = 0; i < count; ++i) {
        const auto begin = cells.begin() + std::ptrdiff_t{4} * (first + i);
        b_.store_matrix(patches_, slots + i * kPatchBytes, {begin, begin + (whole(i) ? 4 : 2)}, true);
      }
      b_.sync_warp();
      std::vector<Values> rows;
      rows.reserve(count);
      for (int i = 0; i < count; ++i) rows.push_back(b_.load(patches_, slots + i * kPatchBytes, 16, ir::Type::i32));
      for (int i = 0; i < count; ++i) {
        Epilogue::Cursor masked = cursor;
        const ir::Slack slack{.if_lowered = config_.tile.n == 8 ? "lane 15 holds columns past the tile" : nullptr};
        if (!whole(i)) masked.rows_left = select(with_slack(lane < 16, slack), cursor.rows_left, 0);
        epilogue_.store_words(masked, 16 * (first + i), 0, 16, rows[i]);
      }
    }
  }

  const GemmTask& task_;
  const GemmConfig& config_;
  const MatrixInstruction& instruction_;
  int consumers_;  // Warps.
  int blocks_;     // Of 64 rows of W, in each warpgroup.
  int storers_;    // The consumers that hold any real rows.
  ir::Builder b_;
  WorkSplit split_;
  Epilogue epilogue_;
  Ring ring_;
  ClusterSum cluster_sum_;
  BoxTiles a_;
  BoxTiles w_;
  ir::Shared patches_;
  bool patches_used_ = false;
};

void check(const GemmTask& task, ShapeRules& rules) {
  const GemmConfig& config = task.config;
  rules.at_most("the waves along M", config.waves.m, 1);
  rules.multiple("the waves along N", config.waves.n, 4);
  rules.multiple("the tile's M", config.tile.m, 8);
  rules.multiple("the tile's N", config.tile.n, 8);
  rules.multiple("the tile's K", config.tile.k, BoxTiles::kPanelDepth);
  rules.at_most("the tile's M", config.tile.m, 256);
  rules.at_most("the tile's N", config.tile.n, 256);
  rules.at_most("the waves along N, for this tile,", config.waves.n, round_up(config.tile.n, 64) / 16);
  rules.at_least("the number of stages", config.stages, config.schedule == Schedule::drain ? 1 : 2);
  rules.require(config.schedule == Schedule::plain || config.schedule == Schedule::drain,
                "the skinny family's schedules are plain and drain.");
}

}  // namespace

constexpr FamilyRecipe kSkinny = {has_warpgroup_path, check,
                                  [](const GemmTask& task) { return Skinny(task).declared(); },
                                  [](const GemmTask& task) { return Skinny(task).build(); }};

}  // namespace kw::recipe
