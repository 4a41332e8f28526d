// With batch_invariant a layer has one config for every batch, so that each row is summed in the same order.
#pragma once

#include "recipe/dispatch.hpp"

namespace kw::runtime {

/// Those of `configs` that serve all of `typical`, by their estimates' geometric mean over those. Without any
/// `configs`, the cost model's best for each of `typical` take their place.
std::vector<recipe::Config> ranked_for_all(const std::vector<Problem>& typical, std::vector<recipe::Config> configs,
                                           recipe::SearchSpace space);

}  // namespace kw::runtime
