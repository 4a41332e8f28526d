// The formats of weights that only ever meet 16-bit activations, and are only ever decoded in registers.
#pragma once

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

/// For plain rows of 8 bits. `corner` is that of the first step.
Decoder byte_decoder(ir::Builder& b, const GemmTask& task, const tile::BoxTiles& w, const tile::TileCorner& corner);

}  // namespace kw::recipe
