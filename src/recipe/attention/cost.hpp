// How long an attention kernel is likely to take. It only ranks configs.
#pragma once

#include "problem/attention.hpp"
#include "recipe/common/config.hpp"
#include "target/target.hpp"

namespace kw::recipe {

double estimated_microseconds(const AttentionProblem& problem, const Config& config, int64_t shared_bytes,
                              const Target& target);

/// The time that memory or the tensor cores need at their data-sheet rates, whichever is longer.
double floor_microseconds(const AttentionProblem& problem);

/// Those that some query of a sequence sees.
int64_t keys_read(const AttentionProblem& problem);

/// That a launch has for each part of a split.
double blocks_of_a_part(const AttentionProblem& problem, const Config& config);

}  // namespace kw::recipe
