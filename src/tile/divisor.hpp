#pragma once

#include "ir/builder.hpp"

namespace kw::tile {

/// Division by a run-time size through a multiplier that the host works out. The chip has no divide instruction,
/// and the twenty that stand in for it would delay a block's first load. Exact for every non-negative i32.
class Divisor {
 public:
  /// A `value` of 0, which only an empty problem has, is taken as 1.
  Divisor(ir::Builder& b, const std::string& name, const ir::Expr& value);

  /// `if_true` or `if_false`, chosen at run time.
  Divisor(ir::Value condition, const Divisor& if_true, const Divisor& if_false);

  struct Parts {
    ir::Value quotient;
    ir::Value remainder;
  };
  [[nodiscard]] Parts divide(ir::Value dividend) const;
  [[nodiscard]] ir::Value value() const { return value_; }

 private:
  ir::Value value_;
  ir::Value multiplier_;
  ir::Value shift_;
};

}  // namespace kw::tile
