#include "runtime/invariant.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "recipe/attention/plan.hpp"
#include "recipe/gemm/sum_orders.hpp"
#include "runtime/layer.hpp"

namespace kw::runtime {

bool has_one_config(const Problem& problem, const Target& target) {
  if (!problem.batch_invariant() || has_one_order(problem, target)) return false;
  return problem.attention() == nullptr || !recipe::all_configs_sum_alike(*problem.attention(), target);
}

bool has_one_order(const Problem& problem, const Target& target) {
  return problem.batch_invariant() && problem.gemm() != nullptr && recipe::knows_sum_orders(*problem.gemm(), target);
}

std::vector<recipe::Config> configs_of_rows(const Problem& problem, const Target& target, const recipe::Pins& pins,
                                            std::span<const std::shared_ptr<const Table>> tables) {
  const std::string key = lookup_key(in_typical_batches(problem).front());
  const auto is_kin = [&](const Problem& other) {
    const auto [ours, theirs] = std::pair(problem.gemm(), other.gemm());
    if (ours != nullptr && (theirs == nullptr || theirs->n != ours->n || theirs->k != ours->k)) return false;
    return other.batch_invariant() && lookup_key(in_typical_batches(other).front()) == key;
  };
  std::vector<recipe::Config> measured;
  std::vector<recipe::Config> estimated;
  for (const std::shared_ptr<const Table>& table : tables) {
    for (const TableRow& row : *table) {
      if (row.problem && row.target == target.name && is_kin(*row.problem) && pins.admit(row.config))
        (row.measured ? measured : estimated).push_back(row.config);
    }
  }
  return measured.empty() ? estimated : measured;
}

std::vector<recipe::Config> with_its_twin(const recipe::Config& config, const recipe::Pins& pins) {
  recipe::Config twin = config;
  twin.reduce = config.reduce == recipe::Reduce::block ? recipe::Reduce::workspace : recipe::Reduce::block;
  if (config.split_k == 1 || !pins.admit(twin)) return {config};
  return {config, twin};
}

std::vector<recipe::Candidate> assessed_twins(const Problem& problem, const recipe::Config& config,
                                              const recipe::SearchSpace& space) {
  std::vector<recipe::Candidate> twins;
  for (const recipe::Config& twin : with_its_twin(space.pins.applied_to(config), space.pins))
    twins.push_back(recipe::assess(problem, twin, space));
  std::ranges::stable_sort(twins, {}, [](const recipe::Candidate& of) {
    return of.accepted() ? of.estimated_us : std::numeric_limits<double>::infinity();
  });
  return twins;
}

std::vector<recipe::Config> ranked_for_all(const std::vector<Problem>& typical, std::vector<recipe::Config> configs,
                                           recipe::SearchSpace space) {
  constexpr size_t kOfEachSize = 12;
  space.workspace.bytes = std::numeric_limits<int64_t>::max();  // Or the limit would change the bits.
  if (configs.empty()) {
    for (const Problem& problem : typical) {
      std::vector<recipe::Candidate> found = recipe::search(problem, space);
      found.resize(std::min(found.size(), kOfEachSize));
      std::ranges::transform(found, std::back_inserter(configs), &recipe::Candidate::config);
    }
  }
  std::map<std::pair<double, std::string>, recipe::Config> ranking;
  for (const recipe::Config& config : configs) {
    double logarithms = 0;
    const bool serves_all = std::ranges::all_of(typical, [&](const Problem& problem) {
      const recipe::Candidate candidate = assessed_twins(problem, config, space).front();
      logarithms += std::log1p(candidate.estimated_us);
      return candidate.accepted();
    });
    if (serves_all) ranking.try_emplace({logarithms, to_text(config)}, config);
  }
  configs.clear();
  for (const auto& [standing, config] : ranking) configs.push_back(config);
  return configs;
}

}  // namespace kw::runtime
