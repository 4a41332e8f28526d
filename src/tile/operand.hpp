#pragma once

#include "ir/builder.hpp"

namespace kw::tile {

/// A 16-bit input of a matrix product: `outer` x `depth` elements, where the product sums over the depth.
struct MatrixOperand {
  ir::Tensor tensor;
  bool transposed = false;  // Stored as [depth][outer].
  bool batched = false;     // Otherwise every matrix of the batch uses the same data.
  int row_alignment = 0;    // Bytes, up to 16, that the start of every stored row is aligned to.
  int whole_bytes = 0;      // The same, and the length of a row is a multiple of it too.

  [[nodiscard]] const ir::Expr& outer() const { return transposed ? tensor.columns : tensor.rows; }
};

/// The first element of a tile of such an operand.
struct TileCorner {
  ir::Value plane;
  ir::Value outer;
  ir::Value depth;
};

}  // namespace kw::tile
