#include "recipe/attention/ragged/backend.hpp"

#include <algorithm>
#include <cmath>

#include "recipe/attention/cost.hpp"
#include "recipe/attention/ragged/launches.hpp"
#include "recipe/attention/ragged/schedule.hpp"
#include "recipe/attention/specialised/backend.hpp"

namespace kw::recipe {
namespace {

bool takes(const AttentionProblem& problem) {
  return !is_plain(problem) || problem.paged() || problem.alibi || problem.head_dim_v > 256;
}

bool suits(const AttentionProblem& problem, const SearchSpace& space) {
  return problem.split_kv <= 1 && space.pins.values().split_k <= 1 &&
         objection_of_specialised(problem, space.target).empty();
}

Config config_of(const AttentionProblem& problem, int groups, int keys, int stages) {
  const bool wide = problem.head_dim_v > 256;
  const Arrangement waves = wide ? Arrangement{4, 2} : Arrangement{4 * groups, 1};
  return {.family = Family::specialised,
          .tile = {16 * waves.m, keys, columns_of_a_tile(problem)},
          .waves = waves,
          .stages = stages,
          .schedule = groups == 3 && problem.head_dim_v <= 64 ? Schedule::pingpong : Schedule::plain};
}

std::vector<Config> search_space(const AttentionProblem& problem, const SearchSpace& space) {
  const Pins& pins = space.pins;
  std::vector<Config> bases;
  for (const int groups : {2, 3, 1}) {
    for (const int keys : {128, 64, 32}) {
      for (const int stages : {2, 3, 4}) {
        const Config base = config_of(problem, groups, keys, stages);
        if (groups == 3 && keys == 128) continue;  // That has too few registers.
        if (pins.has("waves") && pins.values().waves != base.waves) continue;
        if (pins.has("tile") && pins.values().tile.m != base.tile.m) continue;
        if (problem.batch_invariant && problem.ragged && keys != invariant_keys(problem)) continue;
        if (groups < 3) bases.emplace_back(base).ahead = keys / 4;
        bases.push_back(base);
      }
    }
  }
  if (bases.empty()) bases.push_back(config_of(problem, 1, invariant_keys(problem), 2));
  return bases;
}

// Steps of short sequences are not worth kernels of their own, each of which takes seconds to make.
constexpr double kFewestKeys = 1024;

// Summed over all blocks, for sequences of equal lengths. A step is bound by the work of all warpgroups, whose
// arithmetic holds up the tensor cores, or by one's own chain. A tile adds its store and its masked steps.
double clocks_of(const AttentionProblem& even, const Config& config) {
  const int64_t rows = even.group() * even.seq_q;
  const int64_t busy_rows =
      config.schedule == Schedule::pingpong ? config.tile.m : std::min<int64_t>(rows, config.tile.m);
  const double busy_groups = real(ceil_div(busy_rows, 64));
  const double keys = config.tile.n;
  const double multiplying = (std::max(keys, 48.0) * real(round_up(even.head_dim, 16)) + keys * config.tile.k) / 32;
  const double together = busy_groups * (multiplying + keys * (even.softcap ? 4.7 : 1) + 70);
  const double chain =
      multiplying / 2 + keys * (even.softcap ? 23.5 : 11.5) + 300 - 2 * std::min(config.ahead, config.tile.n / 4);
  const double step = std::max(together, chain) + std::min(together, chain) / 6;

  // Under a window, a tile has keys for all its queries, and starts within a step as well as ends in one.
  const double queries = std::min(config.tile.m / real(even.group()), real(even.seq_q - 1));
  const double seen = keys_of_a_tile(even, config);
  const double steps = even.window ? (seen + queries / 2) / keys + 1 : std::max(seen, kFewestKeys) / keys + 0.5;
  const double tile = steps * step + 250 * config.waves.count() + (even.window ? 2 : 1) * 4 * keys * busy_groups;
  return real(even.batch) * real(even.heads_kv) * real(ceil_div(rows, config.tile.m)) * tile;
}

// Memory is quickest with about `kBest` bytes in flight.
double microseconds(const AttentionProblem& problem, const Config& config, int64_t /*shared_bytes*/,
                    const Target& target) {
  constexpr double kOfTheOtherLaunches = 8;
  constexpr double kBest = 65536;
  const AttentionProblem even = problem.evened();
  const double key_bytes = bytes_of_a_key(problem);
  const double in_flight = (config.stages - (problem.v_in_k ? 2 : 1)) * config.tile.n * key_bytes / kBest;
  const double lacking = std::max(1 - in_flight, 0.0);
  const double clocks = expected_cost(problem, [&](const AttentionProblem& part) { return clocks_of(part, config); });
  const double compute = clocks * (1 + lacking / 64) / target.compute_units / kClocksInAMicrosecond;

  // The larger the widened tiles of an e4m3 cache, the less room they leave for its codes.
  const double loss =
      problem.quantised() ? config.tile.n * key_bytes / 1e5 : lacking / 4 + std::max(in_flight - 1, 0.0) / 32;
  const double memory = bytes_of_keys(even) / kBytesInAMicrosecond * (1.06 + loss);
  return kOfTheOtherLaunches + std::pow(std::pow(compute, 4) + std::pow(memory, 4), 0.25);
}

AttentionSample sample(Rng& rng, const Target& target) {
  const AttentionProblem problem = sample_served_problem(rng, target);
  const bool large = problem.head_dim + problem.head_dim_v > (problem.quantised() ? 128 : 256);
  int groups = rng.among({1, 2, large ? 2 : 3});
  int keys = problem.head_dim > 256 ? 32 : rng.among({32, 64, large || groups == 3 ? 64 : 128});
  if (problem.batch_invariant && problem.ragged) keys = invariant_keys(problem);
  if (keys == 128) groups = std::min(groups, 2);
  Config config = config_of(problem, groups, keys, rng.among({2, 2, 3}));
  if (config.waves.m > 4 && rng.one_in(3)) config.schedule = Schedule::pingpong;
  config.ahead = rng.among({0, 2 * rng.between(1, 8)});
  return {problem, config};
}

}  // namespace

constexpr AttentionBackend kRaggedAttention = {
    .family = Family::specialised,
    .runs_on = [](const Target& target) { return target.can.tensor_copy; },
    .takes = takes,
    .suits = suits,
    .keys = {"schedule"},
    .splits_keys = false,
    .check_copy = check_copy_of_warps,
    .recipe = &kRaggedAttentionRecipe,
    .allocate = allocate_schedule,
    .surround =
        [](const AttentionTask& task, ir::Launch product) {
          return std::vector{schedule_launch(task), std::move(product), finishing_launch(task)};
        },
    .search_space = search_space,
    .neighbours = neighbours_in_the_main_loop,
    .microseconds = microseconds,
    .sample = sample,
};

}  // namespace kw::recipe
