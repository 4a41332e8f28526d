#include "recipe/gemm/decode/code_rows.hpp"

#include "recipe/gemm/decode/decoder.hpp"
#include "tile/descriptor.hpp"

namespace kw::recipe {

using ir::Value;
using ir::Values;
using tile::BoxTiles;

CodeRows::CodeRows(ir::Builder& b, const tile::MatrixOperand& operand, BoxTiles::Shape shape)
    : b_(b),
      shape_(shape),
      batched_(operand.batched),
      in_a_byte_(elements_in_unit(operand.tensor.type)),
      row_bytes_(std::min(shape.depth / in_a_byte_, BoxTiles::kRowBytes)),
      run_(shape.halves ? shape.outer / 2 : shape.outer),
      map_(b.map(operand.tensor, batched_ ? 3 : 2, row_bytes_, run_, row_bytes_)),
      buffer_(b.shared(operand.tensor.name + "_tiles", int64_t{shape.stages} * bytes_of_a_stage(),
                       tile::kSwizzleAlignment)) {}

void CodeRows::for_each_box(const tile::TileCorner& corner,
                            const std::function<void(int, const Values&)>& visit) const {
  for (int byte = 0; byte < shape_.depth / in_a_byte_; byte += row_bytes_) {
    for (int row = 0; row < shape_.outer; row += run_) {
      Values at = {corner.depth / in_a_byte_ + byte, corner.outer_at(row, run_)};
      if (batched_) at.push_back(corner.plane);
      visit(byte * shape_.outer + row * row_bytes_, at);
    }
  }
}

void CodeRows::prefetch(const tile::TileCorner& corner, const BoxTiles::Share& /*alone*/) const {
  for_each_box(corner, [&](int /*offset*/, const Values& at) { b_.tensor_prefetch(map_, at); });
}

void CodeRows::load(Value stage, const tile::TileCorner& corner, ir::Barriers landed,
                    const BoxTiles::Share& /*alone*/) const {
  for_each_box(corner, [&](int offset, const Values& at) {
    b_.tensor_load(buffer_, stage * bytes_of_a_stage() + offset, map_, at, landed, stage);
  });
}

// Rows that are eight apart have the same swizzle.
Values CodeRows::read(Value stage, Value panel, Value along) const {
  const int pair_bytes = 2 / in_a_byte_;
  const int tile_bytes = kTileSide / in_a_byte_;  // Of a row.
  const int tiles_of_a_box = row_bytes_ / tile_bytes;
  const Value swizzle = b_.lane() / 4 * row_bytes_ / 128;
  const Value mine =
      along / tiles_of_a_box * (shape_.outer * row_bytes_) + row_in(panel) * row_bytes_ + b_.lane() % 4 * pair_bytes;
  Values pairs;
  for (int i = 0; i < kFragmentWords; ++i) {
    const int byte = i / 2 * 4 * pair_bytes;
    const Value chunk = (along % tiles_of_a_box * (tile_bytes / 16) + byte / 16) ^ swizzle;
    pairs.push_back(b_.load(buffer_,
                            stage * bytes_of_a_stage() + (mine + chunk * 16) + (i % 2 * 8 * row_bytes_ + byte % 16),
                            pair_bytes, ir::Type::i32)[0]);
  }
  return pairs;
}

}  // namespace kw::recipe
