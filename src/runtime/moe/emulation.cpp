#include "runtime/operations.hpp"

namespace kw::runtime {

int depth_of_a_step(const GroupedProblem& /*problem*/, const recipe::Config& config) { return config.tile.k; }
int depth_of_a_step(const MoeProblem& /*problem*/, const recipe::Config& config) { return config.tile.k; }

EmulatedWork work_to_emulate(const GroupedProblem& problem) { return {problem.flops() <= 0x1p33, "2^33 flops"}; }
EmulatedWork work_to_emulate(const MoeProblem& problem) { return {problem.flops() <= 0x1p33, "2^33 flops"}; }

}  // namespace kw::runtime
