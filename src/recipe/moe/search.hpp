// Which configs are worth trying for a grouped GEMM, or for a layer of experts, whose two products share one. The
// functions are as for a GEMM.
#pragma once

#include <functional>

#include "recipe/common/candidate.hpp"
#include "recipe/moe/cost.hpp"
#include "recipe/moe/plan.hpp"

namespace kw::recipe {

Candidate assess(const GroupedProblem& problem, const Config& config, const SearchSpace& space);
Candidate assess(const MoeProblem& problem, const Config& config, const SearchSpace& space);

std::vector<Candidate> search(const GroupedProblem& problem, const SearchSpace& space);
std::vector<Candidate> search(const MoeProblem& problem, const SearchSpace& space);

std::vector<Candidate> neighbours(const GroupedProblem& problem, const Config& config, const SearchSpace& space);
std::vector<Candidate> neighbours(const MoeProblem& problem, const Config& config, const SearchSpace& space);

std::function<double(const Candidate&)> estimator(const GroupedProblem& problem, const Target& target);
std::function<double(const Candidate&)> estimator(const MoeProblem& problem, const Target& target);

}  // namespace kw::recipe
