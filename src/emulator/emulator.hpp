// Runs a plan on the CPU. It shares no layout code or lane table with the recipes: it decodes real descriptor bits
// and swizzles real addresses, so that one mistake made twice cannot cancel out.
#pragma once

#include <optional>
#include <string>

#include "ir/plan.hpp"

namespace kw::emulator {

/// A fault of a kernel, and so a bug in its recipe.
struct Finding {
  std::string kind;  // out_of_bounds, misaligned, overflow, deadlock, barrier, early_exit, tensor_map, registers...
  std::string message;
};

/// Runs every block with real numerics on host memory. Undefined registers and shared memory hold NaN.
std::optional<Finding> run(const ir::BoundPlan& plan, const ir::Arguments& arguments);

/// Runs only each launch's corner clusters, and only their integers, addresses and barriers. No tensor needs to
/// exist, so this works at any size.
std::optional<Finding> run_corners(const ir::BoundPlan& plan);

}  // namespace kw::emulator
