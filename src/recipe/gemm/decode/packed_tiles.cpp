#include "recipe/gemm/decode/packed_tiles.hpp"

#include <utility>

#include "problem/matrix.hpp"

namespace kw::recipe {

using ir::Expr;
using ir::Value;
using ir::Values;

ir::Tensor packed_tiles(const std::string& name, DataType type, const Cell& cell, const Expr& planes, const Expr& n,
                        const Expr& k) {
  const Expr rows = ceil_divide(k, cell.depth()) * (cell.bytes() / kPackedRowBytes);
  return {.name = name,
          .type = type,
          .alignment = kFullAlignment,
          .columns = kPackedRowBytes,
          .rows = rows,
          .batch = planes * ceil_divide(n, kTileSide),
          .leading = kPackedRowBytes,
          .batch_stride = rows * kPackedRowBytes};
}

ir::Tensor packed_tiles_apart(ir::Tensor of_one, const Expr& members, const Expr& stride) {
  of_one.heads = std::exchange(of_one.batch, members);
  of_one.head_stride = std::exchange(of_one.batch_stride, stride);
  return of_one;
}

PackedTiles::PackedTiles(ir::Builder& b, const tile::MatrixOperand& operand, const Cell& cell,
                         tile::BoxTiles::Shape shape, bool may_overhang)
    : b_(b),
      stored_(cell),
      cell_{shape.depth == kTileSide ? 1 : cell.tiles, cell.scale_lines, cell.zero_lines},
      batched_(operand.batched),
      apart_(lie_apart(operand.tensor)),
      may_overhang_(may_overhang),
      panels_name_(apart_ ? operand.tensor.name + "_panels" : "panels"),
      all_panels_(apart_ ? operand.tensor.heads : ceil_divide(Expr::symbol("n"), kTileSide)),
      panels_(shape.outer / kTileSide),
      run_(shape.halves ? panels_ / 2 : panels_),
      panel_bytes_(static_cast<int>(cell_.panel_bytes(shape.depth))),
      map_(b.map(operand.tensor, apart_ ? 4 : 3, kPackedRowBytes,
                 (cell_ == cell ? panel_bytes_ : kTileBytes) / kPackedRowBytes, 0)),
      buffer_(
          b.shared(operand.tensor.name + "_tiles", int64_t{shape.stages} * panels_ * panel_bytes_, kPackedRowBytes)) {
  if (cell_ != cell)
    scales_map_ = b.map(operand.tensor, apart_ ? 4 : 3, kPackedRowBytes, cell.scale_lines + cell.zero_lines, 0);
}

// A panel past the last repeats it. Its sums are never stored.
void PackedTiles::for_each_box(const tile::TileCorner& corner, const Visit& visit) const {
  const Value panels = b_.parameter(panels_name_, all_panels_);
  const Value cell = corner.depth / stored_.depth() * (stored_.bytes() / kPackedRowBytes);
  for (int panel = 0; panel < panels_; ++panel) {
    Value plane = (panel < run_ ? corner.outer : corner.second_outer) / kTileSide;
    if (panel % run_ > 0 || may_overhang_) plane = min(plane + panel % run_, panels - 1);
    const auto at = [&](Value row) -> Values {
      if (apart_) return {b_.integer(0), row, plane, corner.plane};
      return {b_.integer(0), row, batched_ ? corner.plane * panels + plane : plane};
    };
    const int offset = panel * panel_bytes_;
    visit(map_, offset, at(scales_map_ ? cell + corner.depth / kTileSide % 2 * (kTileBytes / kPackedRowBytes) : cell));
    if (scales_map_) visit(*scales_map_, offset + kTileBytes, at(cell + stored_.code_bytes() / kPackedRowBytes));
  }
}

void PackedTiles::prefetch_map() const {
  b_.map_prefetch(map_);
  if (scales_map_) b_.map_prefetch(*scales_map_);
}

void PackedTiles::prefetch(const tile::TileCorner& corner, const tile::BoxTiles::Share& /*alone*/) const {
  for_each_box(corner, [&](ir::Map map, int /*offset*/, const Values& at) { b_.tensor_prefetch(map, at); });
}

void PackedTiles::load(Value stage, const tile::TileCorner& corner, ir::Barriers landed,
                       const tile::BoxTiles::Share& /*alone*/) const {
  for_each_box(corner, [&](ir::Map map, int offset, const Values& at) {
    b_.tensor_load(buffer_, stage * (panels_ * panel_bytes_) + offset, map, at, landed, stage);
  });
}

Decoder PackedTiles::decoder(const TileFormat& format) const {
  const auto read = [this, quad_bytes = format.quad_bytes](Value stage, Value /*step*/, Value panel, Value along) {
    const Value thread = b_.warp() % 4 * 32 + b_.lane();
    const bool single = cell_.tiles == 1;
    const Value cell = panel * panel_bytes_ + (single ? along : along / cell_.tiles) * cell_.bytes();
    const Value tile = single ? cell : cell + along % cell_.tiles * kTileBytes;
    const Value start = stage * (panels_ * panel_bytes_);
    Values words = b_.load(buffer_, start + (tile + thread * 16), 16, ir::Type::i32);
    for (int byte = cell_.code_bytes(); byte < cell_.bytes(); byte += 32 * quad_bytes) {
      const Values scales =
          b_.load(buffer_, start + (cell + thread / 4 * quad_bytes + byte), quad_bytes, ir::Type::i32);
      words.insert(words.end(), scales.begin(), scales.end());
    }
    return words;
  };
  const auto decode = [of_format = format.decode](const Values& words) {
    return of_format({words.begin(), words.begin() + 4}, {words.begin() + 4, words.end()});
  };
  return {read, decode, format.shortfall};
}

}  // namespace kw::recipe
