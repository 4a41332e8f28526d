// The kernel of a grouped product. It has the main loops of the skinny GEMM, in which A's rows take wgmma's flexible
// side. So a tile with few rows takes a narrower wgmma, and a lane holds both a gate and what that multiplies. With
// block scales a lane there needs one for each of its many rows, so large problems have the specialised GEMM's loop.
//
// Each output is summed along all of K by one warpgroup, in the same order under every config. That makes a row's bits
// independent of the other rows.
#include "recipe/moe/product.hpp"

#include "recipe/common/register_split.hpp"
#include "recipe/gemm/decode/formats.hpp"
#include "recipe/gemm/decode/mxfp4.hpp"
#include "recipe/gemm/hopper/overflow_repair.hpp"
#include "recipe/gemm/hopper/skinny_loop.hpp"
#include "recipe/gemm/packed_headers.hpp"
#include "recipe/moe/output.hpp"
#include "recipe/moe/stages.hpp"
#include "recipe/moe/stores.hpp"
#include "recipe/moe/upright_output.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Value;
using Output = std::variant<GroupedOutput, UprightOutput>;
using Sums = std::vector<Registers>;

constexpr int kRegistersOfAProducer = 56;  // If the consumers can spare them.

class Product {
 public:
  explicit Product(const GroupedTask& task)
      : task_(task),
        gemm_(task.gemm),
        config_(task.config()),
        consumers_(task.consumers()),
        kept_(config_.tile.m * config_.tile.n / (32 * consumers_) + GroupedOutput::held_registers(task)),
        b_(gemm_.target, consumers_ + GroupedStages::producers(config_)),
        scheduler_(b_, task),
        stages_(b_, task),
        output_(task.upright() ? Output(UprightOutput(b_, task)) : Output(GroupedOutput(b_, task))) {
    const int live = kept_ + scratch(config_.tile.m).registers() + kFragmentWords * fragment_sets();
    if (splits_registers()) registers_ = {gemm_.target, consumers_ / 4, live, kRegistersOfAProducer};
    b_.note_registers(live, registers_.consumer);
  }

  [[nodiscard]] const ir::Kernel& declared() const { return b_.declared(); }

  ir::Launch build() {
    b_.when(equal(b_.warp(), consumers_), [&] {
      b_.one_lane([&] {
        stages_.initialise();
        scheduler_.initialise();
        b_.barrier_publish();
      });
    });
    b_.sync_block();
    const auto produce = [&] {
      if (splits_registers()) b_.shrink_registers(registers_.producer);
      stages_.fill(scheduler_);
    };
    // setmaxnreg only takes effect if the roles are the two arms of one branch.
    b_.when(b_.warp() >= consumers_, produce, [&] { consume(); });
    return scheduler_.launch();
  }

 private:
  [[nodiscard]] bool splits_registers() const { return consumers_ > 4 && b_.declared().warps % 4 == 0; }

  [[nodiscard]] int spare_registers() const {
    return (splits_registers() ? RegisterSplit::most(gemm_.target, consumers_ / 4)
                               : gemm_.target.entry_registers(b_.declared().threads())) -
           kept_;
  }
  [[nodiscard]] Scratch scratch(int width) const {
    if (task_.upright()) return {gemm_.arithmetic, 1, config_.tile.n, config_.tile.k, spare_registers()};
    return {gemm_.arithmetic, task_.blocks(), width, config_.tile.k, spare_registers()};
  }
  [[nodiscard]] int fragment_sets() const {
    if (!gemm_.arithmetic.decodes_w) return 0;
    return config_.tile.k / 64 * task_.blocks() > 1 && spare_registers() >= 4 * kFragmentWords ? 2 : 1;
  }

  void consume() {
    if (splits_registers()) b_.grow_registers(registers_.consumer);
    const tile::Ring::Cursor cursor(stages_.ring());
    Sums sums(task_.upright() ? 1 : task_.blocks());
    for (Registers& block : sums)
      block = b_.registers("sums", gemm_.sum_type(), (task_.upright() ? config_.tile.n : config_.tile.m) / 2);
    if (auto* output = std::get_if<UprightOutput>(&output_)) {
      scheduler_.for_each_tile([&](const GroupedTile& tile) { consume_upright(tile, cursor, sums, *output); });
    } else {
      auto& turned = std::get<GroupedOutput>(output_);
      turned.begin();
      scheduler_.for_each_tile([&](const GroupedTile& tile) {
        turned.fetch_terms(tile);
        multiply(tile, cursor, sums);
        repair(tile, sums);
        turned.store(tile, sums);
      });
    }
    zero_the_rest(b_, task_, scheduler_.blocks());
  }

  // A warpgroup that has no rows only frees the stages.
  void consume_upright(const GroupedTile& tile, const tile::Ring::Cursor& cursor, const Sums& sums,
                       UprightOutput& output) {
    const auto release = [&](Value stage) { stages_.ring().release(stage); };
    const Value first_row = b_.warp() / 4 * 64;
    const auto work = [&] {
      output.fetch_terms(tile);
      const Promotion promotion(b_, gemm_, scratch(config_.tile.m), {stages_.a(), stages_.a_scales()},
                                {std::get<tile::BoxTiles>(stages_.w()), stages_.w_scales()},
                                {.first_row = first_row, .row_step = 64});
      sums[0].fill(0.0F);
      promotion.multiply_ahead(cursor, stages_.steps(), sums, release, [] {});
      repair(tile, sums);
      output.store(tile, sums[0]);
    };
    b_.when(with_slack(first_row < tile.rows, {.if_raised = "rows past the tile's last are masked"}), work, [&] {
      b_.loop(stages_.steps(), [&](Value /*step*/) {
        release(cursor.await());
        cursor.advance();
      });
    });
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
    const auto loop_of = [&](int width) {
      return SkinnyLoop(
          b_, gemm_,
          {.cursor = cursor, .ring = stages_.ring(), .a = stages_.a(), .steps = stages_.steps(), .overwrites = true},
          {width, task_.row_step(), config_.tile.k, b_.warp() / 4 * 64}, sums);
    };
    const auto by_width = [&](const std::function<void(int)>& body) { with_width(tile, 1, config_.widths, body); };
    const auto decode = [&](const Decoder& decoder) {
      by_width([&](int width) { loop_of(width).decode(decoder, fragment_sets()); });
    };
    const auto* tiles = std::get_if<PackedTiles>(&stages_.w());
    if (const auto* w = std::get_if<tile::BoxTiles>(&stages_.w())) {
      by_width([&](int width) {
        if (gemm_.arithmetic.period > 0)
          return loop_of(width).promote(*w, scratch(width), stages_.w_scales(), stages_.a_scales());
        loop_of(width).multiply(*w);
      });
    } else if (const auto* rows = std::get_if<CodeBoxes>(&stages_.w())) {
      const tile::TileCorner corner = stages_.corner_of(tile, b_.integer(0));
      decode(decoder_of_rows(b_, gemm_, *rows, corner));
    } else if (gemm_.headers) {
      b_.when(
          has_wide_scales(b_, *gemm_.headers, tile.matrix),
          [&] { loop_of(config_.tile.m).decode(tiles->decoder(mxfp4::format(false)), fragment_sets()); },
          [&] { decode(tiles->decoder(mxfp4::format(true))); });
    } else {
      decode(tiles->decoder(format_of(b_, gemm_.arithmetic)));
    }
  }

  void repair(const GroupedTile& tile, const Sums& sums) {
    WarpShare share{.transposed = !task_.upright(),
                    .first_row = (task_.gates_apart() ? b_.warp() % 4 : b_.warp()) * 16,
                    .first_depth = b_.integer(0),
                    .depth = config_.tile.k,
                    .granule = task_.scale_granule,
                    .rows = tile.rows,
                    .source_of = [&](Value row, Value wanted) { return task_.sources.of(b_, row, wanted); }};
    for (int block = 0; gemm_.scales && block < task_.blocks(); ++block) {
      const Value first = task_.first_weight(b_, tile.number, block);
      const Work work{.matrix = tile.matrix,
                      .row = tile.first_row,
                      .column = task_.gates_apart() ? first + b_.warp() / 4 * 64 : first,
                      .first_step = b_.integer(0),
                      .steps = stages_.steps()};
      if (task_.upright()) share.window = {block * task_.row_step() / 2, task_.row_step() / 2};
      repair_overflows(b_, gemm_, work, share, {sums[task_.upright() ? 0 : block]});
    }
  }

  const GroupedTask& task_;
  const GemmTask& gemm_;
  const Config& config_;
  int consumers_;  // Warps.
  int kept_;       // Registers of each consumer that last through the main loop.
  RegisterSplit registers_;
  ir::Builder b_;
  GroupedScheduler scheduler_;
  GroupedStages stages_;
  Output output_;
};

}  // namespace

ir::Launch product_launch(const GroupedTask& task, Detail detail) {
  Product product(task);
  return detail == Detail::whole ? product.build() : ir::Launch{.kernel = product.declared()};
}

}  // namespace kw::recipe
