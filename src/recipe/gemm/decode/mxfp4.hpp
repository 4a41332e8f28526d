// Decoding MXFP4 in registers.
#pragma once

#include "recipe/gemm/decode/packed_tiles.hpp"

namespace kw::recipe::mxfp4 {

/// A decoded bf16 is the true value over this. Every value of the format is then exact, even 6 x 2^127.
constexpr float kShortfall = 0x1p2F;

/// The same for a code's bits in an e4m3, without its scale.
constexpr float kE4m3Shortfall = 0x1p6F;

/// The 16 pairs of a thread, in the order of wgmma's fragments, each with its bits at `e2m1_tile::kPlaces`.
ir::Values placed_pairs(const ir::Values& codes);

/// The same for one byte of a plain row.
ir::Value placed_pair(ir::Value byte);

/// Placed pairs, as pairs of bf16.
ir::Values scaled_pairs(const ir::Values& pairs, ir::Value scales, bool narrow_scales);

/// Two placed pairs, as four e4m3.
ir::Value as_e4m3(ir::Value first, ir::Value second);

TileFormat format(bool narrow_scales);

}  // namespace kw::recipe::mxfp4
