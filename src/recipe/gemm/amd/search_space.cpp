#include "recipe/gemm/amd/search_space.hpp"

#include <algorithm>
#include <set>

#include "recipe/common/real.hpp"
#include "recipe/gemm/amd/skinny_search.hpp"
#include "recipe/gemm/amd/wave_input.hpp"
#include "recipe/gemm/lane_loads.hpp"

namespace kw::recipe {
namespace {

using tile::CopyMethod;

constexpr size_t kMostAccepted = 16;
constexpr size_t kMostOfATile = 4;

double bytes_per_element(DataType type) { return real(bytes_of(type)) / elements_in_unit(type); }

struct Outline {
  int m;
  int n;
  Arrangement waves;
};

constexpr std::array<Outline, 14> kOutlines = {{{256, 256, {4, 4}},
                                                {256, 256, {2, 4}},
                                                {256, 256, {2, 2}},
                                                {256, 128, {4, 2}},
                                                {256, 128, {2, 2}},
                                                {128, 128, {2, 2}},
                                                {128, 128, {2, 4}},
                                                {128, 64, {2, 2}},
                                                {64, 128, {2, 2}},
                                                {64, 64, {2, 2}},
                                                {32, 128, {1, 4}},
                                                {16, 128, {1, 4}},
                                                {16, 64, {1, 4}},
                                                {16, 16, {1, 1}}}};

CopyMethod best_copy(const Target& target) {
  if (target.can.tile_mover) return CopyMethod::tdm;
  // Straight into shared memory four bytes at a time takes four times the instructions.
  return target.can.direct_bytes == 16 ? CopyMethod::direct : CopyMethod::buffer;
}

// The config with the pins, and with whatever else goes best with them.
Config complete(const GemmProblem& problem, Config config, const SearchSpace& space) {
  const Pins& pins = space.pins;
  config.schedule = Schedule::interleaved;
  config.group_m = 8;
  config = pins.applied_to(config);
  const Arithmetic arithmetic = arithmetic_of(problem, config);
  if (const MatrixInstruction* instruction = wave_instruction(space.target, arithmetic, config.mma))
    config.mma = instruction->name;
  if (config.copy == CopyMethod::tdm) {
    const double row_bytes = config.tile.k * std::max(bytes_per_element(arithmetic.a), bytes_per_element(arithmetic.w));
    config.pad = 16;
    config.tdm_share = config.waves.count() > 1 ? 1 : 0;
    config.tdm_iterate = std::has_single_bit<unsigned>(config.tile.k) && row_bytes <= 1024 ? 0 : 1;
  }
  if (config.split_k > 1) config.reduce = Reduce::workspace;
  return pins.applied_to(config);
}

std::set<int> splits_of(const GemmProblem& problem, const TileShape& tile, const Target& target) {
  const double tiles = real(ceil_div(problem.m, tile.m)) * real(ceil_div(problem.n, tile.n)) * real(problem.batch);
  const double most = std::clamp(real(problem.k) / tile.k / 4, 1.0, 64.0);
  std::set<int> splits = {1};
  for (const int on_a_unit : {1, 2})
    splits.insert(static_cast<int>(std::clamp(on_a_unit * target.compute_units / std::max(tiles, 1.0), 1.0, most)));
  return splits;
}

std::vector<Config> configs_of(const GemmProblem& problem, const SearchSpace& space, CopyMethod copy) {
  const Pins& pins = space.pins;
  const Arithmetic arithmetic = arithmetic_of(problem, {.copy = CopyMethod::buffer});
  const double narrowest = std::min(bytes_per_element(arithmetic.a), bytes_per_element(arithmetic.w));
  std::vector<Outline> outlines(kOutlines.begin(), kOutlines.end());
  if (arithmetic.decodes_w)  // Each wave along M would decode W again.
    outlines.insert(outlines.end(), {{256, 128, {1, 4}}, {128, 256, {1, 4}}, {128, 128, {1, 4}}, {64, 128, {1, 4}}});
  if (pins.has("tile"))
    outlines.insert(outlines.end(), {{0, 0, {4, 1}}, {0, 0, {4, 4}}, {0, 0, {2, 1}}, {0, 0, {1, 2}}});
  const bool in_two = (pins.has("copy") ? pins.values().copy : copy) == CopyMethod::buffer;
  std::vector<Config> configs;
  for (const auto& [m, n, waves] : outlines) {
    // Rows shorter than half a line of banks conflict.
    for (int row_bytes = 2 * space.target.banks; row_bytes <= 256; row_bytes *= 2) {
      const int depth = std::max(static_cast<int>(row_bytes / narrowest), arithmetic.period > 0 ? 128 : 0);
      const TileShape tile = pins.has("tile") ? pins.values().tile : TileShape{m, n, depth};
      for (const int parts : splits_of(problem, tile, space.target)) {
        for (int stages = 2; stages <= (in_two ? 2 : 4); ++stages) {
          for (const int prefetch : {1, 0}) {
            const Config config = complete(problem,
                                           {.tile = tile,
                                            .waves = waves,
                                            .stages = stages,
                                            .split_k = parts,
                                            .copy = copy,
                                            .local_prefetch = prefetch},
                                           space);
            const bool stay_in_flight =
                in_two || stages > 2 || refills_by_halves(space.target, arithmetic, config, problem.w.transposed);
            if ((stay_in_flight || pins.has("tile")) && std::ranges::find(configs, config) == configs.end())
              configs.push_back(config);
          }
        }
      }
    }
  }
  return configs;
}

// Only copy=buffer takes a W whose rows are not aligned vectors as it lies.
std::vector<Config> staged_configs_of(const GemmProblem& problem, const SearchSpace& space, bool may_copy) {
  if (pins_skinny(space.pins)) return {};
  const CopyMethod best = best_copy(space.target);
  std::vector<Config> configs = configs_of(problem, space, best);
  if (best != CopyMethod::buffer && !space.pins.has("copy") && copies_w(problem, {.copy = best}))
    std::ranges::move(configs_of(problem, space, CopyMethod::buffer), std::back_inserter(configs));
  if (!may_copy) std::erase_if(configs, [&](const Config& config) { return copies_w(problem, config); });
  return configs;
}

// A config that could be built came closest.
Listing::Distance distance_of(const Candidate& of) {
  return {of.screening.shared_bytes == 0 ? 1 : 0, of.screening.workspace_bytes, of.screening.shared_bytes};
}

}  // namespace

SearchPlan wave_search_space(const GemmProblem& problem, const SearchSpace& space) {
  const auto staged = [&problem, &space](bool may_copy) {
    return pool_by_tiles(problem, space, staged_configs_of(problem, space, may_copy), kMostAccepted, kMostOfATile);
  };
  return {.pools = {staged(pins_allow_a_copy(space.pins)),
                    pool_by_tiles(problem, space, skinny_configs_of(problem, space), kMostAccepted / 2, kMostOfATile)},
          .last_resort = [staged] { return std::vector{staged(true)}; },
          .listing = {distance_of}};
}

std::vector<Config> wave_neighbours(const GemmProblem& problem, const Config& config, const SearchSpace& space) {
  if (config.family == Family::skinny) return skinny_neighbours_of(config);
  std::vector<Config> near(7, config);
  near[0].schedule = config.schedule == Schedule::plain ? Schedule::interleaved : Schedule::plain;
  near[1].local_prefetch ^= 1;
  ++near[2].stages;
  --near[3].stages;
  near[4].group_m = std::max(config.group_m / 2, 1);
  near[5].group_m = std::clamp(config.group_m * 2, 1, 65536);
  near[6].tdm_split ^= 1;
  near.emplace_back(config).schedule = Schedule::pingpong;
  near.back().local_prefetch = 0;
  if (const MatrixInstruction* own = wave_instruction(space.target, arithmetic_of(problem, config), config.mma))
    near.emplace_back(config).mma =
        own->m == 16 ? fmt::format("m32n32k{}", own->k / 2) : fmt::format("m16n16k{}", own->k * 2);
  return near;
}

}  // namespace kw::recipe
