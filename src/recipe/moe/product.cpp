// The kernel of a grouped product. It has the main loops of the skinny GEMM, in which A's rows take wgmma's flexible
// side. So a tile with few rows takes a narrower wgmma, and a lane holds both a gate and what that multiplies.
//
// Each output is summed along all of K by one warpgroup, in the same order under every config. That makes a row's bits
// independent of the other rows.
#include "recipe/moe/product.hpp"

#include "recipe/common/register_split.hpp"
#include "recipe/gemm/hopper/overflow_repair.hpp"
#include "recipe/gemm/packed_headers.hpp"
#include "recipe/moe/output.hpp"
#include "recipe/moe/stages.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Value;
using Sums = std::vector<Registers>;

constexpr int kRegistersOfAProducer = 56;  // If the consumers can spare them.

constexpr int kFirstTurnBarrier = 4;

class Product {
 public:
  explicit Product(const GroupedTask& task)
      : task_(task),
        gemm_(task.gemm),
        config_(task.config()),
        consumers_(config_.waves.n),
        kept_(task.blocks() * config_.tile.m / 2 + GroupedOutput::held_registers(task)),
        b_(gemm_.target, consumers_ + GroupedStages::producers(config_)),
        stages_(b_, task),
        output_(b_, task) {
    const int live = kept_ + scratch(config_.tile.m).registers() + kFragmentWords * fragment_sets();
    if (splits_registers()) registers_ = {gemm_.target, consumers_ / 4, live, kRegistersOfAProducer};
    b_.note_registers(live, registers_.consumer);
  }

  [[nodiscard]] const ir::Kernel& declared() const { return b_.declared(); }

  ir::Launch build() {
    const GroupedScheduler scheduler(b_, task_);
    b_.when(equal(b_.warp(), consumers_), [&] { b_.one_lane([&] { stages_.initialise(); }); });
    b_.sync_block();
    const auto produce = [&] {
      if (splits_registers()) b_.shrink_registers(registers_.producer);
      join_kernel_chain(b_, gemm_.target);
      stages_.fill(scheduler);
    };
    // setmaxnreg only takes effect if the roles are the two arms of one branch.
    b_.when(b_.warp() >= consumers_, produce, [&] { consume(scheduler); });
    return scheduler.launch();
  }

 private:
  [[nodiscard]] bool splits_registers() const { return consumers_ > 4 && b_.declared().warps % 4 == 0; }

  [[nodiscard]] int spare_registers() const {
    return (splits_registers() ? RegisterSplit::most(gemm_.target, consumers_ / 4)
                               : gemm_.target.entry_registers(b_.declared().threads())) -
           kept_;
  }
  [[nodiscard]] Scratch scratch(int width) const {
    return {gemm_.arithmetic, task_.blocks(), width, config_.tile.k, spare_registers()};
  }
  [[nodiscard]] int fragment_sets() const {
    if (!gemm_.arithmetic.decodes_w) return 0;
    return config_.tile.k / 64 * task_.blocks() > 1 && spare_registers() >= 4 * kFragmentWords ? 2 : 1;
  }

  // If the two warpgroups store in turn, one runs ahead, and each multiplies while the other stores.
  [[nodiscard]] bool takes_turns() const { return config_.ahead > 0 && consumers_ > 4 && !task_.d_scales; }
  void take_turn() {
    if (takes_turns()) b_.sync_warps(b_.warp() / 4 + kFirstTurnBarrier, consumers_);
  }
  void pass_turn() {
    if (takes_turns()) b_.arrive_warps((b_.warp() / 4 ^ 1) + kFirstTurnBarrier, consumers_);
  }

  void consume(const GroupedScheduler& scheduler) {
    if (splits_registers()) b_.grow_registers(registers_.consumer);
    const tile::Ring::Cursor cursor(stages_.ring());
    Sums sums(task_.blocks());
    for (Registers& block : sums) block = b_.registers("sums", gemm_.sum_type(), config_.tile.m / 2);
    output_.begin();
    if (takes_turns()) b_.when(equal(b_.warp() / 4, 1), [&] { pass_turn(); });
    b_.await_previous_kernel();
    const auto sum_up = [&](const GroupedTile& tile) {
      output_.fetch_terms(tile);
      multiply(tile, cursor, sums);
      repair(tile, sums);
    };
    scheduler.for_each_tile(sum_up, [&](const GroupedTile& tile) {
      take_turn();
      output_.store(tile, sums);
      pass_turn();
    });
    if (takes_turns()) b_.when(equal(b_.warp() / 4, 0), [&] { take_turn(); });
    output_.zero_the_rest(scheduler.blocks());
  }

  // Calls `body` with the narrowest of the widths from `least` to `most` that holds the tile's rows.
  void with_width(const GroupedTile& tile, int least, int most, const std::function<void(int)>& body) {
    if (least == most) return body(most * config_.tile.m / config_.widths);
    const int middle = (least + most) / 2;
    const Value needs_more =
        with_slack(middle * config_.tile.m / config_.widths < tile.rows, {.if_raised = "a wider wgmma does as well"});
    b_.when(
        needs_more, [&] { with_width(tile, middle + 1, most, body); }, [&] { with_width(tile, least, middle, body); });
  }

  void multiply(const GroupedTile& tile, const tile::Ring::Cursor& cursor, const Sums& sums) {
    const auto release = [&](const ir::Operand& stage) { stages_.ring().release(stage); };
    const auto loop_of = [&](int width) {
      return SkinnyLoop(b_, gemm_, {[&] { return cursor; }, release, stages_.a(), stages_.steps(), /*overwrites=*/true},
                        {width, task_.row_step(), config_.tile.k, b_.warp() / 4 * 64}, sums);
    };
    const auto by_width = [&](const std::function<void(int)>& body) { with_width(tile, 1, config_.widths, body); };
    if (const auto* w = std::get_if<tile::BoxTiles>(&stages_.w())) {
      by_width([&](int width) {
        if (gemm_.arithmetic.period > 0)
          return loop_of(width).promote(*w, scratch(width), stages_.w_scales(), stages_.a_scales());
        loop_of(width).multiply(*w, [&](const Registers& last) { release(last.get()); });
      });
    } else if (task_.plain_scales) {
      const auto decoder =
          std::get<mxfp4::PlainTiles>(stages_.w()).decoder(*task_.plain_scales, stages_.corner_of(tile, b_.integer(0)));
      by_width([&](int width) { loop_of(width).decode(decoder, fragment_sets()); });
    } else if (gemm_.headers) {
      const auto decode = [&](int width, bool narrow) {
        loop_of(width).decode_packed(std::get<mxfp4::Tiles>(stages_.w()), fragment_sets(), narrow);
      };
      b_.when(
          has_wide_scales(b_, *gemm_.headers, tile.matrix), [&] { decode(config_.tile.m, false); },
          [&] { by_width([&](int width) { decode(width, true); }); });
    }
  }

  void repair(const GroupedTile& tile, const Sums& sums) {
    const WarpShare share{.transposed = true,
                          .first_row = b_.warp() * 16,
                          .first_depth = b_.integer(0),
                          .depth = config_.tile.k,
                          .granule = task_.scale_granule,
                          .rows = tile.rows,
                          .source_of = [&](Value row, Value wanted) { return task_.sources.of(b_, row, wanted); }};
    for (int block = 0; gemm_.scales && block < task_.blocks(); ++block) {
      const Work work{.matrix = tile.matrix,
                      .row = tile.first_row,
                      .column = task_.first_weight(b_, tile.number, block),
                      .first_step = b_.integer(0),
                      .steps = stages_.steps()};
      repair_overflows(b_, gemm_, work, share, {sums[block]});
    }
  }

  const GroupedTask& task_;
  const GemmTask& gemm_;
  const Config& config_;
  int consumers_;  // Warps.
  int kept_;       // Registers of each consumer that last through the main loop.
  RegisterSplit registers_;
  ir::Builder b_;
  GroupedStages stages_;
  GroupedOutput output_;
};

}  // namespace

void check_grouped(const Config& config, const Arithmetic& arithmetic, Activation gate, bool plain_mxfp4,
                   ShapeRules& rules) {
  const Config own{.family = Family::skinny,
                   .tile = config.tile,
                   .waves = {1, config.waves.n},
                   .stages = config.stages,
                   .schedule = config.schedule,
                   .ahead = config.ahead,
                   .widths = config.widths,
                   .group_m = config.group_m,
                   .prefetch = config.prefetch,
                   .overlap = config.overlap,
                   .chunk = config.chunk,
                   .name = config.name};
  rules.require(
      config == own,
      "groups, gates and experts take family=skinny, with tile, waves=1xW, stages, schedule, widths, group_m, "
      "prefetch, overlap and chunk. Leave the other keys out.");
  const int waves = config.waves.n;
  rules.require(waves == 4 || waves == 8, fmt::format("there are {} waves along N. Give 4 or 8.", waves));
  rules.require(config.tile.n == 32 * waves || (config.tile.n == 16 * waves && !gates_by_halves(gate)),
                fmt::format("the tile's N is {}. Give {}, or unless the gates are half of W, {}.", config.tile.n,
                            32 * waves, 16 * waves));
  if (config.tile.m > 8 || config.widths > 1) rules.multiple("the tile's M", config.tile.m, 16 * config.widths);
  rules.at_least("the tile's M", config.tile.m, 8);
  rules.at_most("the tile's M", config.tile.m, 256);
  rules.multiple("the tile's K", config.tile.k, tile::SwizzledTiles::panel_depth(arithmetic.a));
  if (arithmetic.decodes_w) rules.at_most("the tile's K, for MXFP4,", config.tile.k, mxfp4::Tiles::kMostDepth);
  rules.require(!plain_mxfp4 || config.tile.k == 64 || config.tile.k == 128 || config.tile.k == 256,
                fmt::format("the tile's K is {}. For MXFP4 that is not packed, give 64, 128 or 256.", config.tile.k));
  rules.at_least("the number of stages", config.stages, 2);
  rules.require(config.schedule == Schedule::plain || config.schedule == Schedule::drain,
                "the schedules are plain and drain.");
  rules.require(config.schedule == Schedule::drain || (!arithmetic.decodes_w && arithmetic.period == 0),
                "decoding MXFP4 and promoting fp8 need schedule=drain.");
}

ir::Launch product_launch(const GroupedTask& task, Detail detail) {
  Product product(task);
  return detail == Detail::whole ? product.build() : ir::Launch{.kernel = product.declared()};
}

}  // namespace kw::recipe
