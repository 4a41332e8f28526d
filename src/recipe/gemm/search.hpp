// Which configs are worth trying for a problem, in the cost model's order.
#pragma once

#include <vector>

#include "recipe/gemm/plan.hpp"

namespace kw::recipe {

struct Candidate {
  GemmConfig config;
  Screening screening;
  double estimated_us = 0;

  [[nodiscard]] bool accepted() const { return !screening.rejection; }
};

/// What a search runs within.
struct SearchSpace {
  Target target;
  WorkspaceLimit workspace;
  Pins pins;
};

/// Screens and prices one config.
Candidate assess(const GemmProblem& problem, const GemmConfig& config, const SearchSpace& space);

/// The accepted candidates, best estimate first, and then the rejected ones that were met on the way. Never empty.
/// Configs that break a rule of their family are listed only if there is nothing else.
std::vector<Candidate> search(const GemmProblem& problem, const SearchSpace& space);

/// Accepted configs that differ from `config` in one choice, which the cost model does not see or sees only roughly.
std::vector<Candidate> neighbours(const GemmProblem& problem, const GemmConfig& config, const SearchSpace& space);

}  // namespace kw::recipe
