#include "tune/check/experts_routes.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

namespace kw::tune {
namespace {

// The standard's distributions differ between libraries.
class Rng {
 public:
  explicit Rng(uint32_t seed) : engine_(seed) {}
  int32_t below(int64_t count) { return static_cast<int32_t>(engine_() % count); }

 private:
  std::mt19937_64 engine_;
};

// Its distance from the last of `count`. Every fifth is never drawn.
int32_t skewed_expert(Rng& rng, int64_t count, int64_t route) {
  if (route == 0) return 0;
  const int32_t drawn = rng.below(route % 2 == 0 ? ceil_div(count, 10) : count);
  return drawn % 5 == 2 ? drawn - 1 : drawn;
}

Words ends_of(Words sizes) {
  std::partial_sum(sizes.begin(), sizes.end(), sizes.begin());
  return sizes;
}

// About a tenth of a second on an H100, and 64 MiB for each of the reference's buffers.
int64_t most_sampled(double flops_of_a_row, int64_t elements_of_a_row) {
  constexpr double kMostFlops = 0x1p35;
  constexpr int64_t kMostElements = 1 << 22;
  constexpr int64_t kLeast = 32;
  const auto affordable = static_cast<int64_t>(kMostFlops / std::max(flops_of_a_row, 1.0));
  return std::max(kLeast, std::min(affordable, kMostElements / std::max<int64_t>(elements_of_a_row, 1)));
}

// One from each of `most` equal runs, so that no period of a tile can match them, and the two ends.
std::set<int32_t> spread_over(int64_t count, int64_t most) {
  std::set<int32_t> chosen;
  Rng rng(1);
  const int64_t runs = std::min(count, most);
  for (int64_t run = 0; run < runs; ++run) {
    const int64_t first = run * count / runs;
    chosen.insert(static_cast<int32_t>(first + rng.below((run + 1) * count / runs - first)));
  }
  if (count > 0) chosen.insert({0, static_cast<int32_t>(count - 1)});
  return chosen;
}

}  // namespace

Words uniform_routes(const MoeProblem& problem, uint32_t seed) {
  const int64_t count = problem.global_experts > 0 ? problem.global_experts : problem.experts;
  Rng rng(seed);
  Words ids(problem.routes());
  for (auto own = ids.begin(); own != ids.end(); own += problem.top_k) {
    for (int64_t slot = 0; slot < problem.top_k; ++slot) {
      own[slot] = rng.below(count);
      while (slot < count && std::find(own, own + slot, own[slot]) != own + slot) own[slot] = rng.below(count);
    }
  }
  return ids;
}

Words uniform_routes(const GroupedProblem& problem, uint32_t seed) {
  Rng rng(seed);
  Words sizes(problem.groups);
  for (int64_t row = 0; row < problem.gemm.m && problem.groups > 0; ++row) ++sizes[rng.below(problem.groups)];
  return ends_of(sizes);
}

Words hard_routes(const MoeProblem& problem) {
  const Words map = expert_map(problem);
  Words id_of(problem.experts);
  std::iota(id_of.begin(), id_of.end(), 0);
  int32_t elsewhere = -1;
  for (int32_t id = 0; id < std::ssize(map); ++id) (map[id] == -1 ? elsewhere : id_of[map[id]]) = id;
  const int64_t reachable = map.empty() ? problem.experts : std::min(problem.experts, problem.global_experts);

  Rng rng(0);
  Words ids(problem.routes());
  for (int64_t route = 0; route < problem.routes(); ++route) {
    if (route % 11 == 5 || route / problem.top_k % 29 == 6) {
      ids[route] = route % 2 == 0 ? elsewhere : -1;
    } else if (route % 7 == 3 && route % problem.top_k > 0) {
      ids[route] = ids[route - 1];
    } else {
      ids[route] = id_of[problem.experts - 1 - skewed_expert(rng, reachable, route)];
    }
  }
  return ids;
}

Words hard_routes(const GroupedProblem& problem) {
  Rng rng(0);
  Words sizes(problem.groups);
  const int64_t used = problem.gemm.m - (problem.gemm.m + 6) / 8;
  for (int64_t row = 0; row < used && problem.groups > 0; ++row)
    ++sizes[problem.groups - 1 - skewed_expert(rng, problem.groups, row)];
  return ends_of(sizes);
}

Words expert_map(const MoeProblem& problem) {
  Rng rng(0);
  Words map(problem.global_experts);
  for (int64_t id = 0; id < std::ssize(map); ++id) {
    map[id] = static_cast<int32_t>(std::max<int64_t>(problem.experts - 1 - id, -1));
    std::swap(map[id], map[rng.below(id + 1)]);
  }
  return map;
}

Sample sample_of(const MoeProblem& problem, const Words& ids) {
  const Words map = expert_map(problem);
  const int64_t most = most_sampled(problem.flops() / static_cast<double>(std::max<int64_t>(problem.tokens, 1)),
                                    std::max(problem.hidden, problem.top_k * problem.inner));
  Sample sample{.used_rows = problem.tokens};
  for (const int32_t token : spread_over(problem.tokens, most)) {
    sample.rows.push_back(token);
    for (const int32_t id : std::span(ids).subspan(token * problem.top_k, problem.top_k))
      sample.experts.push_back(id == -1 || map.empty() ? id : map[id]);
  }
  return sample;
}

Sample sample_of(const GroupedProblem& problem, const Words& offsets) {
  const GemmProblem& gemm = problem.gemm;
  const int64_t most = most_sampled(2.0 * static_cast<double>(gemm.n) * static_cast<double>(gemm.k), gemm.k);
  Sample sample{.used_rows = offsets.empty() ? gemm.m : offsets.back()};
  std::set<int32_t> rows = spread_over(sample.used_rows, most);
  for (const int32_t group : spread_over(std::ssize(offsets), most / 4)) {  // Most can go wrong where groups meet.
    if (offsets[group] > 0 && offsets[group] < sample.used_rows) rows.insert({offsets[group] - 1, offsets[group]});
  }
  for (const int32_t row : rows) {
    sample.rows.push_back(row);
    sample.experts.push_back(static_cast<int32_t>(std::ranges::upper_bound(offsets, row) - offsets.begin()));
  }
  return sample;
}

}  // namespace kw::tune
