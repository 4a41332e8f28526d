#include "recipe/moe/search.hpp"

#include <algorithm>
#include <bit>

#include "recipe/common/search.hpp"
#include "recipe/moe/scheduler.hpp"

namespace kw::recipe {
namespace {

// The product that decides what a config may be.
const GroupedProblem& first_product(const GroupedProblem& problem) { return problem; }
GroupedProblem first_product(const MoeProblem& problem) { return problem.product("gate_up"); }

bool is_plain_mxfp4(const Storage& w) { return w.type == DataType::mxfp4 && w.shuffle == Shuffle::none; }
bool has_plain_mxfp4(const GroupedProblem& problem) { return is_plain_mxfp4(problem.gemm.w); }
bool has_plain_mxfp4(const MoeProblem& problem) {
  return is_plain_mxfp4(problem.gate_up.w) || is_plain_mxfp4(problem.down.w);
}

template <typename Operation>
std::optional<ir::Rejection> broken_rule(const Operation& problem, const Config& config, const Target& target) {
  const GemmProblem gemm = first_product(problem).gemm;
  if (!target.can.tensor_copy) {
    return ir::Rejection{"target", 1, 0,
                         fmt::format("{} has no kernels for groups, gated activations or experts. Use sm_90a, or an "
                                     "ordinary GEMM for each matrix.",
                                     target.name)};
  }
  if (std::string objection = target.objection_to(gemm.w.type); !objection.empty())
    return ir::Rejection{"target", 1, 0, std::move(objection)};
  ShapeRules rules;
  rules.require(std::is_same_v<Operation, MoeProblem> || config.chunk == 0,
                "only a layer of experts has chunks. Leave chunk out.");
  check_grouped(config, {gemm, Family::skinny}, gemm.activation, has_plain_mxfp4(problem), rules);
  return rules.first_broken();
}

template <typename Operation>
double estimate(const Operation& problem, const Config& config, int64_t shared_bytes, const Target& target) {
  return estimated_microseconds(problem, config, resident_blocks(config, shared_bytes, target), target);
}

template <typename Operation>
Candidate assessed(const Operation& problem, const Config& config, const SearchSpace& space) {
  if (const auto rejection = broken_rule(problem, config, space.target)) return {config, {rejection}};
  const Screening screening = screen_outline(make_plan(problem, config, space.target, Detail::outline),
                                             sizes_for(problem, config, space.target), space.target, space.workspace);
  return {config, screening, estimate(problem, config, screening.shared_bytes, space.target)};
}

Config within_workspace(const GroupedProblem& /*problem*/, const Config& config, const SearchSpace& /*space*/) {
  return config;
}

// With the largest chunk that fits.
Config within_workspace(const MoeProblem& problem, Config config, const SearchSpace& space) {
  if (space.pins.has("chunk") || broken_rule(problem, config, space.target)) return config;
  const ir::Expr needed = make_plan(problem, config, space.target, Detail::outline).workspace_bytes;
  ir::Sizes sizes = sizes_for(problem, config, space.target);
  const auto fits = [&](int64_t tokens) {
    sizes[ir::kChunk] = tokens;
    return needed.evaluate(sizes) <= space.workspace.bytes;
  };
  config.chunk = 0;
  if (fits(problem.tokens)) return config;
  for (int bit = static_cast<int>(std::bit_floor(static_cast<uint64_t>(problem.tokens))); bit > 0; bit /= 2)
    config.chunk += fits(config.chunk + bit) ? bit : 0;
  config.chunk = std::max(config.chunk, 1);
  return config;
}

// Near enough to choose the stages by. The plan has the last word.
int64_t shared_bytes_of(const Config& config, const GemmProblem& gemm) {
  const Arithmetic arithmetic(gemm, Family::skinny);
  const double scales = arithmetic.scaling == BlockScaling::none ? 0 : (4.0 * config.tile.m + 16) * config.tile.k / 128;
  const int slab_rows = std::min(config.tile.m, config.tile.n > 16 * config.waves.n ? 16 : 32);
  const auto small_things = static_cast<int64_t>(config.stages * (scales + 24));
  return round_up<int64_t>(small_things, 1024) +
         static_cast<int64_t>(config.stages * arithmetic.stage_bytes(config.tile)) +
         int64_t{4} * slab_rows * config.tile.n;
}

// Tiles, each with as many stages as let one, two or three blocks share a compute unit.
std::vector<Config> search_space(const GemmProblem& gemm, const SearchSpace& space) {
  constexpr int kMostStages = 12;
  const Arithmetic arithmetic(gemm, Family::skinny);
  const int panel = 128 / bytes_of(arithmetic.a);
  std::vector<Config> configs;
  for (const auto& [rows, widths] :
       {std::pair(8, 1), {16, 1}, {32, 2}, {64, 4}, {96, 3}, {128, 4}, {160, 5}, {192, 4}}) {
    for (const auto& [columns, waves] : {std::pair(64, 4), {128, 4}, {128, 8}, {256, 8}}) {
      for (const int depth : {panel, 2 * panel, 4 * panel}) {
        for (const int resident : {1, 2, 3}) {
          const bool drains = arithmetic.decodes_w || arithmetic.period > 0 || rows <= 32;
          Config config = space.pins.applied_to(
              {.family = Family::skinny,
               .tile = {rows, columns, depth},
               .waves = {1, waves},
               .stages = kMostStages,
               .schedule = drains ? Schedule::drain : Schedule::plain,
               .widths = widths,
               .group_m = 16,
               .prefetch = std::max(65536 / (columns * depth * traits_of(gemm.w.type).bits / 8), 1)});
          if (config.tile.m % (16 * config.widths) != 0 && !space.pins.has("widths")) config.widths = 1;
          const int64_t room = (space.target.shared_bytes + 1024) / resident - 1024;
          while (!space.pins.has("stages") && config.stages > 2 && shared_bytes_of(config, gemm) > room)
            --config.stages;
          if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
        }
      }
    }
  }
  return configs;
}

template <typename Operation>
std::vector<Candidate> searched(const Operation& problem, const SearchSpace& space) {
  const GemmProblem gemm = first_product(problem).gemm;
  Pool pool{
      .screen =
          [&](const Config& config) { return assessed(problem, within_workspace(problem, config, space), space); },
      .places = static_cast<size_t>(space.breadth),
      .places_of_a_group = 3,
      .rejections_of_a_reason = 2,
      .final_reasons = {"target"}};
  std::optional<int> chunk;
  for (Config& config : search_space(gemm, space)) {
    const bool sound = !broken_rule(problem, config, space.target);
    if (sound && !chunk) chunk = within_workspace(problem, config, space).chunk;
    config.chunk = chunk.value_or(config.chunk);
    pool.proposals.push_back({config,
                              sound ? estimate(problem, config, shared_bytes_of(config, gemm), space.target) : 1e30,
                              fmt::format("{}x{}", config.tile.m, config.tile.n)});
  }
  const auto distance = [](const Candidate& candidate) {
    return Listing::Distance{rejected_for(candidate, "workspace") ? 0 : 1, candidate.screening.workspace_bytes,
                             candidate.screening.shared_bytes};
  };
  return run_search({.pools = {pool}, .listing = {.distance = distance, .hides_malformed = true}});
}

template <typename Operation>
std::vector<Candidate> near(const Operation& problem, const Config& config, const SearchSpace& space) {
  std::vector<Config> configs(5, config);
  --configs[0].stages;
  ++configs[1].stages;
  configs[2].schedule = config.schedule == Schedule::plain ? Schedule::drain : Schedule::plain;
  configs[3].overlap = config.overlap == Overlap::early ? Overlap::late : Overlap::early;
  configs[4].widths = std::max(config.tile.m / 16, 1);
  return accepted_neighbours(config, configs, space.pins,
                             [&](const Config& changed) { return assessed(problem, changed, space); });
}

template <typename Operation>
std::function<double(const Candidate&)> estimates(const Operation& problem, const Target& target) {
  return [&](const Candidate& candidate) {
    return estimate(problem, candidate.config, candidate.screening.shared_bytes, target);
  };
}

}  // namespace

Candidate assess(const GroupedProblem& problem, const Config& config, const SearchSpace& space) {
  return assessed(problem, config, space);
}
Candidate assess(const MoeProblem& problem, const Config& config, const SearchSpace& space) {
  return assessed(problem, config, space);
}

std::vector<Candidate> search(const GroupedProblem& problem, const SearchSpace& space) {
  return searched(problem, space);
}
std::vector<Candidate> search(const MoeProblem& problem, const SearchSpace& space) { return searched(problem, space); }

std::vector<Candidate> neighbours(const GroupedProblem& problem, const Config& config, const SearchSpace& space) {
  return near(problem, config, space);
}
std::vector<Candidate> neighbours(const MoeProblem& problem, const Config& config, const SearchSpace& space) {
  return near(problem, config, space);
}

std::function<double(const Candidate&)> estimator(const GroupedProblem& problem, const Target& target) {
  return estimates(problem, target);
}
std::function<double(const Candidate&)> estimator(const MoeProblem& problem, const Target& target) {
  return estimates(problem, target);
}

}  // namespace kw::recipe
