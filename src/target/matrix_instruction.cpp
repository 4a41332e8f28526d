#include "target/matrix_instruction.hpp"

#include <fmt/core.h>

namespace kw {
namespace {

// Every NVIDIA fragment is made of cells of eight rows: a lane holds a `run` of neighbours, and four lanes hold a row.
LaneMap cells(int rows, int columns, int run = 2) {
  return {.lane = {{4, 0, run}, {8, 1, 0}},
          .element = {{run, 0, 1}, {rows / 8, 8, 0}, {columns / (4 * run), 0, 4 * run}}};
}

std::string types_of(DataType a, DataType b) {
  return a == DataType::i8 ? "s32.s8.s8" : fmt::format("f32.{}.{}", name_of(a), name_of(b));
}

MatrixInstruction mma_sync(DataType a, DataType b, int k) {
  const std::string types = types_of(a, b);
  return {.name = fmt::format("m16n8k{}", k),
          .spelling = fmt::format("mma.sync.aligned.m16n8k{}.row.col.{}.{}", k, types, types.substr(0, 3)),
          .scope = MatrixScope::warp,
          .a_type = a,
          .b_type = b,
          .m = 16,
          .n = 8,
          .k = k,
          .a = cells(16, k, 4 / bytes_of(a)),
          .b = cells(8, k, 4 / bytes_of(a)),
          .sum = cells(16, 8)};
}

MatrixInstruction wgmma(DataType a, DataType b, int n) {
  const int k = 32 / bytes_of(a);
  return {.name = fmt::format("m64n{}k{}", n, k),
          .spelling = fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}", n, k, types_of(a, b)),
          .scope = MatrixScope::warpgroup,
          .a_type = a,
          .b_type = b,
          .m = 64,
          .n = n,
          .k = k,
          .a = cells(16, k, 4 / bytes_of(a)),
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
    using enum DataType;
    for (const auto& [a, b] : {std::pair(bf16, bf16), std::pair(f16, f16), std::pair(e4m3, e4m3), std::pair(e4m3, e5m2),
                               std::pair(e5m2, e4m3), std::pair(e5m2, e5m2), std::pair(i8, i8)}) {
      rows.push_back(mma_sync(a, b, 32 / bytes_of(a)));
      if (is_16_bit(a)) rows.push_back(mma_sync(a, b, 8));
      for (int n = 8; n <= 256; n += a == i8 && n >= 32 ? 16 : 8) rows.push_back(wgmma(a, b, n));
    }
    return rows;
  }();
  return kTable;
}

}  // namespace kw
