// Which configs are worth trying for a problem, in the cost model's order.
#pragma once

#include <vector>

#include "recipe/gemm/plan.hpp"

namespace kw::recipe {

/// Screens and prices one config.
Candidate assess(const GemmProblem& problem, const Config& config, const SearchSpace& space);

/// The accepted candidates, best estimate first, and then the rejected ones that were met on the way. Never empty.
/// Configs that break a rule of their family are listed only if there is nothing else.
std::vector<Candidate> search(const GemmProblem& problem, const SearchSpace& space);

/// Accepted configs that differ from `config` in one choice, which the cost model does not see or sees only roughly.
std::vector<Candidate> neighbours(const GemmProblem& problem, const Config& config, const SearchSpace& space);

}  // namespace kw::recipe
