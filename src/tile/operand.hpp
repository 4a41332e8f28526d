#pragma once

#include "ir/builder.hpp"

namespace kw::tile {

/// An 8-bit or 16-bit input of a matrix product: `outer` x `depth` elements, where the product sums over the depth.
struct MatrixOperand {
  ir::Tensor tensor;
  bool transposed = false;  // Stored as [depth][outer].
  bool batched = false;     // Otherwise every matrix of the batch uses the same data.
  int row_alignment = 0;    // Bytes, up to 16, that the start of every stored row is aligned to.
  int whole_bytes = 0;      // The same, and the length of a row is a multiple of it too.
  bool has_heads = false;
  bool shuffled = false;  // In aiter's layout. For the copy engine, the tensor is then as `in_bands` gives it.

  [[nodiscard]] const ir::Expr& outer() const { return transposed ? tensor.columns : tensor.rows; }

  /// Of a unit of storage. `row` and `column` are as stored, and a shuffled tensor is in bands.
  [[nodiscard]] ir::Value offset_of(ir::Builder& b, ir::Value plane, ir::Value row, ir::Value column) const {
    const ir::Value leading = b.parameter(tensor.name + "_leading", tensor.leading, ir::Type::i64);
    const ir::Value stride = b.parameter(tensor.name + "_stride", tensor.batch_stride, ir::Type::i64);
    const ir::Value matrix = batched ? widen(plane) * stride : widen(b.integer(0));
    if (!shuffled) return matrix + (widen(row) * leading + widen(column));
    const int run = 16 / bytes_of(tensor.type);
    return matrix + widen(row / 16) * leading + widen(column / run) * (16 * run) + widen(row % 16 * run + column % run);
  }
};

/// aiter's layout has *bands* of 16 rows, which are runs of *pieces*: 16 bytes of each row. This takes the bands for
/// rows, and their pieces for heads. `depth` must be whole pieces.
inline ir::Tensor in_bands(ir::Tensor shuffled, const ir::Expr& depth) {
  const int run = 16 / bytes_of(shuffled.type);
  shuffled.rows = floor_divide(shuffled.rows, 16);
  shuffled.leading = shuffled.leading * 16;
  shuffled.heads = floor_divide(depth, run);
  shuffled.columns = shuffled.head_stride = 16 * run;
  return shuffled;
}

/// The scales of such an operand, one word each: a row for every `block_rows` of its outer extent, and a column for
/// each block of depth. Its strides are run-time arguments.
struct ScaleOperand {
  ir::Tensor tensor;
  bool transposed = false;
  int block_rows = 1;  // 0 if one scale serves all.
  bool shuffled = false;

  [[nodiscard]] ir::Value rows(ir::Builder& b) const {
    return b.parameter(tensor.name + "_rows", transposed ? tensor.columns : tensor.rows);
  }
  [[nodiscard]] ir::Value columns(ir::Builder& b) const {
    return b.parameter(tensor.name + "_columns", transposed ? tensor.rows : tensor.columns);
  }
  [[nodiscard]] ir::Value row_step(ir::Builder& b) const {
    return b.parameter(tensor.name + "_row_step", transposed ? 1 : tensor.leading, ir::Type::i64);
  }
  [[nodiscard]] ir::Value step_of_rows(ir::Builder& b, int count) const {
    return b.parameter(fmt::format("{}_step_of_{}_rows", tensor.name, count),
                       transposed ? count : tensor.leading * count, ir::Type::i64);
  }
  [[nodiscard]] ir::Value column_step(ir::Builder& b) const {
    return b.parameter(tensor.name + "_column_step", transposed ? tensor.leading : 1, ir::Type::i64);
  }
  [[nodiscard]] ir::Value start_of(ir::Builder& b, ir::Value plane) const {
    return widen(plane) * b.parameter(tensor.name + "_stride", tensor.batch_stride, ir::Type::i64);
  }
};

/// The first element of a tile of such an operand.
struct TileCorner {
  ir::Value plane;
  ir::Value outer;
  ir::Value depth;
  ir::Value head;          // Only if the operand has heads.
  ir::Value second_outer;  // Only if the tile has halves: where the second comes from.

  /// Where a row of the tile comes from, if the first `run` of them lie together.
  [[nodiscard]] ir::Value outer_at(int row, int run) const {
    return row < run ? outer + row : second_outer + (row - run);
  }
};

}  // namespace kw::tile
