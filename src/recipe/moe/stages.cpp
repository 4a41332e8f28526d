#include "recipe/moe/stages.hpp"

#include <algorithm>

namespace kw::recipe {
namespace {

using ir::Value;
using tile::ScaleTiles;
using tile::SwizzledTiles;

constexpr const char* kOneRowMore = "the sums of a row past the last are not stored";
constexpr int kChunkBytes = 16;
constexpr int kChunksOfARow = SwizzledTiles::kRowBytes / kChunkBytes;

std::optional<ScaleTiles> scale_tiles(ir::Builder& b, const GroupedTask& task, bool of_weights) {
  if (!task.gemm.scales) return std::nullopt;
  const Config& config = task.config();
  const int blocks = config.tile.k / task.gemm.arithmetic.period;
  if (!of_weights) return ScaleTiles(b, task.gemm.scales->a, {config.tile.m, 1, blocks, config.stages});
  return ScaleTiles(b, task.gemm.scales->w,
                    {.outer = config.tile.n,
                     .granule = task.scale_granule,
                     .blocks = blocks,
                     .stages = config.stages,
                     .overhangs = task.has_column_edge()});
}

GroupedStages::WeightTiles weight_tiles(ir::Builder& b, const GroupedTask& task, int stages) {
  const Config& config = task.config();
  const SwizzledTiles::Shape shape{
      .outer = config.tile.n, .depth = config.tile.k, .stages = stages, .halves = task.halves()};
  const Arithmetic& arithmetic = task.gemm.arithmetic;
  if (arithmetic.decodes_tiles()) return PackedTiles(b, task.gemm.w, arithmetic.cell(), shape, /*may_overhang=*/false);
  if (arithmetic.decodes_w) return CodeBoxes(b, task.gemm.w, shape);
  return tile::BoxTiles(b, task.gemm.w, shape);
}

}  // namespace

GroupedStages::GroupedStages(ir::Builder& b, const GroupedTask& task)
    : b_(b),
      task_(task),
      config_(task.config()),
      threads_(32 * (producers(config_) - 1)),
      ring_(tile::Ring::gathered_by(producers(config_) - 1, b, config_.stages, task.consumers())),
      a_scales_(scale_tiles(b, task, false)),
      w_scales_(scale_tiles(b, task, true)),
      a_(b, task.gemm.a, {config_.tile.m, config_.tile.k, config_.stages}),
      w_(weight_tiles(b, task, config_.stages)) {
  if (task.next != nullptr) next_w_.emplace(weight_tiles(b, *task.next, 0));
}

int GroupedStages::producers(const Config& config) { return config.tile.m <= 32 ? 2 : 4; }

Value GroupedStages::steps() const { return b_.parameter("steps", ceil_divide(task_.gemm.depth, config_.tile.k)); }

Value GroupedStages::thread() const { return (b_.warp() - task_.consumers()) * 32 + b_.lane(); }

tile::TileCorner GroupedStages::corner_of(const GroupedTile& tile, Value step) const {
  return {.plane = tile.matrix,
          .outer = task_.first_weight(tile.number),
          .depth = step * config_.tile.k,
          .second_outer = task_.halves() ? task_.second_half(b_, tile.number) : Value()};
}

void GroupedStages::initialise() const {
  std::visit([](const auto& w) { w.prefetch_map(); }, w_);
  ring_.initialise();
}

GroupedStages::Rows GroupedStages::rows_of(const GroupedTile& tile, int lanes_of_a_row) const {
  const int together = threads_ / lanes_of_a_row;
  Rows rows{.count = tile.rows, .sources = b_.registers("sources", ir::Type::i32, ceil_div(config_.tile.m, together))};
  for (int i = 0; i < rows.sources.size(); ++i) {
    const Value row = rows.in_tile.emplace_back(thread() / lanes_of_a_row + i * together);
    rows.sources.set(i, task_.sources.of(b_, tile.first_row + row, row < tile.rows));
  }
  return rows;
}

void GroupedStages::load_weights(const GroupedTile& tile, Value stage, Value step) const {
  const tile::TileCorner corner = corner_of(tile, step);
  const auto load = [&](const auto& w) {
    b_.barrier_expect(ring_.landed(), stage, b_.parameter("stage_bytes", w.stage_bytes()));
    w.load(stage, corner, ring_.landed(), {});
  };
  b_.one_lane([&] { std::visit(load, w_); });
}

std::optional<ScaleTiles::Source> GroupedStages::aim_at_weight_scales(const GroupedTile& tile) const {
  if (!w_scales_) return std::nullopt;
  const tile::TileCorner corner = corner_of(tile, b_.integer(0));
  return task_.halves() ? w_scales_->aim_at_halves(tile.matrix, corner.outer, corner.second_outer)
                        : w_scales_->aim(tile.matrix, corner.outer, b_.integer(0));
}

// Why no mutant of the code for a partial step does harm, if that is so.
const char* GroupedStages::without_partial_steps() const {
  return task_.gemm.depth_multiple % config_.tile.k == 0 ? "the plan assumes that K is whole steps" : nullptr;
}

// What lies past K must be zeros: W's would not cancel a NaN.
void GroupedStages::copy_rows(const Rows& rows, Value stage, Value step, bool whole) const {
  const ir::Tensor& a = task_.gemm.a.tensor;
  const int size = bytes_of(a.type);
  const Value chunk = b_.lane() % kChunksOfARow;
  const Value pitch = widen(b_.parameter("pitch", a.leading));
  const Value origin = b_.parameter("origin", task_.sources.first * a.leading, ir::Type::i64);
  const ir::Slack unused{.if_raised = without_partial_steps(), .if_lowered = without_partial_steps()};
  b_.settle(rows.sources);  // Or the compiler would keep an address, which takes two registers, for each.
  for (int depth = 0, panel = 0; depth < config_.tile.k; depth += SwizzledTiles::panel_depth(a.type), ++panel) {
    const Value column = step * config_.tile.k + chunk * (kChunkBytes / size) + depth;
    const Value left = with_slack(max(b_.parameter("depth", task_.gemm.depth) - column, 0), unused);
    const Value bytes = whole ? b_.integer(kChunkBytes) : with_slack(min(left, kChunkBytes / size), unused) * size;
    const Value start = origin + widen(whole ? column : select(equal(left, 0), 0, column));
    const Value first = rows.in_tile[0] * SwizzledTiles::kRowBytes + (chunk ^ rows.in_tile[0] % 8) * kChunkBytes;
    for (int i = 0; i < rows.sources.size(); ++i) {
      // Four rows down, the swizzle differs in one bit.
      const int down = i * threads_ / kChunksOfARow;
      const Value place = (down % 8 == 0 ? first : first ^ 4 * kChunkBytes) + down * SwizzledTiles::kRowBytes;
      b_.copy_async(a_.buffer(), stage * a_.tile_bytes() + place + panel * a_.panel_bytes(config_.tile.m), b_.global(a),
                    widen(rows.sources.get(i)) * pitch + start, kChunkBytes, bytes,
                    with_slack(rows.in_tile[i] < rows.count, {.if_raised = kOneRowMore}));
    }
  }
}

void GroupedStages::copy(const GroupedScheduler& scheduler) const {
  const tile::Ring::Cursor cursor(ring_);
  const Value leads = equal(b_.warp(), task_.consumers());
  join_kernel_chain(b_, task_.gemm.target);
  scheduler.for_each_tile(leads, [&](const GroupedTile& tile) {
    const Rows rows = rows_of(tile, kChunksOfARow);
    const Rows scaled = a_scales_ ? rows_of(tile, 1) : Rows();
    const std::optional<ScaleTiles::Source> of_w = aim_at_weight_scales(tile);
    b_.loop(steps(), [&](Value step) {
      cursor.fill([&](Value stage) {
        b_.when(leads, [&] {
          load_weights(tile, stage, step);
          if (of_w) w_scales()->copy(stage, *of_w, step);
        });
        // A copy that may be partial takes three times the instructions.
        const Value whole =
            with_slack(step < b_.parameter("whole_steps", floor_divide(task_.gemm.depth, config_.tile.k)),
                       {.if_raised = without_partial_steps(), .if_lowered = "the other arm serves any step"});
        b_.when(whole, [&] { copy_rows(rows, stage, step, true); }, [&] { copy_rows(rows, stage, step, false); });
        if (a_scales_) b_.settle(scaled.sources);
        for (int i = 0; i < scaled.sources.size(); ++i)
          a_scales()->gather(stage, scaled.in_tile[i], scaled.sources.get(i), step,
                             with_slack(scaled.in_tile[i] < tile.rows, {.if_raised = kOneRowMore}));
      });
      cursor.advance();
    });
  });
  start_next_late(b_);
  if (next_w_) b_.when(leads, [&] { prefetch_next(scheduler); });
  cursor.finish_copies();
}

// Memory would otherwise idle from this product's last loads to the next one's first.
void GroupedStages::prefetch_next(const GroupedScheduler& scheduler) const {
  const GroupedTask& next = *task_.next;
  const Value steps =
      b_.parameter("prefetch", min(ir::Expr::symbol(ir::kPrefetchSteps), ceil_divide(next.gemm.depth, config_.tile.k)));
  scheduler.with_first_of_next([&](const GroupedTile& tile) {
    b_.one_lane([&] {
      b_.loop(steps, [&](Value step) {
        const tile::TileCorner corner{tile.matrix, next.first_weight(tile.number), step * config_.tile.k};
        std::visit([&](const auto& w) { w.prefetch(corner, {}); }, *next_w_);
      });
    });
  });
}

void GroupedStages::relay(const GroupedScheduler& scheduler) const {
  const tile::Ring::Cursor cursor(ring_);
  scheduler.for_each_tile([&](const GroupedTile& /*tile*/) {
    b_.loop(steps(), [&](Value /*step*/) {
      cursor.relay();
      cursor.advance();
    });
  });
}

void GroupedStages::fill(const GroupedScheduler& scheduler) const {
  b_.when(equal(b_.warp(), b_.declared().warps - 1), [&] { relay(scheduler); }, [&] { copy(scheduler); });
}

}  // namespace kw::recipe
