#include "runtime/invariant.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

namespace kw::runtime {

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
      const recipe::Candidate candidate = recipe::assess(problem, config, space);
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
