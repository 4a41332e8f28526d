// The skinny GEMM. The operands trade places: rows of W take wgmma's 64-row side and the few rows of A its flexible
// side, so the sums come out transposed. A block takes as few rows of W as it needs to give every compute unit
// some, since the time is that of streaming W from memory. That side of wgmma can also come from registers, which is
// how weights that need decoding get there. Blocks of a cluster may share their loads, as in the specialised family.
//
// Teams of warpgroups consume, each its own slice of every step. The next warp produces, and one more copies block
// scales if there are any. Where the consumers are short of registers, those two head a warpgroup that gives some up.
// With `copy=registers`, loader warps come last and bring W, and the first of them produces too.
// A persistent block takes several tiles, and loads the next one's first stages while it stores a tile.
#include <cmath>
#include <variant>

#include "recipe/common/cluster_sum.hpp"
#include "recipe/common/group_sum.hpp"
#include "recipe/common/register_split.hpp"
#include "recipe/gemm/decode/formats.hpp"
#include "recipe/gemm/decode/mxfp4.hpp"
#include "recipe/gemm/hopper/backend.hpp"
#include "recipe/gemm/hopper/overflow_repair.hpp"
#include "recipe/gemm/hopper/promotion.hpp"
#include "recipe/gemm/hopper/search_space.hpp"
#include "recipe/gemm/hopper/serial_parts.hpp"
#include "recipe/gemm/hopper/sharing.hpp"
#include "recipe/gemm/hopper/skinny_loop.hpp"
#include "recipe/gemm/hopper/skinny_output.hpp"
#include "recipe/gemm/hopper/warpgroup.hpp"
#include "recipe/gemm/hopper/weight_loaders.hpp"
#include "recipe/gemm/lane_loads.hpp"
#include "recipe/gemm/packed_headers.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Value;
using tile::BoxTiles;
using tile::Ring;

// A skinny problem has few rows of tiles, and all of them want the same weights at the same time. But weights that are
// decoded, or that loaders bring, come with any number of rows. Without a `group_m`, tall tiles take the usual band.
TileWalk walk_of(const GemmTask& task) {
  const bool takes_any_m = task.arithmetic.decodes_w || has_loaders(task.config);
  return {.in_clusters = true,
          .persistent = task.config.persistent != 0,
          .in_bands = task.arithmetic.skinny_has_bands(),
          .fixed_band = takes_any_m && task.config.tile.m > 64 ? usual_band(task.config) : 0,
          .stays_inside = true};
}

std::optional<LoaderShares> shares_of(const GemmTask& task) {
  if (!has_loaders(task.config)) return std::nullopt;
  return LoaderShares(task.arithmetic, task.config, task.target, task.w.transposed, task.w_piece_bytes);
}

class Skinny {
 public:
  Skinny(const GemmTask& task, bool room_for_output)
      : task_(task),
        config_(task.config),
        team_(config_.waves.n),
        consumers_(team_ * config_.k_groups),
        blocks_(ceil_div(config_.tile.n, 16 * team_)),
        depth_(config_.tile.k / config_.k_groups),
        shares_(shares_of(task)),
        busy_warps_(consumers_ + (task.scales ? 1 : 0) + (shares_ ? shares_->warps : 1)),
        kept_(sum_words() + registers_of_parts(config_, sum_words()) + SkinnyOutput::held_registers(task, blocks_)),
        b_(task.target, splits_registers() ? consumers_ + 4 : busy_warps_,
           config_.cluster.count() * config_.cluster_parts()),
        scheduler_(task.make_scheduler(b_, task, walk_of(task))),
        sharing_(b_, config_.cluster, scheduler_->rank()),
        output_(b_, task, blocks_, room_for_output),
        ring_(b_, config_.stages, consumers_, sharing_.blocks(), task.scales.has_value()),
        cluster_sum_(b_, {config_.cluster_parts(), output_.storers(), sum_words(), config_.cluster.count()}),
        scales_(b_, task, rows_read()),
        a_(b_, task.a, {config_.tile.m, config_.tile.k, config_.stages, config_.cluster.n}),
        w_(weight_tiles()),
        group_sum_(b_, {config_.k_groups, output_.storers(), sum_words()}) {
    const int live = kept_ + scratch().registers() + kFragmentWords * fragment_sets();
    if (splits_registers()) registers_ = {task.target, consumers_ / 4, live};
    b_.note_registers(live, registers_.consumer);
    if (shares_) ring_.add_writers(shares_->warps);
    output_.place_patches();
    cluster_sum_.place_inbox(b_.declared().shared_bytes());
  }

  [[nodiscard]] const ir::Kernel& declared() const { return b_.declared(); }

  ir::Launch build() {
    const Work work = scheduler_->locate(scheduler_->first());
    const auto serve = [&] {
      if (shares_) return serve_with_loaders(work, *shares_);
      if (splits_registers()) b_.shrink_registers(registers_.producer);
      if (busy_warps_ == b_.declared().warps && !task_.scales) return produce(work);
      b_.when(equal(b_.warp(), consumers_), [&] { produce(work); });
      if (task_.scales) b_.when(equal(b_.warp(), consumers_ + 1), [&] { copy_scales(work); });
    };
    b_.when(b_.warp() >= consumers_, serve, [&] { consume(work); });
    return scheduler_->launch();
  }

 private:
  using WeightTiles = std::variant<BoxTiles, PackedTiles, CodeBoxes, tile::SwizzledTiles, CodeRows>;

  // Null if W's tiles are not of this kind.
  template <typename Tiles>
  [[nodiscard]] const Tiles* w_as() const {
    const auto cast = []<typename Own>(const Own& w) -> const Tiles* {
      if constexpr (std::is_base_of_v<Tiles, Own>) return &w;
      return nullptr;
    };
    return std::visit(cast, w_);
  }

  void for_each_tile(const Work& first, const std::function<void(const Work&)>& body) {
    if (config_.persistent == 0) return body(first);
    b_.loop(scheduler_->first(), scheduler_->end(), scheduler_->stride(), [&](Value tile) {
      b_.note_loop_slack({.if_raised = "a tile past the last moves back inside, or is masked"});
      body(scheduler_->locate(tile));
    });
  }

  void for_each_run_of_steps(const Work& first, const std::function<void(const Work&)>& body) {
    for_each_tile(first, [&](const Work& work) { for_each_part(b_, task_, work, body); });
  }

  [[nodiscard]] bool clustered() const { return b_.declared().cluster > 1; }
  [[nodiscard]] bool shares_loads() const { return sharing_.blocks() > 1; }
  [[nodiscard]] int sum_words() const { return blocks_ * config_.tile.m / 2; }
  [[nodiscard]] int rows_read() const { return 16 * team_ * blocks_; }  // Of W. Those past the tile are never stored.
  [[nodiscard]] int panels() const { return depth_ / BoxTiles::panel_depth(task_.arithmetic.a); }  // Of a team's step.

  [[nodiscard]] bool splits_registers() const {
    constexpr int kComfort = 40;
    const int between =
        task_.arithmetic.decodes_w ? kFragmentWords : (task_.arithmetic.period > 0 ? config_.tile.m / 2 : 0);
    return between > 0 && consumers_ > 4 && !shares_ &&
           kept_ + between + kComfort > task_.target.entry_registers(32 * busy_warps_);
  }
  [[nodiscard]] int spare_registers() const {
    return (splits_registers() ? RegisterSplit::most(task_.target, consumers_ / 4)
                               : task_.target.entry_registers(32 * busy_warps_)) -
           kept_;
  }
  [[nodiscard]] Scratch scratch() const {
    return {task_.arithmetic, blocks_, config_.tile.m, depth_, spare_registers()};
  }

  // With two, one tile is decoded while the one before it is multiplied.
  [[nodiscard]] int fragment_sets() const {
    if (!task_.arithmetic.decodes_w) return 0;
    if (config_.schedule != Schedule::drain) return 2;
    return panels() * blocks_ > 1 && spare_registers() >= 4 * kFragmentWords ? 2 : 1;
  }

  WeightTiles weight_tiles() {
    const BoxTiles::Shape shape{config_.tile.n, config_.tile.k, config_.stages, config_.cluster.m, rows_read()};
    if (task_.arithmetic.decodes_tiles())
      return PackedTiles(b_, task_.w, task_.arithmetic.cell(), shape,
                         /*may_overhang=*/config_.cluster.n > 1 && task_.out.c);
    if (shares_ && task_.arithmetic.decodes_w) return CodeRows(b_, as_loaded(task_.w), shape);
    if (shares_) return tile::SwizzledTiles(b_, as_loaded(task_.w), shape);
    if (task_.arithmetic.decodes_w) return CodeBoxes(b_, task_.w, shape);
    return BoxTiles(b_, task_.w, shape);
  }

  void set_up() {
    a_.prefetch_map();
    ring_.initialise();
    cluster_sum_.initialise();
    b_.barrier_publish();
  }

  void with_boxes_of_w(const auto& use) const {
    const auto visit = [&](const auto& w) {
      if constexpr (requires { w.prefetch_map(); }) use(w);
    };
    std::visit(visit, w_);
  }

  void produce(const Work& work) {
    b_.one_lane([&] {
      with_boxes_of_w([](const auto& w) { w.prefetch_map(); });
      set_up();
    });
    if (clustered()) {  // Unless it loads for other blocks too, the producer starts without waiting for anyone.
      b_.cluster_arrive();
    } else {
      b_.arrive_warps(0, busy_warps_);
    }
    if (shares_loads()) b_.cluster_wait();
    b_.one_lane([&] { with_boxes_of_w([&](const auto& w) { load_tiles(work, w); }); });
    if (clustered() && !shares_loads()) b_.cluster_wait();
  }

  [[nodiscard]] Value depth_of(const Work& work, Value step) const { return (work.first_step + step) * config_.tile.k; }

  void load_tiles(const Work& first, const auto& w) {
    const Ring::Cursor cursor(ring_);
    const Value stage_bytes = b_.parameter("stage_bytes", a_.stage_bytes() + w.stage_bytes());
    // L2 is coherent, so this is safe even if the previous kernel is still writing W.
    b_.loop(min(b_.parameter("prefetch", ir::Expr::symbol(ir::kPrefetchSteps)), first.steps),
            [&](Value step) { w.prefetch({first.matrix, first.column, depth_of(first, step)}, sharing_.of_w()); });
    join_kernel_chain(b_, task_.target);
    for_each_run_of_steps(first, [&](const Work& work) {
      b_.loop(work.steps, [&](Value step) {
        const Value stage = cursor.acquire(stage_bytes);
        w.load(stage, {work.matrix, work.column, depth_of(work, step)}, ring_.landed(), sharing_.of_w());
        a_.load(stage, {work.matrix, work.row, depth_of(work, step)}, ring_.landed(), sharing_.of_a());
        cursor.advance();
      });
    });
    start_next_late(b_);
    cursor.drain();
  }

  // Every busy warp but a lone producer waits here until the barriers are initialised.
  void await_set_up() {
    if (!clustered()) return b_.sync_warps(0, busy_warps_);
    b_.cluster_arrive();
    b_.cluster_wait();
  }

  void copy_scales(const Work& first) {
    const Ring::Cursor cursor(ring_);
    await_set_up();
    b_.await_previous_kernel();
    for_each_run_of_steps(first, [&](const Work& work) { scales_.copy(work, cursor); });
    cursor.finish_copies();
  }

  void serve_with_loaders(const Work& first, const LoaderShares& shares) {
    const auto load = [&] { load_by_lanes(first, shares); };
    task_.scales ? b_.when(equal(b_.warp(), consumers_), [&] { copy_scales(first); }, load) : load();
  }

  void load_by_lanes(const Work& first, const LoaderShares& shares) {
    const auto* codes = w_as<CodeRows>();
    const Value loader = b_.warp() - (busy_warps_ - shares.warps);
    const WeightLoaders loaders(b_, task_, shares, loader,
                                codes != nullptr ? boxes_of(*codes) : boxes_of(*w_as<tile::SwizzledTiles>()));
    const auto as_producer = [&](const ir::Builder::Body& body) {
      b_.when(equal(loader, 0), [&] { b_.one_lane(body); });
    };
    const Ring::Cursor cursor(ring_);
    as_producer([&] { set_up(); });
    loaders.prefetch_start(first);
    await_set_up();
    join_kernel_chain(b_, task_.target);
    for_each_run_of_steps(first, [&](const Work& work) {
      loaders.load(work, cursor, [&](Value stage, Value step) {
        as_producer([&] {
          cursor.expect(b_.parameter("stage_bytes", a_.stage_bytes()));
          a_.load(stage, {work.matrix, work.row, depth_of(work, step)}, ring_.landed(), sharing_.of_a());
        });
      });
    });
    start_next_late(b_);
    cursor.drain();
  }

  void consume(const Work& first) {
    if (splits_registers()) b_.grow_registers(registers_.consumer);
    const bool teams = config_.k_groups > 1;
    const Value team = b_.warp() / team_;
    const Value warp = teams ? b_.warp() % team_ : b_.warp();
    first_row_ = warp / 4 * 64;
    if (teams) first_panel_ = team * panels();
    std::vector<Registers> sums;
    sums.reserve(blocks_);
    for (int block = 0; block < blocks_; ++block)
      sums.push_back(b_.registers("sums", task_.sum_type(), config_.tile.m / 2));
    const Ring::Cursor cursor(ring_);
    await_set_up();
    // All else comes after a stage, which the producer waited for. But a part of K may have none.
    if (task_.out.has_early_loads() || config_.uses_partials()) b_.await_previous_kernel();
    for_each_tile(first, [&](const Work& work) {
      output_.fetch_terms(work, warp);
      sum_parts(b_, task_, work, sums, [&](const Work& part) {
        for (const Registers& block : sums) block.fill(task_.zero());  // A part of a split K may have no steps.
        multiply(part, cursor, sums);
        repair_overflows(b_, task_, part, {true, warp * 16, 16 * team_, teams ? team * depth_ : b_.integer(0), depth_},
                         sums);
      });
      finish_tile(work, team, warp, sums);
    });
    output_.end();
  }

  void finish_tile(const Work& work, Value team, Value warp, const std::vector<Registers>& sums) {
    const auto finish = [&] {
      group_sum_.add_up(team, warp, sums, [&] {
        cluster_sum_.add_up(warp, scheduler_->rank().whole, sums, [&] { output_.store(work, sums); });
      });
    };
    if (output_.storers() == team_) return finish();
    const ir::Slack slack{.if_raised = output_.ragged() ? "the next warp's columns are all masked" : nullptr};
    b_.when(with_slack(warp < output_.storers(), slack), finish);
  }

  void multiply(const Work& work, const Ring::Cursor& cursor, const std::vector<Registers>& sums) {
    const bool frees_last = shares_loads() || config_.persistent != 0 || config_.serial_parts() > 1;
    const SkinnyLoop loop(b_, task_, {cursor, ring_, sharing_.sharer_of_lane(), a_, work.steps, frees_last},
                          {config_.tile.m, 16 * team_, depth_, first_row_, first_panel_}, sums);
    if (task_.arithmetic.decodes_w) return decode(loop, work);
    const tile::SwizzledTiles& w = *w_as<tile::SwizzledTiles>();
    task_.arithmetic.period > 0 ? loop.promote(w, scratch(), scales_.w(), scales_.a()) : loop.multiply(w);
  }

  void decode(const SkinnyLoop& loop, const Work& work) {
    if (const auto* rows = w_as<CodeRows>()) {
      const tile::TileCorner corner{work.matrix, work.column, work.first_step * config_.tile.k};
      return loop.decode(decoder_of_rows(b_, task_, *rows, corner), fragment_sets());
    }
    const auto as = [&](TileFormat format) {
      if (task_.mxfp8) format.shortfall = std::ldexp(format.shortfall, -kMxfp8Gain);
      loop.decode(std::get<PackedTiles>(w_).decoder(format), fragment_sets());
    };
    if (task_.arithmetic.code != DataType::mxfp4) return as(format_of(b_, task_.arithmetic));
    if (!task_.headers) internal_error("packed MXFP4 has no headers");
    b_.when(
        has_wide_scales(b_, *task_.headers, work.matrix), [&] { as(mxfp4::format(false)); },
        [&] { as(mxfp4::format(true)); });
  }

  const GemmTask& task_;
  const Config& config_;
  int team_;  // Warps, as are the next.
  int consumers_;
  int blocks_;  // Of 64 rows of W, in each warpgroup.
  int depth_;   // Of a team's slice of a step.
  std::optional<LoaderShares> shares_;
  int busy_warps_;
  int kept_;  // Registers of each consumer that last through the main loop.
  RegisterSplit registers_;
  ir::Builder b_;
  std::unique_ptr<TileScheduler> scheduler_;
  Sharing sharing_;
  SkinnyOutput output_;
  Ring ring_;
  ClusterSum cluster_sum_;
  StageScales scales_;
  BoxTiles a_;
  WeightTiles w_;
  GroupSum group_sum_;
  Value first_row_;    // Of W, in this warpgroup.
  Value first_panel_;  // No value if there is one team.
};

// The quicker ways to store take a little shared memory, which must not cost a config its place.
bool has_room_for_output(const GemmTask& task) {
  return Skinny(task, true).declared().shared_bytes() <= task.target.shared_bytes;
}

void check(const GemmTask& task, ShapeRules& rules) {
  const Config& config = task.config;
  const Arithmetic& arithmetic = task.arithmetic;
  rules.require(!has_loaders(config) || !arithmetic.tiled,
                "the copy engine takes packed weights as they are. Leave copy out.");
  rules.at_most("the waves along M", config.waves.m, 1);
  rules.multiple("the waves along N", config.waves.n, 4);
  check_warpgroup_columns(task, "the tile's M", config.tile.m, rules);
  rules.multiple("the tile's N", config.tile.n, arithmetic.decodes_w ? 16 * config.waves.n : 8);
  rules.multiple("the tile's K", config.tile.k, BoxTiles::panel_depth(arithmetic.a) * config.k_groups);
  rules.at_most("the tile's N", config.tile.n, 256);
  rules.at_most("the waves along N, for this tile,", config.waves.n, round_up(config.tile.n, 64) / 16);
  // Whatever setmaxnreg gives later, ptxas wants one wgmma to fit the registers that a thread starts with.
  rules.at_most("the tile's M, with this many waves,", config.tile.m,
                2 * (task.target.entry_registers(32 * (config.waves.n * config.k_groups + 4)) -
                     (arithmetic.decodes_w ? 30 : 26)));
  check_sharing(task, rules);
  rules.at_least("the number of stages", config.stages, config.schedule == Schedule::drain ? 1 : 2);
  rules.require(config.schedule == Schedule::plain || config.schedule == Schedule::drain,
                "the skinny family's schedules are plain and drain.");
  rules.require(config.persistent == 0 || (config.k_groups == 1 && config.cluster_parts() == 1),
                "persistent needs k_groups=1, and a split of K with reduce=block or workspace.");
  rules.require(config.k_groups == 1 || config.serial_parts() == 1, "reduce=block needs k_groups=1.");
  if (arithmetic.decodes_w) {
    check_decoded_depth(arithmetic, config, rules);
    rules.at_most("the cluster along M, for weights that are decoded,", config.cluster.m, 1);
    if (config.schedule == Schedule::plain)
      rules.multiple("the tile's K, to decode with schedule=plain,", config.tile.k, undrained_depth(config));
  }
  if (has_loaders(config)) {
    rules.at_most("the cluster along M, with copy=registers,", config.cluster.m, 1);
    if (task.w.transposed && !is_16_bit(arithmetic.code))
      rules.multiple("the tile's N, for transposed 8-bit weights,", config.tile.n, LoaderShares::kCellColumns);
  }
  rules.require(config.schedule == Schedule::drain || arithmetic.period == 0, "promoting fp8 needs schedule=drain.");
}

}  // namespace

constexpr GemmKernel kSkinny = {
    .name = "skinny family",
    .recipe = {.check = check,
               .declare = [](const GemmTask& task) { return Skinny(task, has_room_for_output(task)).declared(); },
               .build = [](const GemmTask& task) { return Skinny(task, has_room_for_output(task)).build(); },
               .preconditions = limits_of_tensor_maps},
    .overhangs_columns = true,
};

}  // namespace kw::recipe
