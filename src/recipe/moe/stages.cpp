#include "recipe/moe/stages.hpp"

#include <algorithm>

namespace kw::recipe {
namespace {

using ir::Value;
using tile::ScaleTiles;
using tile::SwizzledTiles;

constexpr int kChunkBytes = 16;
constexpr int kChunksOfARow = SwizzledTiles::kRowBytes / kChunkBytes;

std::optional<ScaleTiles> scale_tiles(ir::Builder& b, const GroupedTask& task, bool of_weights) {
  if (!task.gemm.scales) return std::nullopt;
  const Config& config = task.config();
  const int blocks = config.tile.k / task.gemm.arithmetic.period;
  if (!of_weights) return ScaleTiles(b, task.gemm.scales->a, {config.tile.m, 1, blocks, config.stages});
  return ScaleTiles(b, task.gemm.scales->w, {config.tile.n, task.scale_granule, blocks, config.stages});
}

GroupedStages::WeightTiles weight_tiles(ir::Builder& b, const GroupedTask& task) {
  const Config& config = task.config();
  const SwizzledTiles::Shape shape{
      .outer = config.tile.n, .depth = config.tile.k, .stages = config.stages, .halves = task.halves()};
  if (task.plain_scales) return mxfp4::PlainTiles(b, task.gemm.w, shape);
  if (task.gemm.arithmetic.decodes_w) return mxfp4::Tiles(b, task.gemm.w, shape, /*may_overhang=*/false);
  return tile::BoxTiles(b, task.gemm.w, shape);
}

}  // namespace

GroupedStages::GroupedStages(ir::Builder& b, const GroupedTask& task)
    : b_(b),
      task_(task),
      config_(task.config()),
      threads_(32 * producers(config_)),
      ring_(tile::Ring::gathered_by(producers(config_), b, config_.stages, config_.waves.n)),
      a_scales_(scale_tiles(b, task, false)),
      w_scales_(scale_tiles(b, task, true)),
      a_(b, task.gemm.a, {config_.tile.m, config_.tile.k, config_.stages}),
      w_(weight_tiles(b, task)) {}

int GroupedStages::producers(const Config& config) { return config.tile.m <= 32 ? config.tile.m / 32 + 1 : 4; }

Value GroupedStages::steps() const { return b_.parameter("steps", ceil_divide(task_.gemm.depth, config_.tile.k)); }

Value GroupedStages::thread() const { return (b_.warp() - config_.waves.n) * 32 + b_.lane(); }

tile::TileCorner GroupedStages::corner_of(const GroupedTile& tile, Value step) const {
  return {.plane = tile.matrix,
          .outer = task_.first_weight(b_, tile.number, 0),
          .depth = step * config_.tile.k,
          .second_outer = task_.halves() ? task_.first_weight(b_, tile.number, 1) : Value()};
}

void GroupedStages::initialise() const {
  std::visit([](const auto& w) { w.prefetch_map(); }, w_);
  ring_.initialise();
  b_.barrier_publish();
}

// Rows past the tile's last are left as they are. Their sums are never stored.
std::vector<GroupedStages::Row> GroupedStages::rows_of(const GroupedTile& tile, int lanes_of_a_row) const {
  std::vector<Row> rows;
  for (int first = 0; first < config_.tile.m; first += threads_ / lanes_of_a_row) {
    const Value in_tile = thread() / lanes_of_a_row + first;
    const Value wanted = in_tile < tile.rows;
    rows.push_back({in_tile, wanted, task_.sources.of(b_, tile.first_row + in_tile, wanted)});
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
  if (!w_scales_) return;
  w_scales_->copy(stage,
                  task_.halves() ? w_scales_->aim_at_halves(tile.matrix, corner.outer, corner.second_outer)
                                 : w_scales_->aim(tile.matrix, corner.outer),
                  step);
}

// What lies past K must be zeros: W's would not cancel a NaN.
void GroupedStages::copy_rows(const std::vector<Row>& rows, Value stage, Value step) const {
  const ir::Tensor& a = task_.gemm.a.tensor;
  const int size = bytes_of(a.type);
  const Value chunk = b_.lane() % kChunksOfARow;
  const Value pitch = widen(b_.parameter("pitch", a.leading));
  for (int depth = 0, panel = 0; depth < config_.tile.k; depth += SwizzledTiles::panel_depth(a.type), ++panel) {
    const Value column = step * config_.tile.k + chunk * (kChunkBytes / size) + depth;
    const Value left = max(b_.parameter("depth", task_.gemm.depth) - column, 0);
    const Value bytes = min(left, kChunkBytes / size) * size;
    const Value start = widen(select(equal(left, 0), 0, column));
    for (const Row& row : rows) {
      const Value place = row.in_tile * SwizzledTiles::kRowBytes + (chunk ^ row.in_tile % 8) * kChunkBytes;
      b_.copy_async(a_.buffer(), stage * a_.tile_bytes() + place + panel * a_.panel_bytes(config_.tile.m), b_.global(a),
                    widen(row.source) * pitch + start, kChunkBytes, bytes, row.wanted);
    }
  }
}

void GroupedStages::fill(const GroupedScheduler& scheduler) const {
  const tile::Ring::Cursor cursor(ring_);
  scheduler.for_each_tile([&](const GroupedTile& tile) {
    const std::vector<Row> rows = rows_of(tile, kChunksOfARow);
    const std::vector<Row> scaled = a_scales_ ? rows_of(tile, 1) : std::vector<Row>();
    b_.loop(steps(), [&](Value step) {
      cursor.fill([&](Value stage) {
        b_.when(equal(b_.warp(), config_.waves.n), [&] { load_weights(tile, stage, step); });
        copy_rows(rows, stage, step);
        for (const Row& row : scaled) a_scales()->gather(stage, row.in_tile, row.source, step, row.wanted);
      });
      cursor.advance();
    });
  });
  start_next_late(b_);
  cursor.finish_copies();
}

}  // namespace kw::recipe
