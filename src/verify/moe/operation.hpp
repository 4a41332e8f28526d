// How grouped GEMMs and layers of experts are verified. verify/operations.hpp says what each function is for.
#pragma once

#include "verify/footprint.hpp"
#include "verify/verify.hpp"

namespace kw::verify {

std::vector<Witness> witnesses_of(const GroupedProblem& real, const ir::Plan& plan, const Tiling& tiling);
std::vector<Witness> witnesses_of(const MoeProblem& real, const ir::Plan& plan, const Tiling& tiling);

/// The offsets, or the routes and the map of experts; and as for a GEMM, headers and block scales. Unless the witness
/// brings its own, a large problem's rows all go to the last group, which lies furthest from the start of W.
emulator::Controls controls_of(const Witness& witness, const GroupedProblem& problem);
emulator::Controls controls_of(const Witness& witness, const MoeProblem& problem);

std::optional<Finding> run_values(const ir::Plan& plan, const Witness& witness, GroupedProblem problem,
                                  emulator::Order order);
std::optional<Finding> run_values(const ir::Plan& plan, const Witness& witness, const MoeProblem& problem,
                                  emulator::Order order);

int64_t tiles_of(const GroupedProblem& problem, const Tiling& tiling);
int64_t tiles_of(const MoeProblem& problem, const Tiling& tiling);
Work work_of(const GroupedProblem& problem, const Tiling& tiling);
Work work_of(const MoeProblem& problem, const Tiling& tiling);

/// Whether a witness's matrix of packed MXFP4 takes the decode that serves every scale code.
inline bool has_wide_scales(int64_t matrix) { return matrix % 7 == 2; }

}  // namespace kw::verify
