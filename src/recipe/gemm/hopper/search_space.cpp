#include "recipe/gemm/hopper/search_space.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "recipe/gemm/hopper/loader_shares.hpp"
#include "recipe/gemm/lane_loads.hpp"
#include "recipe/gemm/plan.hpp"
#include "tile/box_tiles.hpp"

namespace kw::recipe {
namespace {

using Configs = std::vector<Config>;

int panel_depth(const Arithmetic& arithmetic) { return tile::BoxTiles::panel_depth(arithmetic.a); }

Configs specialised_space(const GemmProblem& problem, const Arithmetic& arithmetic) {
  struct Team {
    int rows;
    int waves;
    Schedule schedule;
  };
  std::vector<Arrangement> clusters = {{2, 1}, {1, 2}, {1, 1}};
  // Clusters of four leave compute units idle. That pays where each block must ask for as few rows as it can.
  if (splits_lines(problem, Family::specialised)) clusters.push_back({4, 1});
  Configs bases;
  for (const Team team : {Team{64, 4, Schedule::plain}, Team{128, 8, Schedule::plain}, Team{128, 8, Schedule::defer},
                          Team{128, 8, Schedule::pingpong}, Team{192, 12, Schedule::plain},
                          Team{256, 8, Schedule::plain}, Team{256, 8, Schedule::defer}}) {
    // Promotion leaves a warpgroup no time of its own to hide an epilogue in.
    if (team.schedule != Schedule::plain && arithmetic.period > 0) continue;
    for (const Arrangement cluster : clusters) {
      bases.push_back({.family = Family::specialised,
                       .tile = {team.rows, 0, panel_depth(arithmetic)},
                       .waves = {team.waves, 1},
                       .cluster = cluster,
                       .schedule = team.schedule,
                       .prefetch = 2});
    }
  }
  return bases;
}

Configs skinny_space(const GemmProblem& problem, const Arithmetic& arithmetic) {
  std::set<int> heights;
  const int64_t rows = std::max<int64_t>(problem.m, 1);
  const int64_t fewest = ceil_div(rows, 256);
  for (const int64_t more : {0, 1, 2, 3, 7}) {
    const auto height = static_cast<int>(round_up(ceil_div(rows, fewest + more), 8));
    heights.insert(round_up(height, arithmetic.column_step(height)));
  }
  // Several teams pay where a warpgroup has work to do between its wgmmas.
  const int most_teams = arithmetic.decodes_w ? 4 : (arithmetic.period > 0 ? 2 : 1);
  Configs bases;
  for (const int height : heights) {
    for (int teams = 1; teams <= most_teams; ++teams) {
      bases.push_back({.family = Family::skinny,
                       .tile = {height, 0, panel_depth(arithmetic)},
                       .waves = {1, 4},
                       .k_groups = teams,
                       .schedule = Schedule::drain,
                       .prefetch = 2,
                       .overlap = Overlap::late});
      if (arithmetic.decodes_w) {
        Config plain = bases.back();
        plain.schedule = Schedule::plain;
        bases.push_back(plain);
      }
      if (height >= rows || teams > 1 || arithmetic.decodes_w) continue;
      Config paired = bases.back();
      paired.cluster.m = 2;
      bases.push_back(paired);
    }
  }
  return bases;
}

Configs staged_space(const GemmProblem& problem, const Arithmetic& arithmetic, const Target& target, const Pins& pins) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  const auto aligned = [&](const char* name) {
    return row_alignment(tensors.at(name)) >= 4 ||
           is_converted(problem, name, {.family = Family::staged, .copy = tile::CopyMethod::registers});
  };
  const bool asynchronous = target.can.async_copy && aligned("a") && aligned("w");
  const MatrixInstruction* instruction = target.instruction(MatrixScope::warp, arithmetic.a, arithmetic.w, "");
  std::vector<std::pair<TileShape, Arrangement>> shapes = {{{128, 128, 32}, {2, 4}},
                                                           {{128, 64, 32}, {2, 2}},
                                                           {{64, 64, 32}, {2, 2}},
                                                           {{32, 64, 64}, {1, 4}},
                                                           {{16, 32, 64}, {1, 4}}};
  if (pins.has("tile")) shapes.insert(shapes.end(), {{{}, {4, 1}}, {{}, {4, 4}}, {{}, {1, 1}}});
  Configs bases;
  for (const auto& [tile, waves] : shapes) {
    bases.push_back({.family = Family::staged,
                     .tile = {tile.m, tile.n, tile.k * 2 / bytes_of(arithmetic.a)},
                     .waves = waves,
                     .copy = asynchronous ? tile::CopyMethod::async : tile::CopyMethod::registers,
                     .mma = instruction == nullptr ? "" : instruction->name,
                     .group_m = 8});
  }
  return bases;
}

// Splitting K only pays while there are too few tiles to go round, and each part keeps a few steps.
Configs with_splits(const Configs& bases, const GemmProblem& problem, const Target& target, const Pins& pins) {
  const double tiles = static_cast<double>(problem.batch) * static_cast<double>(ceil_div(problem.m, 128)) *
                       static_cast<double>(ceil_div(problem.n, 256));
  std::vector<std::pair<int, Reduce>> splits = {{1, Reduce::cluster}};
  const auto offer = [&](int parts, Reduce reduce) {
    const bool pays = tiles * parts <= 2 * target.compute_units && problem.k >= int64_t{128} * parts;
    if (pays) splits.emplace_back(parts, reduce);
  };
  for (const int parts : {2, 3, 4, 6, 8}) offer(parts, Reduce::cluster);
  for (const int parts : {2, 3, 4, 8, 16, 32, 64, 128}) offer(parts, Reduce::workspace);
  if (const int pinned = pins.values().split_k; pins.has("split_k")) {
    splits = {{pinned, Reduce::cluster}};
    if (pinned > 1) splits.emplace_back(pinned, Reduce::workspace);
  }

  Configs split_bases;
  for (Config base : bases) {
    for (const auto& [parts, reduce] : splits) {
      const bool one_part = base.schedule == Schedule::defer || base.schedule == Schedule::pingpong;
      if (base.stream_k != 0 && (parts > 1 || base.schedule == Schedule::pingpong) && !pins.has("split_k") &&
          !pins.has("schedule"))
        continue;
      if (one_part && parts > 1 && !pins.has("split_k")) continue;
      base.split_k = parts;
      base.reduce = reduce;
      split_bases.push_back(base);
    }
  }
  return split_bases;
}

// Narrow tiles want deep steps, so that a stage is worth its barriers; but each part of K should keep a few steps.
int skinny_depth(const Config& config, const GemmProblem& problem, const Arithmetic& arithmetic) {
  const int most_bytes = (config.k_groups > 2 ? 56 : (arithmetic.decodes_w ? 44 : 40)) << 10;
  const int least = least_depth(arithmetic, config.k_groups);
  const int most = arithmetic.decodes_w ? arithmetic.most_decoded_depth() : 4 * panel_depth(arithmetic);
  TileShape tile{config.tile.m, config.tile.n, 4 * panel_depth(arithmetic) * config.k_groups};
  while (tile.k > least && (arithmetic.stage_bytes(tile) > most_bytes || tile.k > most ||
                            int64_t{tile.k} * 3 * config.split_k > problem.k * arithmetic.stretch)) {
    tile.k /= 2;
  }
  return tile.k;
}

}  // namespace

int least_depth(const Arithmetic& arithmetic, int teams) {
  if (teams == 1 && arithmetic.decodes_w) return kTileSide;
  return std::lcm(panel_depth(arithmetic) * teams, arithmetic.decodes_w ? arithmetic.decoded_depth() : 1);
}

Configs search_space_of(Family family, const GemmProblem& problem, const Target& target, const Pins& pins) {
  const Arithmetic arithmetic(problem, family);
  Configs bases;
  switch (family) {
    case Family::specialised: bases = specialised_space(problem, arithmetic); break;
    case Family::skinny: bases = skinny_space(problem, arithmetic); break;
    case Family::staged: bases = staged_space(problem, arithmetic, target, pins); break;
  }
  for (Config& base : bases) base = pins.applied_to(base);
  bases = with_splits(bases, problem, target, pins);
  for (Config& base : bases) {
    base = pins.applied_to(base);
    if ((family == Family::specialised || arithmetic.skinny_has_bands()) && !pins.has("group_m")) {
      base.group_m = usual_band(base);
    }
    if (base.overlap == Overlap::off && !pins.has("prefetch")) base.prefetch = 0;
  }
  return bases;
}

Configs smallest_tiles_of(const Config& base, const GemmProblem& problem) {
  const Arithmetic arithmetic(problem, base.family);
  const int depth = panel_depth(arithmetic);
  Configs configs;
  for (const int scale : {1, 2, 4}) {
    Config& config = configs.emplace_back(base);
    const auto [down, across] = base.waves;
    switch (base.family) {
      case Family::specialised:
        config.tile = {base.schedule == Schedule::pingpong ? 64 : 16 * down, 16 * scale, depth};
        break;
      case Family::skinny:
        config.tile = {8 * scale, arithmetic.decodes_w ? 16 * across : std::max(8, 16 * across - 56),
                       least_depth(arithmetic, base.k_groups)};
        break;
      case Family::staged: config.tile = {16 * down * scale, 8 * across * scale, depth / (scale > 1 ? 2 : 4)}; break;
    }
  }
  return configs;
}

int width_step(const GemmProblem& problem, Family family) {
  const Arithmetic arithmetic(problem, family);
  const bool square_boxes = problem.w.transposed && is_16_bit(problem.w.type);
  if (square_boxes || arithmetic.decodes_w) return 64;
  if (problem.w.transposed && family == Family::skinny) return LoaderShares::kCellColumns;
  const bool in_sixteens = arithmetic.a == DataType::i8 || arithmetic.scaling == BlockScaling::floats;
  if (maps_shuffled_weights(problem, family)) return 16;
  return family == Family::specialised && in_sixteens ? 16 : 8;  // Narrower runs of one scale cost more than they gain.
}

Configs widths_of(const Config& base, const GemmProblem& problem, const Pins& pins) {
  const Arithmetic arithmetic(problem, base.family);
  Configs configs;
  if (base.family == Family::staged || pins.has("tile")) {
    configs = {base};
  } else {
    const int step = width_step(problem, base.family);
    const int narrowest = std::max(step, base.family == Family::skinny ? 8 : 16);
    const int64_t widest = std::clamp<int64_t>(round_up(problem.n, step), narrowest, 256);
    for (int width = narrowest; width <= widest; width += step) configs.emplace_back(base).tile.n = width;
  }
  if (base.family == Family::specialised && arithmetic.period > 0 && !pins.has("tile")) {
    // Two periods in a step let a narrow tile add one while the other is multiplied.
    for (Config& config : configs) config.tile.k *= config.tile.n <= 64 && config.tile.m <= 128 ? 2 : 1;
  }
  if (base.family != Family::skinny) return configs;
  Configs shaped;
  for (Config& config : configs) {
    if (!pins.has("tile")) config.tile.k = skinny_depth(config, problem, arithmetic);
    if (!pins.has("waves")) config.waves.n = 4 * ceil_div(config.tile.n, 64);
    const bool pairs_tiles = config.tile.k % undrained_depth(config) == 0;
    if (arithmetic.decodes_w && config.schedule == Schedule::plain && !pairs_tiles && !pins.has("schedule")) continue;
    shaped.push_back(config);
    // Fewer warps have more registers each.
    if (!pins.has("waves") && arithmetic.decodes_w && config.waves.n == 16) shaped.emplace_back(config).waves.n = 8;
  }
  return shaped;
}

int most_useful_stages(const Config& config, const GemmProblem& problem) {
  constexpr int kMost = 16;
  if (config.family == Family::specialised) return kMost;
  if (config.family == Family::staged) return config.copy == tile::CopyMethod::async ? 4 : 2;
  // This much of W in flight on every compute unit covers the latency of memory.
  const Arithmetic arithmetic(problem, config.family);
  const int in_flight = (arithmetic.decodes_w ? 48 : 72) << 10;
  const int64_t steps = ceil_div(ceil_div(problem.k * arithmetic.stretch, config.tile.k), config.parallel_parts());
  const auto step_bytes = static_cast<int>(arithmetic.w_bytes() * config.tile.n * config.tile.k);
  const int64_t enough = std::max(4, ceil_div(in_flight, std::max(step_bytes, 1)));
  return static_cast<int>(std::clamp<int64_t>(std::min(steps, enough), 2, kMost));
}

}  // namespace kw::recipe
