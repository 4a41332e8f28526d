// From the tensors of a grouped problem to the task of its product.
#pragma once

#include "problem/moe/grouped.hpp"
#include "recipe/moe/task.hpp"

namespace kw::recipe {

/// A caller's tensor, whose strides are run-time sizes. The plan notes how it assumes them to be aligned.
ir::Tensor callers_tensor(ir::Plan& plan, const std::string& name, const Matrix& matrix, const ir::Expr& outer,
                          const ir::Expr& inner, const ir::Expr& matrices = 1);

/// A caller's tensor with no gaps.
ir::Tensor packed_tensor(const std::string& name, DataType type, const ir::Expr& columns, const ir::Expr& rows = 1);

struct ProductOperands {
  std::string weights;  // The name of W, and with "_scale" that of its scales.
  std::string bias;
  ir::Expr n;
  ir::Expr k;
  ir::Tensor a;
  std::optional<tile::ScaleOperand> a_scales;
  ir::Tensor d;
  int whole_bytes = kFullAlignment;  // Of D, as in `Destination`.
};

/// It leaves the grouping and the sources to the caller.
GroupedTask grouped_task(ir::Plan& plan, const GroupedProblem& problem, const ProductOperands& operands,
                         const Config& config, const Target& target);

}  // namespace kw::recipe
