#include "target/matrix_instruction.hpp"

#include <fmt/core.h>

namespace kw {
namespace {

// Every NVIDIA fragment is made of 8x8 cells: a lane holds two neighbours in a row, and four lanes hold the row.
LaneMap cells(int rows, int columns) {
  return {.lane = {{4, 0, 2}, {8, 1, 0}}, .element = {{2, 0, 1}, {rows / 8, 8, 0}, {columns / 8, 0, 8}}};
}

MatrixInstruction mma_sync(DataType input, int k) {
  return {.name = fmt::format("m16n8k{}", k),
          .spelling = fmt::format("mma.sync.aligned.m16n8k{0}.row.col.f32.{1}.{1}.f32", k, name_of(input)),
          .scope = MatrixScope::warp,
          .input = input,
          .m = 16,
          .n = 8,
          .k = k,
          .a = cells(16, k),
          .b = cells(8, k),
          .sum = cells(16, 8)};
}

MatrixInstruction wgmma(DataType input, int n) {
  return {.name = fmt::format("m64n{}k16", n),
          .spelling = fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1}", n, name_of(input)),
          .scope = MatrixScope::warpgroup,
          .input = input,
          .m = 64,
          .n = n,
          .k = 16,
          .sum = cells(16, n)};
}

}  // namespace

int LaneMap::elements() const {
  int count = 1;
  for (const Digit& digit : element) count *= digit.extent;
  return count;
}

const std::vector<MatrixInstruction>& hopper_matrix_instructions() {
  static const std::vector<MatrixInstruction> kTable = [] {
    std::vector<MatrixInstruction> rows;
    for (const DataType input : {DataType::bf16, DataType::f16}) {
      for (const int k : {16, 8}) rows.push_back(mma_sync(input, k));
      for (int n = 8; n <= 256; n += 8) rows.push_back(wgmma(input, n));
    }
    return rows;
  }();
  return kTable;
}

}  // namespace kw
