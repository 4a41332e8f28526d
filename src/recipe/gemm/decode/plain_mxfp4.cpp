// MXFP4 as checkpoints hold it: rows of codes, and e8m0 scales apart. It takes about twice the instructions to decode
// that packed tiles do.
#include <cmath>

#include "recipe/gemm/decode/formats.hpp"
#include "recipe/gemm/decode/mxfp4.hpp"

namespace kw::recipe {

using ir::Type;
using ir::Value;
using ir::Values;

ScaleLoader scales_in_rows(const ir::Tensor& scales) {
  return [scales](ir::Builder& b, Value plane, Value row, Value block) {
    const Value start = widen(plane) * b.parameter("scales_stride", scales.batch_stride, Type::i64);
    const Value offset = start + widen(row) * b.parameter("scales_leading", scales.leading, Type::i64) + widen(block);
    const Value row_exists = row < b.parameter("scales_rows", scales.rows);
    return b.load(b.global(scales), offset, 1, Type::i32,
                  row_exists & (block < b.parameter("scales_columns", scales.columns)))[0];
  };
}

// The scales come straight from global memory, since their rows are seldom aligned: two blocks of the lane's row, and
// then of the row eight further on.
Decoder plain_mxfp4_decoder(ir::Builder& b, const GemmTask& task, const CodeRows& w, const tile::TileCorner& corner) {
  const auto read = [&b, &task, &w, corner](Value stage, Value step, Value panel, Value along) {
    Values words = w.read(stage, panel, along);
    const Value row = tile::source_of(corner, w.shape(), w.row_in(panel));
    const Value block = (corner.depth / kTileSide + step * (w.shape().depth / kTileSide) + along) * 2;
    Value scales = b.integer(0);
    for (int i = 0; i < 4; ++i)
      scales = scales | task.plain_scales(b, corner.plane, row + i / 2 * 8, block + i % 2) << 8 * i;
    words.push_back(scales);
    return words;
  };
  const auto decode = [](const Values& words) {
    Values pairs;
    for (int i = 0; i < kFragmentWords; ++i) pairs.push_back(mxfp4::placed_pair(words[i]));
    return mxfp4::scaled_pairs(pairs, words.back(), /*narrow_scales=*/false);
  };
  return {read, decode, task.mxfp8 ? std::ldexp(1.0F, -kMxfp8Gain) : 1};
}

}  // namespace kw::recipe
