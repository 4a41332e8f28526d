// A code is put into the last bits of a number whose last bit is worth 1. Taking the zero point's number from that is
// exact, so the multiplication by the scale is the only rounding.
#include "recipe/gemm/decode/formats.hpp"

namespace kw::recipe {

using ir::Value;
using ir::Values;

TileFormat int4_format(ir::Builder& b, DataType to, const WeightGroup& group) {
  const DataType own = group.scales;
  const int bases = static_cast<int>(int4_tile::base(own)) * 0x10001;
  // As a parameter it lies in a register, and masking and joining are one instruction. That has room for one constant.
  const Value in_register = b.parameter("int4_bases", bases);
  const int groups = Cell::of(DataType::int4, group).scale_lines;
  const auto decode = [=, has_zeros = group.zeros](const Values& codes, const Values& scales) {
    Values pairs;
    for (int i = 0; i < kFragmentWords; ++i) {
      const int which = i * groups / kFragmentWords;
      const bool second = i % 2 == 1;
      const Value word = i % 4 == 0 ? codes[i / 4] : codes[i / 4] >> 4 * (i % 4);
      const ir::Operand zeros =
          has_zeros ? ir::Operand(scales[groups + which]) : bases + int4_tile::kUsualZero * 0x10001;
      const Value levels = subtract_from_pair((word & 0x000f000f) | in_register, zeros, second, own);
      if (own == to) {
        pairs.push_back(scale_pair(levels, scales[which], second, to));
        continue;
      }
      const Value scale = unpack(own, second ? scales[which] >> 16 : scales[which]);
      pairs.push_back(pack(to, unpack(own, levels) * scale, unpack(own, levels >> 16) * scale));
    }
    return pairs;
  };
  return {.decode = decode};
}

}  // namespace kw::recipe
