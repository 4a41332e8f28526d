// The operation in plain loops and double precision. It shares nothing with the recipes.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "problem/gemm/problem.hpp"

namespace kw {

/// One matrix of "a" or "w", times its scales, as [k][outer], so that a product's innermost loop runs over adjacent
/// values.
std::vector<double> scaled_values(const GemmProblem& problem, const std::string& name, const HostTensors& data,
                                  int64_t plane);

/// What the activation is applied to, as a packed [batch, m, n] array. MXFP4 weights must not be packed.
std::vector<double> reference_sums(const GemmProblem& problem, const HostTensors& data);

}  // namespace kw
