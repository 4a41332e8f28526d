// MXFP4 as checkpoints hold it: rows of codes, and e8m0 scales apart. It takes about twice the instructions to decode
// that packed tiles do.
#include "recipe/gemm/decode/formats.hpp"
#include "recipe/gemm/decode/mxfp4.hpp"

namespace kw::recipe {
namespace {

using ir::Type;
using ir::Value;
using ir::Values;

// From a byte of two codes to the places that `scaled_pairs` takes them at.
Value placed(Value byte) {
  const Value halves = byte * 0x1001;
  return (halves << 12 & std::bit_cast<int>(0x80008000U)) | (halves << 6 & 0x01c001c0);
}

// Two blocks of this row, and then of the row eight further on. They come straight from global memory, since their rows
// are seldom aligned.
Value read_scales(ir::Builder& b, const ir::Tensor& scales, Value matrix, Value row, Value block) {
  const Value start = widen(matrix) * b.parameter("scales_stride", scales.batch_stride, Type::i64);
  const Value leading = b.parameter("scales_leading", scales.leading, Type::i64);
  Value word = b.integer(0);
  for (int i = 0; i < 4; ++i) {
    const Value down = row + i / 2 * 8;
    const Value across = block + i % 2;
    const Value exists =
        (down < b.parameter("scales_rows", scales.rows)) & (across < b.parameter("scales_columns", scales.columns));
    word = word | b.load(b.global(scales), start + widen(down) * leading + widen(across), 1, Type::i32, exists)[0]
                      << 8 * i;
  }
  return word;
}

}  // namespace

Decoder plain_mxfp4_decoder(ir::Builder& b, const ir::Tensor& scales, const CodeRows& w,
                            const tile::TileCorner& corner) {
  const auto read = [&b, &scales, &w, corner](Value stage, Value step, Value panel, Value along) {
    Values words = w.read(stage, panel, along);
    words.push_back(read_scales(b, scales, corner.plane, tile::source_of(corner, w.shape(), w.row_in(panel)),
                                (step * (w.shape().depth / kTileSide) + along) * 2));
    return words;
  };
  const auto decode = [](const Values& words) {
    Values pairs;
    for (int i = 0; i < kFragmentWords; ++i) pairs.push_back(placed(words[i]));
    return mxfp4::scaled_pairs(pairs, words.back(), /*narrow_scales=*/false);
  };
  return {read, decode};
}

}  // namespace kw::recipe
