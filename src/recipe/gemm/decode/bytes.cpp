// Weights of 8 bits are read from the same plain rows that the tensor cores take them from when A has 8 bits too. So
// one copy of a layer serves both. Every code is exact in f16, and also in bf16.
#include "recipe/gemm/decode/formats.hpp"

namespace kw::recipe {
namespace {

using ir::Value;
using ir::Values;
using tile::BoxTiles;

// Two bytes, as two f16.
Value widened(DataType code, Value bytes) {
  if (code == DataType::e4m3) return widen_pair(bytes);
  const Value apart = (bytes | bytes << 8) & 0x00ff00ff;
  if (code == DataType::e5m2) return apart << 8;
  constexpr int kMiddle = 0x64806480;  // 1024 + 128. The last bit of such a number is worth 1.
  return subtract_from_pair(apart ^ kMiddle, kMiddle, false, DataType::f16);
}

Values read_codes(ir::Builder& b, const BoxTiles& w, Value stage, Value row, Value along) {
  const Value start = stage * w.tile_bytes();
  const Value mine = along / 2 * w.panel_bytes(w.shape().outer) + row * BoxTiles::kRowBytes + b.lane() % 4 * 2;
  Values pairs;
  for (int i = 0; i < kFragmentWords; ++i) {
    const Value chunk = (along % 2 * 4 + i / 4) ^ b.lane() / 4;
    const int further = i % 2 * 8 * BoxTiles::kRowBytes + i / 2 % 2 * 8;
    pairs.push_back(b.load(w.buffer(), start + (mine + chunk * 16) + further, 2, ir::Type::i32)[0]);
  }
  return pairs;
}

// They come straight from global memory, at any strides. Past the end of K they are 0. A block of rows past the last
// takes another's, since its sums are never stored.
Value read_scale(ir::Builder& b, const WeightScales& scales, Value plane, Value row, Value k) {
  const tile::ScaleOperand& all = scales.operand;
  const Value down = all.block_rows == 1 ? row : row / all.block_rows % all.rows(b);
  const Value across = k / scales.depth;
  const Value offset = all.start_of(b, plane) + widen(down) * all.row_step(b) + widen(across) * all.column_step(b);
  const Value within = across < all.columns(b);
  return b.load(b.global(all.tensor), offset, 4, ir::Type::f32,
                all.block_rows == 1 ? within & (down < all.rows(b)) : within)[0];
}

}  // namespace

Decoder byte_decoder(ir::Builder& b, const GemmTask& task, const BoxTiles& w, const tile::TileCorner& corner) {
  const int groups = task.weight_scales ? ceil_div(kTileSide, task.weight_scales->depth) : 0;  // Of a tile's row.
  const auto read = [&b, &task, &w, corner, groups](Value stage, Value step, Value panel, Value along) {
    const Value row = panel * kTileSide + b.warp() % 4 * 16 + b.lane() / 4;
    Values words = read_codes(b, w, stage, row, along);
    for (int i = 0; task.weight_scales && i < 2 * groups; ++i) {
      const Value k = corner.depth + step * w.shape().depth + along * kTileSide + i / 2 * (kTileSide / groups);
      words.push_back(
          read_scale(b, *task.weight_scales, corner.plane, tile::source_of(corner, w.shape(), row) + i % 2 * 8, k));
    }
    return words;
  };
  const auto decode = [code = task.arithmetic.code, to = task.arithmetic.a, groups](const Values& words) {
    Values pairs;
    for (int i = 0; i < kFragmentWords; ++i) {
      const Value halves = widened(code, words[i]);
      const auto value = [&](Value half) {
        const Value plain = unpack(DataType::f16, half);
        return groups == 0 ? plain : plain * words[kFragmentWords + i * groups / kFragmentWords * 2 + i % 2];
      };
      pairs.push_back(groups == 0 && to == DataType::f16 ? halves : pack(to, value(halves), value(halves >> 16)));
    }
    return pairs;
  };
  return {read, decode};
}

}  // namespace kw::recipe
