// With batch_invariant each row is summed in the same order in every batch. Where a backend does not know its configs'
// orders, the layer therefore has one config, and at most a twin that adds the same parts in another place.
#pragma once

#include "recipe/dispatch.hpp"
#include "runtime/table.hpp"

namespace kw::runtime {

/// Whether the problem is batch-invariant, and of such a backend.
bool has_one_config(const Problem& problem, const Target& target);

/// Whether it is batch-invariant, and must choose one of its backend's orders. If neither holds, any config will do.
bool has_one_order(const Problem& problem, const Target& target);

/// Those of the batch-invariant layer's rows at any batch that the pins admit: the measured ones, if there are any.
std::vector<recipe::Config> configs_of_rows(const Problem& problem, const Target& target, const recipe::Pins& pins,
                                            std::span<const std::shared_ptr<const Table>> tables);

/// The config, and any other that the pins admit and that differs only in where its parts are added.
std::vector<recipe::Config> with_its_twin(const recipe::Config& config, const recipe::Pins& pins);

/// Those as candidates for the problem: the accepted first, and the fastest first of those.
std::vector<recipe::Candidate> assessed_twins(const Problem& problem, const recipe::Config& config,
                                              const recipe::SearchSpace& space);

/// Those of `configs` that serve all of `typical`, by their estimates' geometric mean over those. Without any
/// `configs`, the cost model's best for each of `typical` take their place.
std::vector<recipe::Config> ranked_for_all(const std::vector<Problem>& typical, std::vector<recipe::Config> configs,
                                           recipe::SearchSpace space);

}  // namespace kw::runtime
