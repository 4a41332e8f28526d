#include "recipe/gemm/decode/mxfp4.hpp"

namespace kw::recipe::mxfp4 {
namespace {

using ir::Value;
using ir::Values;
using mxfp4_tile::kNarrowBias;
using namespace e2m1_tile;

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

Value placed_pair(Value byte) {
  const Value halves = byte * 0x1001;
  return (halves << 12 & bits(0x80008000U)) | (halves << 6 & 0x01c001c0);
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

// The sign goes to bit 7, and the magnitude to bits 4 to 2.
Value as_e4m3(Value first, Value second) {
  const auto bytes = [](Value pair) {
    const Value apart = (pair >> 8 & 0x00800080) | (pair >> 4 & 0x001c001c);
    return (apart | apart >> 8) & 0xffff;
  };
  return bytes(first) | bytes(second) << 16;
}

TileFormat format(bool narrow_scales) {
  return {.decode = [=](const Values& codes,
                        const Values& scales) { return scaled_pairs(placed_pairs(codes), scales[0], narrow_scales); },
          .shortfall = narrow_scales ? 0x1p6F : 1};
}

}  // namespace kw::recipe::mxfp4
