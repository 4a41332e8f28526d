#pragma once

#include "problem/moe/problem.hpp"
#include "recipe/common/config.hpp"

namespace kw::recipe {

/// "moe_bf16_xe4m3_wblock128_top8_swiglu_skinny_16x128x256_w1x4_s4_drain", or the config's own name if it has one.
std::string readable_name(const GroupedProblem& problem, const Config& config, NameOf what = NameOf::solution);
std::string readable_name(const MoeProblem& problem, const Config& config, NameOf what = NameOf::solution);

}  // namespace kw::recipe
