#pragma once

#include "problem/gemm/problem.hpp"
#include "recipe/common/candidate.hpp"

namespace kw::recipe {

/// The configs worth estimating for a grouped product, with the pins applied. Some may break a rule.
std::vector<Config> grouped_search_space(const GemmProblem& gemm, const SearchSpace& space);

}  // namespace kw::recipe
