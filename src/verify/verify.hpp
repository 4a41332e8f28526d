// Checks a plan on the emulator. docs/verifier.md says what a pass proves.
#pragma once

#include "emulator/emulator.hpp"
#include "verify/witness.hpp"

namespace kw::verify {

using emulator::Finding;

/// Looks for races, faults of synchronisation and undefined values in every block of each witness.
std::optional<Finding> check_hazards(const ir::Plan& plan, const std::vector<Witness>& all);

/// Runs each witness on small integers, where f32 sums are exact, and compares every element with the reference. The
/// output, the workspace and all gaps start as NaN, and the gaps must stay so.
std::optional<Finding> check_values(const ir::Plan& plan, const std::vector<Witness>& all);

/// Runs the addresses and barriers of the real problem's corner blocks.
std::optional<Finding> check_corners(const ir::Plan& plan, const Witness& real, const Tiling& tiling);

}  // namespace kw::verify
