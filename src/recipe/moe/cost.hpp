// Estimates for grouped products. The host does not know the groups' sizes, so it takes the routes to be random,
// and as likely uniform as skewed.
#pragma once

#include "problem/moe/problem.hpp"
#include "recipe/common/config.hpp"
#include "target/target.hpp"

namespace kw::recipe {

double estimated_microseconds(const GroupedProblem& problem, const Config& config, const Target& target);
double estimated_microseconds(const MoeProblem& problem, const Config& config, const Target& target);

/// The weights that such routes touch at the memory's peak, or the arithmetic at the tensor cores'.
double floor_microseconds(const GroupedProblem& problem);
double floor_microseconds(const MoeProblem& problem);

}  // namespace kw::recipe
