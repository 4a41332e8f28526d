// The values that a GEMM witness runs on. They are so simple that every sum is exact in f32, in any order.
#pragma once

#include "problem/gemm_reference.hpp"
#include "verify/witness.hpp"

namespace kw::verify {

struct WitnessData {
  GemmProblem problem;  // What `tensors` hold: the witness's, but with its MXFP4 weights not packed.
  HostTensors tensors;
  std::vector<std::byte> packed;  // Those weights, if the witness has them packed.
};

/// A block's scale differs from those of its neighbours in every direction, so a wrong address changes the result.
WitnessData make_data(const GemmProblem& witness, int cancelling_depth);

}  // namespace kw::verify
