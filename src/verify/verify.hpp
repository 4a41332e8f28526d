// Checks a GEMM plan on the emulator. docs/architecture.md says what a pass proves.
#pragma once

#include "emulator/emulator.hpp"
#include "verify/witness.hpp"

namespace kw::verify {

using emulator::Finding;

/// Runs one problem in full on small integers, where f32 sums are exact, and compares every element with the
/// reference. The output, the workspace and all gaps start as NaN, and the gaps must stay so.
std::optional<Finding> check_values(const ir::Plan& plan, const GemmProblem& problem, const ir::Sizes& sizes);

/// `check_values` on every witness.
std::optional<Finding> check_witnesses(const ir::Plan& plan, const std::vector<Witness>& all);

/// Runs the addresses and barriers of the real problem's corner blocks.
std::optional<Finding> check_corners(const ir::Plan& plan, const GemmProblem& real, ir::Sizes sizes,
                                     const Tiling& tiling);

}  // namespace kw::verify
