// Grouped products and layers of experts in plain loops and double precision. They share nothing with the recipes.
//
// A layer rounds and quantises its activations, and a value near a tie may go either way. So each result is a range,
// which holds all that a right kernel can give. Most are as narrow as the last rounding.
#pragma once

#include <span>

#include "problem/moe/problem.hpp"

namespace kw {

struct Range {
  double least = 0;
  double most = 0;

  [[nodiscard]] bool holds(double value) const { return value >= least && value <= most; }
};

/// One group's weights, scaled, as [k][n], and its row of the bias, which may be empty.
struct GroupValues {
  std::vector<double> weights;
  std::vector<double> bias;
};

/// A row of D, rounded to `type`, from a row of A's values. `of_terms` is how far a sum may be off, as a share of the
/// sum of its terms' magnitudes.
std::vector<Range> reference_row(const GroupedProblem& problem, const GroupValues& group, std::span<const Range> a,
                                 double of_terms, DataType type);

struct Route {
  const GroupValues* gate_up;
  const GroupValues* down;
  double weight;
};

/// A token's row of the output, from those of its routes that have an expert. If the layer quantises x, its codes must
/// hold it exactly, and be so simple that wgmma's short sums of fp8 lose nothing in the first product.
std::vector<Range> reference_token(const MoeProblem& problem, std::span<const double> x, std::span<const Route> routes);

}  // namespace kw
