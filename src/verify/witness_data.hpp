// The values that a witness runs on. They are so simple that every sum is exact in f32, in any order.
#pragma once

#include "problem/gemm_reference.hpp"
#include "verify/witness.hpp"

namespace kw::verify {

/// Fills the output and every gap. As a float of 8 bits or more, or as an e8m0, it is NaN.
constexpr auto kPoison = std::byte{0xff};

struct WitnessData {
  GemmProblem problem;  // What `tensors` hold: the witness's, but with its MXFP4 weights not packed.
  HostTensors tensors;
  std::vector<std::byte> packed;  // Those weights, if the witness has them packed.
};

/// A block's scale differs from those of its neighbours in every direction, so a wrong address changes the result.
WitnessData make_data(const Witness& witness);

}  // namespace kw::verify
