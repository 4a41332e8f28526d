// Weights of 8 bits are read from the same plain rows that the tensor cores take them from when A has 8 bits too. So
// one copy of a layer serves both. Every code is exact in f16, and also in bf16.
#include <cmath>

#include "recipe/gemm/decode/formats.hpp"

namespace kw::recipe {
namespace {

using ir::Value;
using ir::Values;

// Two bytes, as two f16.
Value widened(DataType code, Value bytes) {
  if (code == DataType::e4m3) return widen_pair(bytes);
  const Value apart = (bytes | bytes << 8) & 0x00ff00ff;
  if (code == DataType::e5m2) return apart << 8;
  constexpr int kMiddle = 0x64806480;  // 1024 + 128. The last bit of such a number is worth 1.
  return subtract_from_pair(apart ^ kMiddle, kMiddle, false, DataType::f16);
}

// They come straight from global memory, at any strides. Past the end of K they are 0. A block of rows past the last
// takes another's, since its sums are never stored.
Value read_scale(ir::Builder& b, const WeightScales& scales, Value plane, Value row, Value k, int step) {
  const tile::ScaleOperand& all = scales.operand;
  const Value down = all.block_rows == 1 ? row : row / all.block_rows % all.rows(b);
  const Value across = k / scales.depth;
  const Value offset = all.start_of(b, plane) + widen(down) * all.row_step(b) + widen(across) * all.column_step(b);
  const Value within = scales.depth % step == 0 ? b.truth(true) : across < all.columns(b);
  return b.load(b.global(all.tensor), offset, 4, ir::Type::f32,
                all.block_rows == 1 ? within & (down < all.rows(b)) : within)[0];
}

}  // namespace

Value decoded_bytes(DataType code, DataType to, Value bytes, Value factor) {
  const Value halves = widened(element_type(code), bytes);
  if (!factor.exists() && to == DataType::f16) return halves;
  const auto value = [&](Value half) {
    return factor.exists() ? unpack(DataType::f16, half) * factor : unpack(DataType::f16, half);
  };
  return pack(to, value(halves), value(halves >> 16));
}

Value gained_scale(Value code) {
  const Value exponent = code + kMxfp8Gain;
  return unpack(DataType::bf16,
                select(equal(exponent >> 8, 0), exponent << 7, select(equal(code, 0xff), 0x7fc0, 0x7f80)));
}

Decoder byte_decoder(ir::Builder& b, const GemmTask& task, const CodeRows& w, const tile::TileCorner& corner) {
  const int block = task.mxfp8 ? task.arithmetic.mx_block : (task.weight_scales ? task.weight_scales->depth : 0);
  const int groups = block > 0 ? ceil_div(kTileSide, block) : 0;  // Of a tile's row.
  const auto read = [&b, &task, &w, corner, groups](Value stage, Value step, Value panel, Value along) {
    Values words = w.read(stage, panel, along);
    for (int i = 0; i < 2 * groups; ++i) {
      const Value row = tile::source_of(corner, w.shape(), w.row_in(panel)) + i % 2 * 8;
      const Value k = corner.depth + step * w.shape().depth + along * kTileSide + i / 2 * (kTileSide / groups);
      if (task.weight_scales)
        words.push_back(read_scale(b, *task.weight_scales, corner.plane, row, k, w.shape().depth));
      if (task.mxfp8)
        words.push_back(gained_scale(task.mxfp8->w_scales(b, corner.plane, row, k / task.arithmetic.mx_block)));
    }
    return words;
  };
  const auto decode = [code = task.arithmetic.code, to = task.arithmetic.a, groups](const Values& words) {
    Values pairs;
    for (int i = 0; i < kFragmentWords; ++i) {
      const Value factor = groups == 0 ? Value() : words[kFragmentWords + i * groups / kFragmentWords * 2 + i % 2];
      pairs.push_back(decoded_bytes(code, to, words[i], factor));
    }
    return pairs;
  };
  return {read, decode, task.mxfp8 ? std::ldexp(1.0F, -2 * kMxfp8Gain) : 1};
}

}  // namespace kw::recipe
