// Which configs can be written down as a grouped product at all.
#pragma once

#include "ir/plan.hpp"
#include "problem/moe/problem.hpp"
#include "recipe/common/config.hpp"
#include "target/target.hpp"

namespace kw::recipe {

std::optional<ir::Rejection> broken_rule(const GroupedProblem& problem, const Config& config, const Target& target);
std::optional<ir::Rejection> broken_rule(const MoeProblem& problem, const Config& config, const Target& target);

/// The specialised family's one tile.
inline Config upright_config() {
  return {
      .family = Family::specialised, .tile = {128, 256, 128}, .waves = {8, 1}, .stages = 4, .widths = 2, .group_m = 16};
}

}  // namespace kw::recipe
