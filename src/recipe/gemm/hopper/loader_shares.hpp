// How loader warps share out a tile of W. The cost model reads this too.
#pragma once

#include "recipe/gemm/arithmetic.hpp"

namespace kw::recipe {

/// In a *pass*, a warp takes a few whole rows of the tile as it is stored. But wgmma cannot transpose bytes, so there a
/// pass is a *cell* that the lanes transpose. A warp starts all the loads of a *batch* of passes before it stores any.
struct LoaderShares {
  static constexpr int kCellColumns = 32;
  static constexpr int kCellDepth = 64;

  LoaderShares(const Arithmetic& arithmetic, const Config& config, const Target& target, bool transposed,
               int piece_bytes);

  bool by_cells;
  int rows;  // Of the tile as it is stored, and the length of each.
  int row_bytes;
  int lane_bytes;  // That lie together in one lane.
  int lanes_of_a_row;
  int loads_of_a_pass;  // In each lane.
  int passes_of_a_batch = 1;
  int batches = 0;
  int warps = 0;

  /// The most batches that one warp takes of a tile.
  [[nodiscard]] int rounds() const { return ceil_div(batches, warps); }
};

}  // namespace kw::recipe
