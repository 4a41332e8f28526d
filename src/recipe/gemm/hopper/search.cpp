#include "recipe/gemm/hopper/search.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "recipe/common/real.hpp"
#include "recipe/gemm/hopper/cost.hpp"
#include "recipe/gemm/hopper/search_space.hpp"
#include "recipe/gemm/hopper/serial_parts.hpp"
#include "recipe/gemm/hopper/sum_order.hpp"
#include "recipe/gemm/lane_loads.hpp"

namespace kw::recipe {
namespace {

constexpr int kFewestStagesOfAPair = 3;  // Of blocks that share a compute unit.

// The config with the most stages, up to `most`, that fit shared memory.
Candidate deepest(const std::function<Candidate(const Config&)>& screen, Config config, int most, const Pins& pins) {
  if (pins.has("stages")) return screen(config);
  config.stages = 2;
  Candidate best = screen(config);
  while (best.accepted() && best.config.stages < most) {
    config.stages = (best.config.stages + most + 1) / 2;
    Candidate deeper = screen(config);
    if (deeper.accepted()) {
      best = std::move(deeper);
    } else {
      most = config.stages - 1;
    }
  }
  return best;
}

Candidate deepest(const GemmProblem& problem, const Config& config, int most, const SearchSpace& space) {
  return deepest([&](const Config& tried) { return assess(problem, tried, space); }, config, most, space.pins);
}

// The skinny family stores through shared memory if there is some left: a whole tile where a block has another to go on
// to, and else 64 rows at a time. That is worth more than a fifth stage.
int most_stages(const Config& config, const GemmProblem& problem, const CostModel& model, const Target& target) {
  constexpr int kEnough = 4;
  constexpr int kBarriersAndPadding = 2 << 10;
  const int most = most_useful_stages(config, problem);
  if (config.family != Family::skinny || !is_16_bit(problem.d.type) || config.uses_partials()) return most;
  const bool aligned = model.aligned_output();
  if (aligned && config.persistent == 0) return most;
  const int64_t rows = aligned ? round_up(config.tile.m, 64) : 64;
  const double room = real(target.shared_bytes - kBarriersAndPadding - 2 * rows * round_up(config.tile.n, 64));
  const double stage_bytes = Arithmetic(problem, config.family).stage_bytes(config.tile);
  return std::min(most, std::max(static_cast<int>(room / stage_bytes), kEnough));
}

// What `deepest` will probably find. It only serves the ranking: whether a config fits is read off its plan.
int likely_stages(const Config& config, const GemmProblem& problem, const CostModel& model, const Target& target) {
  const int64_t stage_bytes = std::llround(Arithmetic(problem, config.family).stage_bytes(config.tile));
  const int64_t room = target.shared_bytes - int64_t{2048} * config.waves.count();
  return static_cast<int>(std::clamp<int64_t>(room / stage_bytes, 2, most_stages(config, problem, model, target)));
}

double tiles_of(const Config& config, const GemmProblem& problem) {
  return static_cast<double>(ceil_div(problem.m, config.tile.m) * ceil_div(problem.n, config.tile.n)) *
         static_cast<double>(problem.batch);
}

// These schedules hide a tile's epilogue behind the block's next tile, so they need there to be one.
bool has_nothing_to_hide(const Config& config, const GemmProblem& problem, const Target& target) {
  return (config.schedule == Schedule::defer || config.schedule == Schedule::pingpong) &&
         tiles_of(config, problem) <= target.compute_units;
}

// The compiler would only find that out after a second or two.
bool spills(const Config& config) {
  constexpr int kMostSums = 208;
  if (config.family != Family::specialised) return false;
  const int threads = config.schedule == Schedule::pingpong ? 128 : 32 * config.waves.count();
  const int sums = config.tile.m * config.tile.n / threads;
  return sums + registers_of_parts(config, sums) > kMostSums;
}

// Decoded weights and loader warps have no other persistent kernel. Small tiles do better with two blocks on a compute
// unit.
bool should_persist(const Config& config, const GemmProblem& problem, const Target& target) {
  const bool tall =
      config.family == Family::skinny && Arithmetic(problem, config.family).decodes_w && config.tile.m > 64;
  return (tall || has_loaders(config)) && config.k_groups == 1 && config.cluster_parts() == 1 &&
         tiles_of(config, problem) > target.compute_units;
}

enum class Tiles : uint8_t { usual, smallest };

// What a plan does to W in every call. Outside the skinny family, blocks of 16 are padded to twice that.
enum class Weights : uint8_t { in_place, copied, padded };
constexpr std::array kTreatments = {Weights::in_place, Weights::copied, Weights::padded};

// Whether the config treats W so, if need be with loader warps.
bool treat(Weights weights, Config& config, const GemmProblem& problem, const Pins& pins) {
  if (!copies_w(problem, config)) return weights == Weights::in_place;
  if (weights != Weights::in_place)
    return (weights == Weights::padded) == (Arithmetic(problem, config.family).stretch > 1);
  if (config.family != Family::skinny || pins.has("copy") || pins.whole()) return false;
  config.copy = tile::CopyMethod::registers;
  return true;
}

// The family's bases, each once, with the model's way of cutting K.
std::vector<Config> cut_like(const Config& model, const std::vector<Config>& bases, const GemmProblem& problem,
                             const Pins& pins) {
  const bool cuts_freely = SumOrder(problem, model).exact();
  std::vector<Config> alike;
  for (Config base : bases) {
    if (base.family == Family::staged) base.mma = model.mma;
    if (!cuts_freely) {
      base.split_k = model.split_k;
      base.k_groups = model.k_groups;
      if (!pins.has("reduce")) base.reduce = Reduce::cluster;
    }
    const bool has_teams = base.family == Family::skinny || base.k_groups == 1;
    const auto offer = [&] {
      if (has_teams && pins.admit(base) && std::ranges::count(alike, base) == 0) alike.push_back(base);
    };
    offer();
    if (cuts_freely || base.split_k == 1) continue;
    base.reduce = Reduce::workspace;
    offer();
    base.reduce = Reduce::block;
    if (base.k_groups == 1 && base.family != Family::staged) offer();
  }
  return alike;
}

// Where K is cut depends on the depth of a step. This keeps the config's own if it can, and else takes a near one.
bool deepen_like(const Config& model, Config& config, const GemmProblem& problem, const Pins& pins) {
  const SumOrder order(problem, model);
  const int own = config.tile.k;
  if (SumOrder(problem, config) == order) return true;
  if (pins.has("tile")) return false;
  const int least = least_depth(Arithmetic(problem, config.family), config.k_groups);
  for (const int depth : {own / 2, own / 4, model.tile.k}) {
    config.tile.k = depth;
    if ((depth >= least || depth == model.tile.k) && SumOrder(problem, config) == order) return true;
  }
  return false;
}

// With a config to be `like`, it proposes only those that sum in its order.
Pool pool_of(Family family, const GemmProblem& problem, const SearchSpace& space, Tiles tiles, Weights weights,
             const std::optional<Config>& like) {
  const CostModel model(problem, space.target);
  const auto screen_deepest = [&problem, &space, model](const Config& config) {
    return deepest(problem, config,
                   model.leaves_room(config) ? config.stages : most_stages(config, problem, model, space.target),
                   space);
  };
  Pool pool{.screen = screen_deepest,
            .places = static_cast<size_t>(family == Family::staged ? 4 : space.breadth),
            .places_of_a_group = static_cast<size_t>(space.breadth / 12),
            .rejections_of_a_reason = 8,
            .final_reasons = {"target", "empty"}};
  const bool decodes = Arithmetic(problem, family).decodes_w;
  const bool whole = space.pins.whole();
  int number = 0;
  std::vector<Config> bases = search_space_of(family, problem, space.target, space.pins);
  if (like) bases = cut_like(*like, bases, problem, space.pins);
  for (const Config& base : bases) {
    const std::string group = std::to_string(number++);
    for (Config& config :
         tiles == Tiles::smallest ? smallest_tiles_of(base, problem) : widths_of(base, problem, space.pins)) {
      if (!treat(weights, config, problem, space.pins)) continue;
      if (!space.pins.has("schedule") && has_nothing_to_hide(config, problem, space.target)) continue;
      if (!space.pins.has("tile") && spills(config)) continue;
      if (like && !deepen_like(*like, config, problem, space.pins)) continue;
      if (!space.pins.has("persistent") && !whole && should_persist(config, problem, space.target))
        config.persistent = 1;
      if (!space.pins.has("stages")) config.stages = likely_stages(config, problem, model, space.target);
      pool.proposals.push_back({config, model.microseconds(config), group});
      if (config.persistent != 0 && decodes && !space.pins.has("cluster")) {  // A is most of what such a block loads.
        Config paired = config;
        paired.cluster.n = 2;
        pool.proposals.push_back({paired, model.microseconds(paired), group});
      }
      // Decoding is the one thing that a second block on the compute unit was seen to speed up.
      if (!decodes || has_loaders(config) || space.pins.has("stages") || model.leaves_room(config)) continue;
      while (config.stages > kFewestStagesOfAPair && !model.leaves_room(config)) --config.stages;
      if (model.leaves_room(config)) pool.proposals.push_back({config, model.microseconds(config), group});
    }
  }
  return pool;
}

// Loader warps are slower than the copy engine, and bring W again for each row of tiles. While one tile can hold all of
// M they save a pass over W.
bool copy_may_pay(const GemmProblem& problem) {
  constexpr int kTallestTile = 256;
  const bool shared = problem.tensors().at("w").batch_stride == 0;
  return real(problem.m) * real(shared ? problem.batch : 1) > kTallestTile;
}

void add_pools(std::vector<Pool>& pools, const GemmProblem& problem, const SearchSpace& space, Tiles tiles,
               Weights weights, const std::optional<Config>& like) {
  for (const Family family : {Family::specialised, Family::skinny, Family::staged}) {
    const bool serves = family == Family::skinny || !Arithmetic(problem, family).only_skinny();
    const bool may_copy = problem.w.shuffle == Shuffle::aiter || copies_w(problem, {.family = family});
    if (weights != Weights::in_place && !may_copy) continue;
    if (space.pins.has("family") ? space.pins.values().family == family : serves)
      pools.push_back(pool_of(family, problem, space, tiles, weights, like));
  }
}

// One that only lacks workspace came closest.
Listing::Distance distance_of(const Candidate& of) {
  return {rejected_for(of, "workspace") ? of.screening.workspace_bytes : std::numeric_limits<int64_t>::max()};
}

SearchPlan plan_of(const GemmProblem& problem, const SearchSpace& space, const std::optional<Config>& like) {
  SearchPlan plan{.listing = {.distance = distance_of, .most = kNoLimit, .hides_malformed = true}};
  std::vector<Weights> withheld;
  for (const Weights weights : kTreatments) {
    const bool pays = weights == Weights::in_place || (weights == Weights::copied && copy_may_pay(problem));
    if (pays || pins_allow_a_copy(space.pins)) {
      add_pools(plan.pools, problem, space, Tiles::usual, weights, like);
    } else {
      withheld.push_back(weights);
    }
  }
  plan.last_resort = [&problem, &space, like, withheld] {
    std::vector<Pool> pools;
    for (const Weights weights : withheld) add_pools(pools, problem, space, Tiles::usual, weights, like);
    if (space.pins.has("tile")) return pools;
    for (const Weights weights : kTreatments) add_pools(pools, problem, space, Tiles::smallest, weights, like);
    return pools;
  };
  return plan;
}

}  // namespace

SearchPlan hopper_search_space(const GemmProblem& problem, const SearchSpace& space) {
  return plan_of(problem, space, std::nullopt);
}

SearchPlan hopper_search_in_order(const GemmProblem& problem, const Config& model, const SearchSpace& space) {
  return plan_of(problem, space, model);
}

Pool specialised_pool(const GemmProblem& problem, const SearchSpace& space,
                      const std::function<Candidate(const Config&)>& screen) {
  Pool pool = pool_of(Family::specialised, problem, space, Tiles::usual, Weights::in_place, std::nullopt);
  pool.screen = [&problem, &space, screen](const Config& config) {
    return deepest(screen, config, most_useful_stages(config, problem), space.pins);
  };
  return pool;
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
    add_deepest(changed, most_stages(changed, problem, model, space.target));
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
    // Stream-K lets the widest tiles fill the card, which move the fewest bytes.
    for (const int width : {config.tile.n, 256 * 128 / std::max(config.tile.m, 128)}) {
      Config changed = config;
      changed.stream_k = 1;
      changed.tile.n = width;
      if (changed.schedule == Schedule::pingpong) changed.schedule = Schedule::defer;
      if (model.microseconds(changed) < 1.05 * model.microseconds(config))
        add_deepest(changed, most_useful_stages(changed, problem));
    }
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
