#include "recipe/gemm/styles.hpp"

#include <algorithm>
#include <set>

#include "recipe/gemm/plan.hpp"

namespace kw::recipe {
namespace {

using Configs = std::vector<GemmConfig>;

// The tiles in flight together then form a near square, which moves the fewest bytes into L2.
constexpr int kBandRows = 2048;

Configs specialised_styles() {
  struct Team {
    int rows;
    int waves;
    Schedule schedule;
  };
  Configs styles;
  for (const Team team : {Team{64, 4, Schedule::plain}, Team{128, 8, Schedule::plain}, Team{128, 8, Schedule::defer},
                          Team{128, 8, Schedule::pingpong}, Team{192, 12, Schedule::plain},
                          Team{256, 8, Schedule::plain}, Team{256, 8, Schedule::defer}}) {
    for (const Arrangement cluster : {Arrangement{2, 1}, Arrangement{1, 2}, Arrangement{1, 1}}) {
      styles.push_back({.family = Family::specialised,
                        .tile = {team.rows, 0, 64},
                        .waves = {team.waves, 1},
                        .cluster = cluster,
                        .schedule = team.schedule,
                        .prefetch = 2});
    }
  }
  return styles;
}

Configs skinny_styles(const GemmProblem& problem) {
  std::set<int64_t> heights;
  const int64_t rows = std::max<int64_t>(problem.m, 1);
  const int64_t fewest = ceil_div(rows, 256);
  for (const int64_t more : {0, 1, 2, 3, 7}) heights.insert(round_up(ceil_div(rows, fewest + more), 8));
  Configs styles;
  for (const int64_t height : heights) {
    styles.push_back({.family = Family::skinny,
                      .tile = {static_cast<int>(height), 0, 64},
                      .waves = {1, 4},
                      .schedule = Schedule::drain,
                      .prefetch = 2});
  }
  return styles;
}

Configs staged_styles(const GemmProblem& problem, const Target& target, const Pins& pins) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  const bool asynchronous =
      target.can.async_copy && row_alignment(tensors.at("a")) >= 4 && row_alignment(tensors.at("w")) >= 4;
  const MatrixInstruction* instruction = target.instruction(MatrixScope::warp, problem.a.type, "");
  std::vector<std::pair<TileShape, Arrangement>> shapes = {{{128, 128, 32}, {2, 4}},
                                                           {{128, 64, 32}, {2, 2}},
                                                           {{64, 64, 32}, {2, 2}},
                                                           {{32, 64, 64}, {1, 4}},
                                                           {{16, 32, 64}, {1, 4}}};
  if (pins.has("tile")) shapes.insert(shapes.end(), {{{}, {4, 1}}, {{}, {4, 4}}, {{}, {1, 1}}});
  Configs styles;
  for (const auto& [tile, waves] : shapes) {
    styles.push_back({.family = Family::staged,
                      .tile = tile,
                      .waves = waves,
                      .copy = asynchronous ? tile::CopyMethod::async : tile::CopyMethod::registers,
                      .mma = instruction == nullptr ? "" : instruction->name,
                      .group_m = 8});
  }
  return styles;
}

// Splitting K only pays while there are too few tiles to go round, and each part keeps a few steps.
Configs with_splits(const Configs& styles, const GemmProblem& problem, const Target& target, const Pins& pins) {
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

  Configs split_styles;
  for (GemmConfig style : styles) {
    for (const auto& [parts, reduce] : splits) {
      const bool one_part = style.schedule == Schedule::defer || style.schedule == Schedule::pingpong;
      if (one_part && parts > 1 && !pins.has("split_k")) continue;
      style.split_k = parts;
      style.reduce = reduce;
      split_styles.push_back(style);
    }
  }
  return split_styles;
}

// Narrow tiles want deep steps, so that a stage is worth its barriers; but each part of K should keep a few steps.
int skinny_depth(const GemmConfig& config, const GemmProblem& problem) {
  constexpr int kStageBytes = 40 << 10;
  int depth = 256;
  while (depth > 64 && ((config.tile.m + config.tile.n) * depth * 2 > kStageBytes ||
                        int64_t{depth} * 3 * config.split_k > problem.k)) {
    depth /= 2;
  }
  return depth;
}

}  // namespace

Configs styles_of(Family family, const GemmProblem& problem, const Target& target, const Pins& pins) {
  Configs styles;
  switch (family) {
    case Family::specialised: styles = specialised_styles(); break;
    case Family::skinny: styles = skinny_styles(problem); break;
    case Family::staged: styles = staged_styles(problem, target, pins); break;
  }
  for (GemmConfig& style : styles) style = pins.applied_to(style);
  styles = with_splits(styles, problem, target, pins);
  for (GemmConfig& style : styles) {
    style = pins.applied_to(style);
    if (family == Family::specialised && !pins.has("group_m")) {
      style.group_m = std::max(1, kBandRows / style.tile.m / style.cluster.m);
    }
    if (style.overlap == Overlap::off && !pins.has("prefetch")) style.prefetch = 0;
  }
  return styles;
}

Configs smallest_tiles_of(const GemmConfig& style) {
  Configs configs;
  for (const int scale : {1, 2, 4}) {
    GemmConfig& config = configs.emplace_back(style);
    const auto [down, across] = style.waves;
    switch (style.family) {
      case Family::specialised:
        config.tile = {style.schedule == Schedule::pingpong ? 64 : 16 * down, 16 * scale, 64};
        break;
      case Family::skinny: config.tile = {8 * scale, std::max(8, 16 * across - 56), 64}; break;
      case Family::staged: config.tile = {16 * down * scale, 8 * across * scale, std::min(32, 16 * scale)}; break;
    }
  }
  return configs;
}

Configs widths_of(const GemmConfig& style, const GemmProblem& problem, const Pins& pins) {
  Configs configs;
  if (style.family == Family::staged || pins.has("tile")) {
    configs = {style};
  } else {
    const int step = problem.w.transposed ? 64 : 8;  // A transposed tile comes in boxes of 64.
    const int narrowest = std::max(step, style.family == Family::skinny ? 8 : 16);
    const int64_t widest = std::clamp<int64_t>(round_up(problem.n, step), narrowest, 256);
    for (int width = narrowest; width <= widest; width += step) configs.emplace_back(style).tile.n = width;
  }
  for (GemmConfig& config : configs) {
    if (config.family != Family::skinny) break;
    if (!pins.has("tile")) config.tile.k = skinny_depth(config, problem);
    if (!pins.has("waves")) config.waves.n = 4 * ceil_div(config.tile.n, 64);
  }
  return configs;
}

int most_useful_stages(const GemmConfig& config, const GemmProblem& problem) {
  constexpr int kMost = 16;
  if (config.family == Family::specialised) return kMost;
  if (config.family == Family::staged) return config.copy == tile::CopyMethod::async ? 4 : 2;
  // This much of W in flight on every compute unit covers the latency of memory.
  constexpr int kBytesInFlight = 72 << 10;
  const int64_t steps = ceil_div(ceil_div(problem.k, config.tile.k), config.split_k);
  const int64_t enough = std::max(4, ceil_div(kBytesInFlight, 2 * config.tile.n * config.tile.k));
  return static_cast<int>(std::clamp<int64_t>(std::min(steps, enough), 2, kMost));
}

}  // namespace kw::recipe
