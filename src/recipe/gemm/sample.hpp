// Random problems and configs, for sweeps and property tests.
#pragma once

#include "problem/gemm/problem.hpp"
#include "recipe/common/config.hpp"
#include "recipe/common/rng.hpp"
#include "target/target.hpp"

namespace kw::recipe {

struct GemmSample {
  GemmProblem problem;
  Config config;
};

/// The same on every machine. Most problems are small and ragged, and some are huge. Configs range well past the
/// default search, and some of them do not fit.
GemmSample sample_gemm(uint64_t seed, uint64_t number, const Target& target);

/// For a backend's samples: a problem with f32 inputs, or else with inputs of any other type.
GemmProblem sample_gemm_problem(Rng& rng, bool in_f32 = false, bool narrow_weights = false);

/// For int4, NVFP4 or 8-bit weights that meet a 16-bit A.
std::pair<Scaling, WeightGroup> sample_weight_scales(Rng& rng, DataType a, DataType w);

}  // namespace kw::recipe
