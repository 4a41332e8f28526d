#include "recipe/gemm/decode/code_rows.hpp"

#include <numeric>

#include "recipe/gemm/decode/decoder.hpp"
#include "tile/descriptor.hpp"

namespace kw::recipe {

using ir::Value;
using ir::Values;
using tile::BoxTiles;

namespace {

constexpr int kPiece = 16;  // Bytes that a swizzle, or aiter's layout, keeps together.

}  // namespace

CodeRows::CodeRows(ir::Builder& b, const tile::MatrixOperand& operand, BoxTiles::Shape shape)
    : b_(b),
      shape_(shape),
      shuffled_(operand.shuffled),
      in_a_byte_(elements_in_unit(operand.tensor.type)),
      box_bytes_(std::gcd(shape.depth / in_a_byte_, BoxTiles::kRowBytes)),
      buffer_(b.shared(operand.tensor.name + "_tiles", int64_t{shape.stages} * tile_bytes(), tile::kSwizzleAlignment)) {
}

// Rows that are eight apart have the same swizzle.
Values CodeRows::read(Value stage, Value panel, Value along) const {
  const int pair_bytes = 2 / in_a_byte_;
  const int run_bytes = kTileSide / in_a_byte_;  // That a tile has of a row.
  const int tiles_of_a_box = box_bytes_ / run_bytes;
  const Value swizzle = b_.lane() / 4 * box_bytes_ / 128;
  const int pitch = shuffled_ ? kPiece : box_bytes_;
  const Value box =
      shuffled_ ? along * (shape_.outer * run_bytes) : along / tiles_of_a_box * (shape_.outer * box_bytes_);
  const Value mine = box + row_in(panel) * pitch + b_.lane() % 4 * pair_bytes;
  const auto start_of = [&](int piece) {
    if (shuffled_) return b_.integer(piece * kPiece * shape_.outer);
    return ((along % tiles_of_a_box * (run_bytes / kPiece) + piece) ^ swizzle) * kPiece;
  };
  Values pairs;
  for (int i = 0; i < kFragmentWords; ++i) {
    const int byte = i / 2 * 4 * pair_bytes;
    const Value offset = stage * tile_bytes() + (mine + start_of(byte / kPiece)) + (i % 2 * 8 * pitch + byte % kPiece);
    pairs.push_back(b_.load(buffer_, offset, pair_bytes, ir::Type::i32)[0]);
  }
  return pairs;
}

CodeBoxes::CodeBoxes(ir::Builder& b, const tile::MatrixOperand& operand, BoxTiles::Shape shape)
    : CodeRows(b, operand, shape),
      b_(b),
      batched_(operand.batched),
      shuffled_(operand.shuffled),
      in_a_byte_(elements_in_unit(operand.tensor.type)),
      run_(shape.halves ? shape.outer / 2 : shape.outer),
      map_(shuffled_ ? b.map(operand.tensor, 4, 16 * kPiece, shape.outer / 16, 0, 0, shape.depth / in_a_byte_ / kPiece)
                     : b.map(operand.tensor, batched_ ? 3 : 2, box_bytes(), run_, box_bytes())) {}

void CodeBoxes::for_each_box(const tile::TileCorner& corner,
                             const std::function<void(int, const Values&)>& visit) const {
  if (shuffled_) {
    return visit(0, {b_.integer(0), corner.outer / 16, corner.depth / (in_a_byte_ * kPiece),
                     batched_ ? corner.plane : b_.integer(0)});
  }
  for (int byte = 0; byte < shape().depth / in_a_byte_; byte += box_bytes()) {
    for (int row = 0; row < shape().outer; row += run_) {
      Values at = {corner.depth / in_a_byte_ + byte, corner.outer_at(row, run_)};
      if (batched_) at.push_back(corner.plane);
      visit(byte * shape().outer + row * box_bytes(), at);
    }
  }
}

void CodeBoxes::prefetch(const tile::TileCorner& corner, const BoxTiles::Share& /*alone*/) const {
  for_each_box(corner, [&](int /*offset*/, const Values& at) { b_.tensor_prefetch(map_, at); });
}

void CodeBoxes::load(Value stage, const tile::TileCorner& corner, ir::Barriers landed,
                     const BoxTiles::Share& /*alone*/) const {
  for_each_box(corner, [&](int offset, const Values& at) {
    b_.tensor_load(buffer(), stage * tile_bytes() + offset, map_, at, landed, stage);
  });
}

}  // namespace kw::recipe
