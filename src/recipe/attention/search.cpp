#include "recipe/attention/search.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace kw::recipe {
namespace {

constexpr size_t kMostAccepted = 16;
constexpr size_t kMostRejected = 8;

double real(int64_t value) { return static_cast<double>(value); }

// That some query of a sequence sees.
double keys_read(const AttentionProblem& problem) {
  if (problem.empty()) return 0;
  return real(problem.visible(problem.seq_q - 1, problem.seq_kv).end - problem.visible(0, problem.seq_kv).first);
}

double bytes_of_keys(const AttentionProblem& problem) {
  return 2 * real(problem.batch) * real(problem.heads_kv) * keys_read(problem) *
         real(problem.head_dim + problem.head_dim_v);
}

// Counted in clocks from the recipe, and not fitted to measurements. It only ranks.
double estimate(const AttentionProblem& problem, const Config& config, int64_t shared_bytes, const Target& target) {
  constexpr double kClocksInAMicrosecond = 1700;
  constexpr double kBytesInAMicrosecond = 3e6;
  if (problem.empty() || shared_bytes == 0) return 0;
  const auto [rows, keys, columns] = config.tile;
  const int warps = config.waves.m;
  const double width = real(round_up(problem.head_dim, 16) + columns);
  const double chunks = real(ceil_div(problem.head_dim_v, columns));
  const double blocks = real(problem.batch) * real(problem.heads_kv) *
                        real(ceil_div(problem.group() * problem.seq_q, rows)) * chunks * config.split_k;
  const double scores = problem.flops() / 2 / real(problem.head_dim + problem.head_dim_v);
  const double seen = scores / real(problem.batch) / real(problem.heads_q * problem.seq_q);
  const double steps =
      std::ceil(std::min(keys_read(problem), seen + rows / real(problem.group()) / 2) / keys / config.split_k);

  const double of_a_warp =
      real(rows) / warps * keys * (width / 300 + 0.3) + keys * width * (1.0 / 32 + 1.0 / 16 / warps);
  const int registers =
      std::min(255, rows / warps / 16 * static_cast<int>(width / 4 + keys / 2.0 + columns / 4.0) + 60);
  const double resident = std::clamp<double>(
      std::min<int64_t>(target.shared_bytes / (shared_bytes + 1024), 65536 / (32 * warps * registers)), 1, 16);
  const double on_a_unit = std::ceil(blocks / target.compute_units);
  const double together = std::min(resident, on_a_unit);
  const double latency = 1200.0 / (config.stages - 1);
  const double step =
      std::max({of_a_warp * 1.5 + 150, latency, together * warps * std::max(of_a_warp / 4, keys * width / 64)});
  const double compute = on_a_unit / together * (steps * step + 2500) / kClocksInAMicrosecond;
  const double partial_bytes =
      8 * real(problem.batch) * real(problem.heads_q * problem.seq_q) * real(problem.head_dim_v) * config.split_k;
  const double combining = config.split_k > 1 ? 1.5 + 0.06 * config.split_k + partial_bytes / kBytesInAMicrosecond : 0;
  return std::hypot(compute, bytes_of_keys(problem) / kBytesInAMicrosecond) + combining;
}

// A split pays only while there are too few blocks to go round.
std::set<int> splits_of(const AttentionProblem& problem, const Config& config, const Target& target) {
  if (problem.split_kv > 0) return {problem.split_kv};
  const double blocks =
      real(problem.batch) * real(problem.heads_kv) * real(ceil_div(problem.group() * problem.seq_q, config.tile.m));
  const double most = std::clamp(keys_read(problem) / 128, 1.0, 256.0);
  std::set<int> splits = {1};
  for (const int on_a_unit : {1, 2, 3, 4, 6, 8})
    splits.insert(static_cast<int>(std::clamp(on_a_unit * target.compute_units / std::max(blocks, 1.0), 1.0, most)));
  return splits;
}

std::vector<Config> styles_of(const AttentionProblem& problem, const SearchSpace& space) {
  const MatrixInstruction* instruction =
      space.target.instruction(MatrixScope::warp, problem.type(), problem.type(), "");
  std::vector<Config> styles;
  for (const auto& [rows, warps] :
       {std::pair(128, 4), std::pair(128, 8), std::pair(64, 4), std::pair(32, 2), std::pair(16, 1)}) {
    for (const int keys : {64, 32, 16}) {
      for (const int chunks : {1, 2, 4, 8}) {
        for (const int stages : {2, 3}) {
          const auto columns = static_cast<int>(round_up(ceil_div(problem.head_dim_v, chunks), 8));
          if (chunks > 1 && (columns < 64 || problem.head_dim + problem.head_dim_v <= 256)) continue;
          styles.push_back(space.pins.applied_to(
              {.tile = {rows, keys, columns},
               .waves = {warps, 1},
               .stages = stages,
               .copy = space.target.can.async_copy ? tile::CopyMethod::async : tile::CopyMethod::registers,
               .mma = instruction == nullptr ? "" : instruction->name}));
        }
      }
    }
  }
  return styles;
}

Config split_into(Config config, int parts, const Pins& pins) {
  config.split_k = parts;
  config = pins.applied_to(config);
  if (!pins.has("reduce")) config.reduce = config.split_k > 1 ? Reduce::workspace : Config{}.reduce;
  return config;
}

void add_once(std::vector<Candidate>& candidates, const Candidate& candidate) {
  if (std::ranges::find(candidates, candidate.config, &Candidate::config) == candidates.end())
    candidates.push_back(candidate);
}

}  // namespace

double floor_microseconds(const AttentionProblem& problem) {
  const double rows = real(problem.batch) * real(problem.heads_q * problem.seq_q);
  const double bytes = bytes_of_keys(problem) + 2 * rows * real(problem.head_dim + problem.head_dim_v);
  return std::max(bytes / kPeakBytesPerMicrosecond, problem.flops() / kPeakFlopsPerMicrosecond);
}

Candidate assess(const AttentionProblem& problem, const Config& config, const SearchSpace& space) {
  const Screening screening = screen(problem, config, space.target, space.workspace);
  return {config, screening, estimate(problem, config, screening.shared_bytes, space.target)};
}

std::vector<Candidate> search(const AttentionProblem& problem, const SearchSpace& space) {
  const bool automatic = problem.split_kv == 0 && !space.pins.has("split_k");
  const auto lacks_workspace = [](const Candidate& of) {
    return of.screening.rejection && of.screening.rejection->code == "workspace";
  };
  std::vector<Candidate> accepted;
  std::vector<Candidate> rejected;
  for (const Config& style : styles_of(problem, space)) {
    for (const int parts : splits_of(problem, style, space.target)) {
      Candidate candidate = assess(problem, split_into(style, parts, space.pins), space);
      while (automatic && lacks_workspace(candidate))
        candidate = assess(problem, split_into(style, candidate.config.split_k * 3 / 4, space.pins), space);
      add_once(candidate.accepted() ? accepted : rejected, candidate);
      if (!candidate.accepted()) break;
    }
  }
  std::ranges::stable_sort(accepted, {}, &Candidate::estimated_us);
  // The compiler may turn down the largest tiles, so each kernel takes only a few of the places.
  std::map<std::string, int> taken;
  std::erase_if(accepted, [&](const Candidate& of) { return ++taken[config_tags(of.config, NameOf::kernel)] > 2; });
  const Candidate smallest =
      accepted.empty() ? Candidate{} : *std::ranges::min_element(accepted, {}, [](const Candidate& of) {
        return of.config.tile.m / of.config.waves.m * (of.config.tile.n + of.config.tile.k);
      });
  accepted.resize(std::min(accepted.size(), kMostAccepted));
  if (!accepted.empty()) add_once(accepted, smallest);
  // If nothing is accepted, the first rejection is the user's message. One that only lacks workspace came closest.
  std::ranges::stable_partition(rejected, lacks_workspace);
  rejected.resize(std::min(rejected.size(), kMostRejected));
  accepted.insert(accepted.end(), rejected.begin(), rejected.end());
  return accepted;
}

std::vector<Candidate> neighbours(const AttentionProblem& problem, const Config& config, const SearchSpace& space) {
  std::vector<Config> near(4, config);
  near[0].overlap = config.overlap == Overlap::early ? Overlap::late : Overlap::early;
  ++near[1].stages;
  --near[2].stages;
  near[3].tile.n *= 2;
  for (const int parts : {config.split_k / 2, config.split_k * 3 / 4, config.split_k * 3 / 2, config.split_k * 2}) {
    if (config.split_k > 1) near.push_back(split_into(config, parts, space.pins));
  }
  std::vector<Candidate> found;
  for (const Config& changed : near) {
    const Candidate candidate = assess(problem, changed, space);
    if (candidate.accepted() && changed != config && space.pins.admit(changed)) add_once(found, candidate);
  }
  return found;
}

}  // namespace kw::recipe
