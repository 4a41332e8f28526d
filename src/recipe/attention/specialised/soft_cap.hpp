#pragma once

#include "recipe/attention/task.hpp"

namespace kw::recipe {

class SoftCap {
 public:
  /// Works out its constants, which would otherwise delay every step.
  SoftCap(ir::Builder& b, const AttentionProblem& problem);

  /// To products of Q and K, which are not yet scaled. It comes before the mask, or hidden keys would show again.
  void apply(const ir::Registers& products) const;

 private:
  /// The cap of a product.
  [[nodiscard]] ir::Value limit() const;

  ir::Builder& b_;
  bool always_general_;  // Or a row's bits would depend on its warp's other rows.
  ir::Registers rate_;   // What turns a product's square into r^2, where r is its share of the limit.
  ir::Registers coefficients_;
};

}  // namespace kw::recipe
