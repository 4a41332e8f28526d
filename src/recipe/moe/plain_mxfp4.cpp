#include "recipe/moe/plain_mxfp4.hpp"

#include "tile/descriptor.hpp"

namespace kw::recipe::mxfp4 {
namespace {

using ir::Type;
using ir::Value;
using ir::Values;

// From a byte of two codes to the places that `scaled_pairs` takes them at.
Value placed(Value byte) {
  const Value halves = byte * 0x1001;
  return (halves << 12 & std::bit_cast<int>(0x80008000U)) | (halves << 6 & 0x01c001c0);
}

}  // namespace

PlainTiles::PlainTiles(ir::Builder& b, const tile::MatrixOperand& operand, tile::BoxTiles::Shape shape)
    : b_(b),
      shape_(shape),
      row_bytes_(shape.depth / 2),
      run_(shape.halves ? shape.outer / 2 : shape.outer),
      map_(b.map(operand.tensor, 3, row_bytes_, run_, row_bytes_)),
      buffer_(b.shared(operand.tensor.name + "_tiles", int64_t{shape.stages} * shape.outer * row_bytes_,
                       tile::kSwizzleAlignment)) {}

void PlainTiles::prefetch(const tile::TileCorner& corner, const tile::BoxTiles::Share& /*alone*/) const {
  for (int row = 0; row < shape_.outer; row += run_)
    b_.tensor_prefetch(map_, {corner.depth / 2, corner.outer_at(row, run_), corner.plane});
}

void PlainTiles::load(Value stage, const tile::TileCorner& corner, ir::Barriers landed,
                      const tile::BoxTiles::Share& /*alone*/) const {
  for (int row = 0; row < shape_.outer; row += run_) {
    b_.tensor_load(buffer_, (stage * shape_.outer + row) * row_bytes_, map_,
                   {corner.depth / 2, corner.outer_at(row, run_), corner.plane}, landed, stage);
  }
}

Values PlainTiles::read_codes(Value stage, Value row, Value along) const {
  const Value swizzle = row * row_bytes_ / 128 % (row_bytes_ / 16);
  Values bytes;
  for (int pair = 0; pair < kFragmentWords; ++pair) {
    const int byte = pair / 2 * 4;
    const Value start = (stage * shape_.outer + row + pair % 2 * 8) * row_bytes_;
    const Value chunk = (along * 2 + byte / 16) ^ swizzle;
    bytes.push_back(b_.load(buffer_, start + chunk * 16 + b_.lane() % 4 + byte % 16, 1, Type::i32)[0]);
  }
  return bytes;
}

// Two blocks of this row, and then of the row eight further on.
Value PlainTiles::read_scales(const ir::Tensor& scales, Value matrix, Value row, Value block) const {
  const Value start = widen(matrix) * b_.parameter("scales_stride", scales.batch_stride, Type::i64);
  const Value leading = b_.parameter("scales_leading", scales.leading, Type::i64);
  Value word = b_.integer(0);
  for (int i = 0; i < 4; ++i) {
    const Value down = row + i / 2 * 8;
    const Value across = block + i % 2;
    const Value exists =
        (down < b_.parameter("scales_rows", scales.rows)) & (across < b_.parameter("scales_columns", scales.columns));
    word = word | b_.load(b_.global(scales), start + widen(down) * leading + widen(across), 1, Type::i32, exists)[0]
                      << 8 * i;
  }
  return word;
}

Decoder PlainTiles::decoder(const ir::Tensor& scales, const tile::TileCorner& corner) const {
  const auto read = [=, this](Value stage, Value step, Value panel, Value along) {
    const Value row = panel * kTileSide + b_.warp() % 4 * 16 + b_.lane() / 4;
    Values words = read_codes(stage, row, along);
    words.push_back(read_scales(scales, corner.plane, tile::source_of(corner, shape_, row),
                                (step * (shape_.depth / kTileSide) + along) * 2));
    return words;
  };
  const auto decode = [](const Values& words) {
    Values pairs;
    for (int i = 0; i < kFragmentWords; ++i) pairs.push_back(placed(words[i]));
    return scaled_pairs(pairs, words.back(), /*narrow_scales=*/false);
  };
  return {read, decode};
}

}  // namespace kw::recipe::mxfp4
