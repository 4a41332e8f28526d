// What a format of weights gives the main loop that decodes them in registers, a tile of 64 x 64 at a time.
#pragma once

#include <functional>

#include "ir/builder.hpp"

namespace kw::recipe {

constexpr int kFragmentWords = 16;  // Of a decoded tile, in each lane.

/// For a whole warpgroup. The two steps are apart so that a tile can be read while the one before it is decoded.
struct Decoder {
  /// `panel` and `along` count tiles within the stage, and `step` the stages of this tile of the output.
  std::function<ir::Values(ir::Value stage, ir::Value step, ir::Value panel, ir::Value along)> read;

  /// Gives the pairs of wgmma's four fragments.
  std::function<ir::Values(const ir::Values& read)> decode;

  float shortfall = 1;  // The sums are multiplied by it as soon as the loop ends.
};

}  // namespace kw::recipe
