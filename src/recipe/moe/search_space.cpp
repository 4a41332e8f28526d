#include "recipe/moe/search_space.hpp"

#include <algorithm>

#include "recipe/gemm/arithmetic.hpp"
#include "recipe/moe/amd/configs.hpp"
#include "recipe/moe/rules.hpp"

namespace kw::recipe {
namespace {

constexpr int kMostStages = 8;
constexpr int kPrefetchedBytes = 65536;  // By each block: about what memory brings it between two launches.

// The compiler would only find that out after several seconds.
bool spills(const GemmProblem& gemm, const Arithmetic& arithmetic, const Config& config, int panels) {
  const bool promotes = arithmetic.period > 0;
  if (config.tile.m > 128 && (promotes || (arithmetic.decodes_w && panels > 1))) return true;

  // 128 sums in a thread leave little room for partial sums or scales, and least with eight waves.
  if (config.tile.m * config.tile.n / (32 * config.waves.n) < 128) return false;
  if (config.waves.n == 4) return arithmetic.scaling != BlockScaling::none && panels > 1;
  if (promotes) return panels > 1 || gemm.a_scaling == Scaling::row;
  return arithmetic.code == DataType::int4 && config.tile.k < arithmetic.decoded_depth();
}

// Each width is a main loop to compile, and those that decode or promote are long.
std::vector<Config> skinny_tiles(const GemmProblem& gemm) {
  const Arithmetic arithmetic(gemm, Family::skinny);
  const bool short_loop = !arithmetic.decodes_w && arithmetic.period == 0;
  const int panel = 128 / bytes_of(arithmetic.a);
  const int least = arithmetic.decodes_w ? arithmetic.decoded_depth() : panel;
  std::vector<Config> configs;
  for (const int rows : {8, 16, 32, 64, 96, 128, 160}) {
    for (const auto& [columns, waves] : {std::pair(64, 4), {128, 4}, {128, 8}, {256, 8}}) {
      for (const int panels : {1, 2, 3, 4, 5}) {
        if (panels % 2 == 1 && panels > 1 && !gemm.tiled()) continue;
        if (panels * panel % least != 0 && panels > 1) continue;
        const Config config{.family = Family::skinny,
                            .tile = {rows, columns, panels * panel},
                            .waves = {1, waves},
                            .stages = kMostStages,
                            .schedule = Schedule::drain,
                            .widths = std::max(rows / (short_loop || rows <= 64 ? 16 : 32), 1),
                            .group_m = 16};
        if (!spills(gemm, arithmetic, config, panels)) configs.push_back(config);
      }
    }
  }
  return configs;
}

// Near enough to choose the stages by. The plan has the last word.
int64_t rough_shared_bytes(const GemmProblem& gemm, const Config& config) {
  constexpr int kBarriersOfAStage = 56;
  const Arithmetic arithmetic(gemm, Family::skinny);
  const int scales = arithmetic.scaling == BlockScaling::none ? 0 : (4 * config.tile.m + 16) * config.tile.k / 128;
  const int slab_rows = config.tile.n > 16 * config.waves.n ? 16 : 32;
  const int slabs =
      config.family == Family::specialised ? 32768 : 4 * std::min(config.tile.m, slab_rows) * config.tile.n;
  const bool gates_apart = gates_by_halves(gemm.activation) && config.tile.n == 16 * config.waves.n;
  return (gates_apart ? 512 * config.tile.m : 0) +
         round_up(int64_t{config.stages} * (scales + kBarriersOfAStage), 1024) + slabs +
         static_cast<int64_t>(config.stages * arithmetic.stage_bytes(config.tile));
}

}  // namespace

// The stages fill a compute unit. If two blocks fitted, a dependent launch would put two on some units and none on
// others.
std::vector<Config> grouped_search_space(const GemmProblem& gemm, const SearchSpace& space) {
  if (space.target.can.buffer_loads) return wave_grouped_configs(gemm, space);
  const Pins& pins = space.pins;
  std::vector<Config> bases = skinny_tiles(gemm);
  if (gemm.a_scaling == Scaling::block128) bases.push_back(upright_config());
  std::vector<Config> configs;
  for (Config base : bases) {
    base.prefetch = std::max(8 * kPrefetchedBytes / (base.tile.n * base.tile.k * traits_of(gemm.w.type).bits), 1);
    Config config = pins.applied_to(base);
    if (config.tile.m % (16 * config.widths) != 0 && !pins.has("widths")) config.widths = 1;
    while (!pins.has("stages") && config.stages > 2 && rough_shared_bytes(gemm, config) > space.target.shared_bytes)
      --config.stages;
    if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
  }
  return configs;
}

}  // namespace kw::recipe
