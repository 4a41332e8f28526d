#include "recipe/attention/skinny/backend.hpp"

#include <algorithm>
#include <cmath>

#include "recipe/attention/cost.hpp"

namespace kw::recipe {
namespace {

bool runs_on(const Target& target) {
  return target.instruction(MatrixScope::warp, DataType::f16, DataType::f16, "m16n8k16") != nullptr;
}

bool suits(const AttentionProblem& problem, const SearchSpace& space) {
  constexpr int kMostRows = 32;
  return problem.group() * problem.seq_q <= kMostRows && objection_of_skinny(problem, space.target).empty();
}

std::vector<Config> search_space(const AttentionProblem& problem, const SearchSpace& /*space*/) {
  std::vector<Config> bases;
  for (const int warps : {8, 4, 2, 1}) {
    for (const int runs : {1, 2}) {
      if (runs > 1 && problem.head_dim + problem.head_dim_v > 256) continue;
      bases.push_back({.family = Family::skinny,
                       .tile = {8, warps * runs * kKeysInARun, static_cast<int>(problem.head_dim_v)},
                       .waves = {1, warps},
                       .prefetch = problem.kv_lens || problem.paged() ? 0 : 2,
                       .overlap = Overlap::late});
    }
  }
  return bases;
}

// Memory serves each unit in proportion to the bytes that it has asked for. Some units get one block more than the
// others, and work on alone when those are done.
double microseconds(const AttentionProblem& problem, const Config& config, int64_t /*shared_bytes*/,
                    const Target& target) {
  constexpr double kMostInFlight = 72e3;
  constexpr double kOfAUnit = 84e3;       // Bytes in a microsecond.
  constexpr double kOfASerialPart = 0.1;  // Microseconds.
  const int parts = config.parallel_parts();
  const double width = real(round_up(problem.head_dim, 64) + round_up(problem.head_dim_v, 64));
  const double of_a_warp = width * config.tile.n / config.waves.n;
  const double resident =
      std::max(std::floor(2048 / std::min(256.0, of_a_warp / 64 + width / 4 + 72) / config.waves.n), 1.0);
  const double blocks = blocks_of_a_part(problem, config) * parts;
  const double tiles = keys_of_a_tile(problem, config) / config.tile.n;
  const double step_bytes = 2 * width * config.tile.n;
  const double work = (std::ceil(std::ceil(tiles) / parts) + tiles / parts) / 2 * step_bytes;
  const double rate = 3.106e6 * (problem.group() * problem.seq_q > config.tile.m ? 1.6 : 1);  // Partly from L2.
  const auto in_flight = [&](double count) { return std::min(std::min(count, resident) * step_bytes, kMostInFlight); };
  const auto round_trip = [&](double all, double own) {
    return std::pow(std::pow(0.54 + of_a_warp / 12200, 4) + std::pow(all / rate, 4) + std::pow(own / kOfAUnit, 4),
                    0.25);
  };
  const double fewer = std::floor(blocks / target.compute_units);
  const double busier = blocks - fewer * target.compute_units;
  const double light = in_flight(fewer);
  const double heavy = in_flight(fewer + 1);
  const double together = fewer > 0 ? fewer * work / light : 0;
  const double alone = busier > 0 ? std::max((fewer + 1) * work / heavy - together, 0.0) : 0;
  const double streaming = together * round_trip(busier * heavy + (target.compute_units - busier) * light, light) +
                           alone * round_trip(busier * heavy, heavy);
  const double blending = kOfASerialPart * (std::min(real(config.serial_parts()), std::ceil(tiles)) - 1);
  return 2.6 + (0.225 + std::max(blending, 0.0)) * blocks / target.compute_units +
         streaming * (1 + 0.02 / config.waves.n);
}

AttentionSample sample(Rng& rng, const Target& /*target*/) {
  const AttentionProblem problem = sample_attention_problem(rng, ProblemRange::aligned);
  const int warps = rng.among({1, 2, 4, 8});
  return {problem,
          {.family = Family::skinny,
           .tile = {8, 16 * warps * rng.among({1, 1, 2, 3}), static_cast<int>(problem.head_dim_v)},
           .waves = {1, warps},
           .prefetch = rng.between(0, 4)}};
}

}  // namespace

constexpr AttentionBackend kSkinnyAttention = {
    .family = Family::skinny,
    .runs_on = runs_on,
    .suits = suits,
    .keys = {"prefetch"},
    .has_serial_parts = true,
    .check_copy = check_copy_of_warps,
    .recipe = &kSkinnyAttentionRecipe,
    .search_space = search_space,
    .microseconds = microseconds,
    .sample = sample,
};

}  // namespace kw::recipe
