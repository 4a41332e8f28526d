#include "recipe/gemm/decode/formats.hpp"
#include "recipe/gemm/decode/mxfp4.hpp"

namespace kw::recipe {
namespace {

using ir::Value;
using ir::Values;

// Those of a block's two rows, times 2^118 as bf16 or 2^6 as f16. A code reads as 2^-126 or 2^-14 of its value.
Value scales_of_block(DataType to, Value word, bool odd) {
  if (to == DataType::f16) return (odd ? word >> 1 : word << 7) & 0x7f807f80;
  return ((odd ? word >> 4 : word << 4) & 0x0ff00ff0) | 0x70007000;
}

// An f16's exponent ends three bits higher than a bf16's.
Value placed_in(DataType to, Value pair) {
  return to == DataType::bf16 ? pair : (pair | pair << 3) & std::bit_cast<int>(0x8e008e00U);
}

}  // namespace

TileFormat nvfp4_format(DataType to) {
  const auto decode = [to](const Values& codes, const Values& scales) {
    Values pairs = mxfp4::placed_pairs(codes);
    for (int block = 0; block < 4; ++block) {
      const Value factors = scales_of_block(to, scales[block / 2], block % 2 == 1);
      for (int i = 4 * block; i < 4 * block + 4; ++i)
        pairs[i] = scale_pair(placed_in(to, pairs[i]), factors, i % 2 == 1, to);
    }
    return pairs;
  };
  return {.quad_bytes = 8, .decode = decode};
}

}  // namespace kw::recipe
