#include "recipe/gemm/mxfp4.hpp"

#include <utility>

#include "problem/gemm/packing.hpp"

namespace kw::recipe::mxfp4 {
namespace {

using ir::Expr;
using ir::Value;
using ir::Values;
using namespace mxfp4_tile;

constexpr int kRowBytes = 128;
constexpr int kTileRows = kBytes / kRowBytes;
constexpr int kExponents = 0x7f807f80;

constexpr int bits(uint32_t pattern) { return std::bit_cast<int>(pattern); }

Value rotated_left(Value word, int count) { return word << count | word >> (32 - count); }

// The scales of a block's two rows, as a pair of bf16. An e8m0 is just a bf16's exponent, but for its two ends: 0 is
// a subnormal and 255 a NaN, and both are had by setting the highest bit of the mantissa.
Value scales_of_block(Value scales, int block, bool narrow) {
  const Value shifted = block == 0 ? scales << 7 : scales >> 1;
  if (narrow) return (shifted & kExponents) + (kNarrowBias << 23 | kNarrowBias << 7);
  const Value exponents = shifted & kExponents;
  constexpr int kSevenBits = 0x3f803f80;
  const Value mixed = (((exponents ^ exponents >> 1) & kSevenBits) + kSevenBits) & 0x40004000;  // Not all bits alike.
  return exponents | (mixed ^ 0x40004000) >> 8;
}

}  // namespace

Values placed_pairs(const Values& codes) {
  Values pairs;
  for (const Value word : codes) {
    // A plain shift does as well where the places get none of the bits that wrap, and it can run on either pipe.
    for (const int count : kRotations)
      pairs.push_back(((kPlaces & ((1U << count) - 1)) == 0 ? word << count : rotated_left(word, count)) &
                      bits(kPlaces));
    pairs.push_back((word & bits(kPlaces & ~kDisplaced)) | (word >> 8 & bits(kDisplaced)));
  }
  return pairs;
}

Values packed_words(const Values& pairs) {
  Values words;
  for (size_t first = 0; first < pairs.size(); first += 4) {
    Value word = (pairs[first + 3] & bits(~kDisplaced)) | (pairs[first + 3] & bits(kDisplaced)) << 8;
    for (size_t r = 0; r < kRotations.size(); ++r) word = word | rotated_left(pairs[first + r], 32 - kRotations[r]);
    words.push_back(word);
  }
  return words;
}

Values scaled_pairs(const Values& pairs, Value scales, bool narrow_scales) {
  constexpr int kToQuarters = (127 + 124) << 7;  // 2^124, as a bf16.
  const std::array factors = {scales_of_block(scales, 0, narrow_scales), scales_of_block(scales, 1, narrow_scales)};
  Values scaled;
  for (size_t i = 0; i < pairs.size(); ++i)
    scaled.push_back(
        scale_pair(narrow_scales ? pairs[i] : scale_pair(pairs[i], kToQuarters, false), factors[i / 8], i % 2 == 1));
  return scaled;
}

ir::Tensor packed_tiles(const std::string& name, const Expr& planes, const Expr& n, const Expr& k) {
  const Expr rows = ceil_divide(k, kSide) * kTileRows;
  return {.name = name,
          .type = DataType::mxfp4,
          .alignment = kFullAlignment,
          .columns = kRowBytes,
          .rows = rows,
          .batch = planes * ceil_divide(n, kSide),
          .leading = kRowBytes,
          .batch_stride = rows * kRowBytes};
}

ir::Tensor packed_tiles_apart(ir::Tensor of_one, const Expr& members, const Expr& stride) {
  of_one.heads = std::exchange(of_one.batch, members);
  of_one.head_stride = std::exchange(of_one.batch_stride, stride);
  return of_one;
}

Tiles::Tiles(ir::Builder& b, const tile::MatrixOperand& operand, tile::BoxTiles::Shape shape, bool may_overhang)
    : b_(b),
      batched_(operand.batched),
      apart_(lie_apart(operand.tensor)),
      may_overhang_(may_overhang),
      panels_name_(apart_ ? operand.tensor.name + "_panels" : "panels"),
      all_panels_(apart_ ? operand.tensor.heads : ceil_divide(Expr::symbol("n"), kSide)),
      panels_(shape.outer / kSide),
      run_(shape.halves ? panels_ / 2 : panels_),
      panel_bytes_(shape.depth / kSide * kBytes),
      map_(b.map(operand.tensor, apart_ ? 4 : 3, kRowBytes, panel_bytes_ / kRowBytes, 0)),
      buffer_(b.shared(operand.tensor.name + "_tiles", int64_t{shape.stages} * panels_ * panel_bytes_, kRowBytes)) {}

// A panel past the last repeats it. Its sums are never stored.
Values Tiles::box_corner(const tile::TileCorner& corner, int panel) const {
  const Value panels = b_.parameter(panels_name_, all_panels_);
  Value plane = (panel < run_ ? corner.outer : corner.second_outer) / kSide;
  if (panel % run_ > 0 || may_overhang_) plane = min(plane + panel % run_, panels - 1);
  const Value row = corner.depth / kSide * kTileRows;
  if (apart_) return {b_.integer(0), row, plane, corner.plane};
  return {b_.integer(0), row, batched_ ? corner.plane * panels + plane : plane};
}

void Tiles::prefetch(const tile::TileCorner& corner, const tile::BoxTiles::Share& /*alone*/) const {
  for (int panel = 0; panel < panels_; ++panel) b_.tensor_prefetch(map_, box_corner(corner, panel));
}

void Tiles::load(Value stage, const tile::TileCorner& corner, ir::Barriers landed,
                 const tile::BoxTiles::Share& /*alone*/) const {
  for (int panel = 0; panel < panels_; ++panel)
    b_.tensor_load(buffer_, stage * (panels_ * panel_bytes_) + panel * panel_bytes_, map_, box_corner(corner, panel),
                   landed, stage);
}

Values Tiles::read(Value stage, Value panel, Value along) const {
  const Value thread = b_.warp() % 4 * 32 + b_.lane();
  const Value in_stage = panel * panel_bytes_ + along * kBytes;
  const Value start = stage * (panels_ * panel_bytes_);
  Values words = b_.load(buffer_, start + (in_stage + thread * 16), 16, ir::Type::i32);
  words.push_back(b_.load(buffer_, start + (in_stage + thread / 4 * 4 + kCodeBytes), 4, ir::Type::i32)[0]);
  return words;
}

Values Tiles::decode(const Values& read, bool narrow_scales) {
  return scaled_pairs(placed_pairs({read.begin(), read.end() - 1}), read.back(), narrow_scales);
}

}  // namespace kw::recipe::mxfp4
