#include "tune/check/experts_check.hpp"

namespace kw::tune {

std::unique_ptr<const ReferenceCheck> reference_check_for(const GroupedProblem& /*problem*/, const Target& /*target*/,
                                                          const TensorSets& /*sets*/, const CheckKernels& /*kernels*/) {
  fail(ErrorKind::unsupported, "a grouped GEMM cannot be checked on the GPU, and so cannot be tuned.");
}

std::unique_ptr<const ReferenceCheck> reference_check_for(const MoeProblem& /*problem*/, const Target& /*target*/,
                                                          const TensorSets& /*sets*/, const CheckKernels& /*kernels*/) {
  fail(ErrorKind::unsupported, "a layer of experts cannot be checked on the GPU, and so cannot be tuned.");
}

}  // namespace kw::tune
