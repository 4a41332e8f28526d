// A main loop multiplies each partial sum by the product of two block scales, which may overflow although the result
// does not. So may MXFP8 as it is decoded. Any test for that inside the loop costs 5% or more. So a warp looks at its
// sums afterwards, and works the spoilt ones out again, slowly, straight from global memory.
#pragma once

#include "recipe/gemm/task.hpp"

namespace kw::recipe {

/// Which of a tile's sums a warp holds, as wgmma leaves them, and over which part of each step.
struct WarpShare {
  bool transposed;      // Its rows are those of W.
  ir::Value first_row;  // In the tile, of the 16 in its first block.
  int row_step;         // Between its blocks.
  ir::Value first_depth;
  int depth;

  int granule = 16;  // Rows of W that share a scale, if the task would say more.

  /// If it is not empty, only so many of each block's sums count, and the work's column is that of the first.
  struct Window {
    int first = 0;
    int count = 0;
  } window;

  /// If A's rows are gathered: how many the tile has, and which row of A each is.
  ir::Value rows;
  std::function<ir::Value(ir::Value row, ir::Value wanted)> source_of;
};

/// Does nothing unless the task has f32 block scales, or decodes MXFP8.
void repair_overflows(ir::Builder& b, const GemmTask& task, const Work& work, const WarpShare& share,
                      const std::vector<ir::Registers>& sums);

}  // namespace kw::recipe
