// What the searches of all operations take and give.
#pragma once

#include "recipe/common/config.hpp"
#include "recipe/common/limits.hpp"

namespace kw::recipe {

struct Screening {
  std::optional<ir::Rejection> rejection;
  int64_t shared_bytes = 0;  // 0 if the config breaks a rule of its family.
  int64_t workspace_bytes = 0;
};

struct Candidate {
  Config config;
  Screening screening;
  double estimated_us = 0;

  [[nodiscard]] bool accepted() const { return !screening.rejection; }
};

/// What a search runs within.
struct SearchSpace {
  Target target;
  WorkspaceLimit workspace;
  Pins pins;
  int breadth = 24;  // The most configs to accept from each of Hopper's main GEMM families.
};

/// Adds a config's run-time arguments to a problem's sizes.
ir::Sizes with_run_time_arguments(ir::Sizes sizes, const Config& config, const Target& target);

}  // namespace kw::recipe
