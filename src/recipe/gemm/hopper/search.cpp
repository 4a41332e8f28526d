#include "recipe/gemm/hopper/search.hpp"

#include <algorithm>
#include <cmath>

#include "recipe/gemm/hopper/cost.hpp"
#include "recipe/gemm/hopper/search_space.hpp"

namespace kw::recipe {
namespace {

// The config with the most stages, up to `most`, that fit shared memory.
Candidate deepest(const GemmProblem& problem, Config config, int most, const SearchSpace& space) {
  if (space.pins.has("stages")) return assess(problem, config, space);
  config.stages = 2;
  Candidate best = assess(problem, config, space);
  while (best.accepted() && best.config.stages < most) {
    config.stages = (best.config.stages + most + 1) / 2;
    Candidate deeper = assess(problem, config, space);
    if (deeper.accepted()) {
      best = std::move(deeper);
    } else {
      most = config.stages - 1;
    }
  }
  return best;
}

// What `deepest` will probably find. It only serves the ranking: whether a config fits is read off its plan.
int likely_stages(const Config& config, const GemmProblem& problem, const Target& target) {
  const int64_t stage_bytes = std::llround(Arithmetic(problem, config.family).stage_bytes(config.tile));
  const int64_t room = target.shared_bytes - int64_t{2048} * config.waves.count();
  return static_cast<int>(std::clamp<int64_t>(room / stage_bytes, 2, most_useful_stages(config, problem)));
}

// These schedules hide a tile's epilogue behind the block's next tile, so they need there to be one.
bool has_nothing_to_hide(const Config& config, const GemmProblem& problem, const Target& target) {
  const double tiles = static_cast<double>(ceil_div(problem.m, config.tile.m) * ceil_div(problem.n, config.tile.n)) *
                       static_cast<double>(problem.batch);
  return (config.schedule == Schedule::defer || config.schedule == Schedule::pingpong) && tiles <= target.compute_units;
}

enum class Tiles : uint8_t { usual, smallest };

Pool pool_of(Family family, const GemmProblem& problem, const SearchSpace& space, Tiles tiles) {
  const auto screen_deepest = [&problem, &space](const Config& config) {
    return deepest(problem, config, most_useful_stages(config, problem), space);
  };
  Pool pool{.screen = screen_deepest,
            .places = static_cast<size_t>(family == Family::staged ? 4 : space.breadth),
            .places_of_a_group = static_cast<size_t>(space.breadth / 12),
            .rejections_of_a_reason = 8,
            .final_reasons = {"target", "empty"}};
  const CostModel model(problem, space.target);
  int number = 0;
  for (const Config& base : search_space_of(family, problem, space.target, space.pins)) {
    const std::string group = std::to_string(number++);
    for (Config& config :
         tiles == Tiles::smallest ? smallest_tiles_of(base, problem) : widths_of(base, problem, space.pins)) {
      if (!space.pins.has("schedule") && has_nothing_to_hide(config, problem, space.target)) continue;
      if (!space.pins.has("stages")) config.stages = likely_stages(config, problem, space.target);
      pool.proposals.push_back({config, model.microseconds(config), group});
    }
  }
  return pool;
}

std::vector<Pool> pools_of(const GemmProblem& problem, const SearchSpace& space, Tiles tiles) {
  std::vector<Pool> pools;
  for (const Family family : {Family::specialised, Family::skinny, Family::staged}) {
    const bool serves = family == Family::skinny || !Arithmetic(problem, family).only_skinny();
    if (space.pins.has("family") ? space.pins.values().family == family : serves)
      pools.push_back(pool_of(family, problem, space, tiles));
  }
  return pools;
}

// One that only lacks workspace came closest.
Listing::Distance distance_of(const Candidate& of) {
  return {rejected_for(of, "workspace") ? of.screening.workspace_bytes : std::numeric_limits<int64_t>::max()};
}

}  // namespace

SearchPlan hopper_search_space(const GemmProblem& problem, const SearchSpace& space) {
  SearchPlan plan{.pools = pools_of(problem, space, Tiles::usual),
                  .listing = {.distance = distance_of, .most = kNoLimit, .hides_malformed = true}};
  if (!space.pins.has("tile"))
    plan.last_resort = [&problem, &space] { return pools_of(problem, space, Tiles::smallest); };
  return plan;
}

std::vector<Config> hopper_neighbours(const GemmProblem& problem, const Config& config, const SearchSpace& space) {
  std::vector<Config> near;
  const auto vary = [&]<typename Field>(Field Config::* field, std::initializer_list<Field> values) {
    for (const Field& value : values) near.emplace_back(config).*field = value;
  };
  const auto add_deepest = [&](const Config& changed, int most_stages) {
    near.push_back(deepest(problem, changed, most_stages, space).config);
  };

  vary(&Config::overlap, {Overlap::early, Overlap::late});
  if (config.overlap != Overlap::off) vary(&Config::prefetch, {0, 1, 2, 4});
  if (config.group_m != kAllRows && problem.m > int64_t{4} * config.tile.m * config.cluster.m) {
    vary(&Config::group_m, {std::max(1, config.group_m / 2), config.group_m * 2});
  }
  if (config.family == Family::staged) {
    vary(&Config::stages, {config.stages - 1});
    return near;
  }

  // The model may be a few per cent out, which is as much as neighbouring widths differ.
  const CostModel model(problem, space.target);
  for (const int more : {-4, -2, -1, 1, 2, 4}) {
    Config changed = config;
    changed.tile.n += more * width_step(problem, config.family);
    if (changed.tile.n <= 0) continue;
    if (config.family == Family::skinny) changed.waves.n = 4 * ceil_div(changed.tile.n, 64);
    if (model.microseconds(changed) > 1.1 * model.microseconds(config)) continue;
    add_deepest(changed, most_useful_stages(changed, problem));
  }
  const auto vary_depth = [&] {
    for (const int depth : {config.tile.k / 2, config.tile.k * 2}) {
      Config changed = config;
      changed.tile.k = depth;
      if (depth <= 1024 / bytes_of(problem.w.type)) add_deepest(changed, config.stages * config.tile.k / depth);
    }
  };
  if (config.family == Family::specialised) {
    if (Arithmetic(problem, config.family).period > 0 && config.tile.n <= 128) vary_depth();
    vary(&Config::cluster, {Arrangement{1, 1}, Arrangement{2, 1}, Arrangement{1, 2}});
    if (config.cluster.m == 4) vary(&Config::cluster, {Arrangement{4, 2}});
    if (config.stages >= 8) vary(&Config::stages, {config.stages * 3 / 4});
    return near;
  }

  vary(&Config::schedule, {Schedule::plain, Schedule::drain});
  if (problem.m > config.tile.m) vary(&Config::cluster, {Arrangement{1, 1}, Arrangement{2, 1}});
  // That may put two blocks on each compute unit, of which the model knows little.
  vary(&Config::split_k, {config.split_k * 2});
  for (const int most : {config.stages * 2 / 3, config.stages * 3 / 2, config.stages * 3}) {
    const int64_t steps = ceil_div(ceil_div(problem.k, config.tile.k), config.split_k);
    add_deepest(config, static_cast<int>(std::min<int64_t>(most, steps)));
  }
  vary_depth();
  return near;
}

}  // namespace kw::recipe
