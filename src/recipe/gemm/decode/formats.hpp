// The formats of weights that are decoded in registers, but for packed MXFP4.
#pragma once

#include "recipe/gemm/decode/code_rows.hpp"
#include "recipe/gemm/decode/packed_tiles.hpp"
#include "recipe/gemm/task.hpp"

namespace kw::recipe {

/// A decoded NVFP4 is the true value over this, and exact in both types.
constexpr float kNvfp4Shortfall = 0x1p8F;

TileFormat nvfp4_format(DataType to);
TileFormat int4_format(ir::Builder& b, DataType to, const WeightGroup& group);

/// One of those two.
inline TileFormat format_of(ir::Builder& b, const Arithmetic& arithmetic) {
  return arithmetic.code == DataType::int4 ? int4_format(b, arithmetic.a, arithmetic.group)
                                           : nvfp4_format(arithmetic.a);
}

// For plain rows. `corner` is that of the first step.
Decoder byte_decoder(ir::Builder& b, const GemmTask& task, const CodeRows& w, const tile::TileCorner& corner);
Decoder plain_mxfp4_decoder(ir::Builder& b, const GemmTask& task, const CodeRows& w, const tile::TileCorner& corner);

inline Decoder decoder_of_rows(ir::Builder& b, const GemmTask& task, const CodeRows& w,
                               const tile::TileCorner& corner) {
  return (task.plain_scales ? plain_mxfp4_decoder : byte_decoder)(b, task, w, corner);
}

/// For e8m0 scales in plain rows.
ScaleLoader scales_in_rows(const ir::Tensor& scales);

/// The two 8-bit codes in the low half of a word, times an f32 if that exists, as a pair of a 16-bit type.
ir::Value decoded_bytes(DataType code, DataType to, ir::Value bytes, ir::Value factor);

/// MXFP8 is decoded to bf16 at 2 to this power times its value, which makes even the least a normal number. The largest
/// become infinite, and `repair_overflows` works out the sums that they spoil.
constexpr int kMxfp8Gain = 17;

/// The f32 that an e8m0 stands for, with that gain.
ir::Value gained_scale(ir::Value code);

}  // namespace kw::recipe
