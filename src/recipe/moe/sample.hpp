// Random problems and configs, for sweeps. They are the same on every machine. Most are small; some have weights of
// more than 2^32 bytes.
#pragma once

#include "problem/moe/problem.hpp"
#include "recipe/common/config.hpp"
#include "target/target.hpp"

namespace kw::recipe {

std::pair<GroupedProblem, Config> sample_grouped(uint64_t seed, uint64_t number, const Target& target);
std::pair<MoeProblem, Config> sample_moe(uint64_t seed, uint64_t number, const Target& target);

}  // namespace kw::recipe
