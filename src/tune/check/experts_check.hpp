// The data and the reference of a grouped GEMM, or of a layer of experts, on the GPU.
#pragma once

#include "problem/moe/problem.hpp"
#include "tune/check/reference_check.hpp"

namespace kw::tune {

std::unique_ptr<const ReferenceCheck> reference_check_for(const GroupedProblem& problem, const Target& target,
                                                          const TensorSets& sets, const CheckKernels& kernels);
std::unique_ptr<const ReferenceCheck> reference_check_for(const MoeProblem& problem, const Target& target,
                                                          const TensorSets& sets, const CheckKernels& kernels);

}  // namespace kw::tune
