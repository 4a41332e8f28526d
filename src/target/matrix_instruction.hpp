// Matrix instructions as table rows: shape, types, lane maps and spelling.
#pragma once

#include <string>
#include <vector>

#include "base/data_type.hpp"

namespace kw {

/// One mixed-radix digit of a lane or element number, and how far one step of it moves in the matrix.
struct Digit {
  int extent;
  int row_step;
  int column_step;
};

/// Where each element of each lane of a warp lies in a matrix. Digits are listed least significant first.
struct LaneMap {
  std::vector<Digit> lane;
  std::vector<Digit> element;

  [[nodiscard]] int elements() const;
};

enum class MatrixScope : uint8_t {
  warp,       // Operands in registers; the result is ready when the instruction retires.
  warpgroup,  // Four warps; operands in shared memory, named by descriptors; asynchronous.
};

/// sum[m, n] += a[m, k] * b[n, k], in f32, or in i32 for integers. The columns of both `a` and `b` run along k.
struct MatrixInstruction {
  std::string name;      // As configs spell it: "m16n8k16".
  std::string spelling;  // For NVIDIA, PTX. For AMD, a call with the fields {a}, {b}, {sum}, {a_scale} and {b_scale}.
  MatrixScope scope = MatrixScope::warp;
  DataType a_type = DataType::bf16;
  DataType b_type = DataType::bf16;
  int m = 0;
  int n = 0;
  int k = 0;
  LaneMap a;  // For a warpgroup instruction, if it takes `a` from registers: as for `sum`.
  LaneMap b;
  LaneMap sum;          // For a warpgroup instruction: of one warp's quarter of the rows.
  int scale_block = 0;  // If not 0, so many elements along k share an e8m0, and a lane gives scales for both operands.

  [[nodiscard]] bool integer() const { return a_type == DataType::i8; }

  /// The registers that hold a fragment of an operand.
  [[nodiscard]] int words(const LaneMap& operand) const {
    const DataType type = &operand == &b ? b_type : a_type;
    return operand.elements() * bytes_of(type) / elements_in_unit(type) / 4;
  }

  /// The words that hold a lane's scales for one operand.
  [[nodiscard]] int scale_words() const { return scale_block == 0 ? 0 : 32 / scale_block; }
};

/// Hopper's instructions, the preferred one of each scope and type first.
const std::vector<MatrixInstruction>& hopper_matrix_instructions();

/// Those of gfx942, gfx950, gfx1201 and gfx1250, in the same order.
const std::vector<MatrixInstruction>& cdna3_matrix_instructions();
const std::vector<MatrixInstruction>& cdna4_matrix_instructions();
const std::vector<MatrixInstruction>& rdna4_matrix_instructions();
const std::vector<MatrixInstruction>& cdna5_matrix_instructions();

}  // namespace kw
