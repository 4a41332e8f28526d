// From (problem, config, target) to a plan. The plan depends on the problem's types, layouts and alignments, never on
// its sizes: those are run-time parameters, so a small shape on the emulator runs the very kernel that ships.
#pragma once

#include "problem/gemm.hpp"
#include "recipe/common/limits.hpp"
#include "recipe/gemm/arithmetic.hpp"

namespace kw::recipe {

struct Screening {
  std::optional<ir::Rejection> rejection;
  int64_t shared_bytes = 0;  // 0 if the config breaks a rule of its family.
  int64_t workspace_bytes = 0;
};

/// Whether the config can serve the problem, from the kernel's declarations alone. Takes microseconds.
Screening screen(const GemmProblem& problem, const GemmConfig& config, const Target& target,
                 const WorkspaceLimit& workspace);

/// The config must have passed `screen`.
ir::Plan make_plan(const GemmProblem& problem, const GemmConfig& config, const Target& target);

/// The problem's sizes and the run-time arguments, as plans want them.
ir::Sizes sizes_for(const GemmProblem& problem, const GemmConfig& config, const Target& target);

}  // namespace kw::recipe
