// Whether a plan fits a target, decided before anything is compiled. What it needs is read off the plan itself.
#pragma once

#include "ir/plan.hpp"
#include "target/target.hpp"

namespace kw::recipe {

struct WorkspaceLimit {
  int64_t bytes = 0;
  std::string source;
  std::string raised_by = "KERNWRIGHT_MAX_WORKSPACE_BYTES";
};

/// Needs only the kernel's declarations.
std::optional<ir::Rejection> check_limits(const ir::Kernel& kernel, const Target& target);

std::optional<ir::Rejection> check_limits(const ir::Plan& plan, const ir::Sizes& sizes, const Target& target,
                                          const WorkspaceLimit& workspace);

}  // namespace kw::recipe
