#include "recipe/gemm/hopper/sample.hpp"

#include "recipe/gemm/hopper/loader_shares.hpp"
#include "recipe/gemm/hopper/search_space.hpp"

namespace kw::recipe {
namespace {

void sample_specialised(Rng& rng, const GemmProblem& problem, Config& config) {
  const Arithmetic arithmetic(problem, config.family);
  const int groups = rng.among({1, 1, 2, 2, 2, 3, 4});
  config.waves = {4 * groups, 1};
  config.tile = {64 * groups * (groups > 2 ? 1 : rng.among({1, 1, 2})), 8 * rng.between(1, rng.among({12, 32})),
                 rng.among({128, 128, 128, 256}) / bytes_of(arithmetic.a)};
  config.tile.n = round_up(config.tile.n, arithmetic.column_step(config.tile.n));
  config.cluster = rng.among<Arrangement>({{1, 1}, {1, 1}, {2, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}});
  if (config.split_k == 1)
    config.schedule = rng.among({Schedule::plain, is_16_bit(problem.d.type) ? Schedule::defer : Schedule::plain,
                                 groups == 2 && arithmetic.period == 0 ? Schedule::pingpong : Schedule::plain});
  if (config.split_k == 1 && config.schedule != Schedule::pingpong && config.stages == 3) config.stream_k = 1;
}

void sample_skinny(Rng& rng, const GemmProblem& problem, Config& config) {
  const Arithmetic arithmetic(problem, config.family);
  config.k_groups = rng.among({1, 1, 2, rng.between(1, 4)});
  if (config.reduce == Reduce::block) config.k_groups = 1;
  config.tile = {
      8 * rng.between(1, rng.among({4, 20 / config.k_groups})),
      8 * rng.between(1, rng.among({12, 32 / config.k_groups})),
      config.k_groups * rng.among({128, 128, 256, config.k_groups == 1 ? 512 : 128}) / bytes_of(arithmetic.a)};
  config.tile.m = round_up(config.tile.m, arithmetic.column_step(config.tile.m));
  config.waves = {1, 4 * rng.between(1, ceil_div(config.tile.n, 64))};
  config.schedule = rng.among({Schedule::plain, Schedule::drain});
  if (arithmetic.decodes_w) config.tile.n = std::max(config.tile.n / (16 * config.waves.n), 1) * 16 * config.waves.n;
  if (arithmetic.decodes_w || arithmetic.period > 0) config.schedule = Schedule::drain;
  config.cluster = rng.among<Arrangement>({{1, 1}, {1, 1}, {1, 1}, {2, 1}, {1, 2}, {2, 2}});
  if (arithmetic.decodes_w) config.cluster.m = 1;
  config.tile.k = round_up(config.tile.k, least_depth(arithmetic, config.k_groups));
  if (arithmetic.decodes_w && config.tile.k % undrained_depth(config) == 0 && config.prefetch % 2 == 0)
    config.schedule = Schedule::plain;
  if (config.k_groups == 1 && config.cluster_parts() == 1 && config.stages == 3) config.persistent = 1;
  if (problem.tiled() || config.prefetch < 3) return;
  config.copy = tile::CopyMethod::registers;
  config.cluster.m = 1;
  if (problem.w.transposed && !is_16_bit(problem.w.type))
    config.tile.n = round_up(config.tile.n, LoaderShares::kCellColumns);
}

void sample_staged(Rng& rng, const GemmProblem& problem, Config& config) {
  const bool narrow = bytes_of(Arithmetic(problem, config.family).a) == 1;
  config.waves = {rng.between(1, 3), rng.between(1, 4)};
  config.tile = {16 * config.waves.m * rng.between(1, 4), 8 * config.waves.n * rng.between(1, 5),
                 (narrow ? 32 : 16) * rng.between(1, 5)};
  config.mma = narrow ? "m16n8k32" : rng.among({"m16n8k16", "m16n8k8"});
  const std::map<std::string, Matrix> tensors = problem.tensors();
  const bool aligned = narrow || (row_alignment(tensors.at("a")) >= 4 && row_alignment(tensors.at("w")) >= 4);
  config.copy = aligned && !rng.one_in(4) ? tile::CopyMethod::async : tile::CopyMethod::registers;
  if (config.split_k > 1) config.reduce = Reduce::workspace;
}

}  // namespace

GemmSample sample_for_hopper(Rng& rng, const Target& /*target*/) {
  const GemmProblem problem = sample_gemm_problem(rng, /*in_f32=*/false, /*narrow_weights=*/true);
  Config config{.family = rng.among({Family::specialised, Family::specialised, Family::skinny, Family::staged}),
                .stages = rng.among({2, 2, 3, 3, 4, 5, 7}),
                .split_k = rng.among({1, 1, 1, 1, 2, 3, rng.between(2, 13)}),
                .overlap = rng.among({Overlap::early, Overlap::early, Overlap::late, Overlap::off})};
  if (config.split_k > 1) config.reduce = rng.among({Reduce::cluster, Reduce::workspace});
  const bool only_skinny = Arithmetic(problem, config.family).only_skinny();
  if (only_skinny || (problem.w.type == DataType::mxfp4 && problem.k > 0)) config.family = Family::skinny;
  if (config.family != Family::skinny || only_skinny) config.group_m = rng.among({1, 2, 3, 8, kAllRows});
  if (config.family != Family::staged) config.prefetch = rng.between(0, 4);
  if (config.split_k > 1 && config.prefetch == 1) config.reduce = Reduce::block;
  switch (config.family) {
    case Family::specialised: sample_specialised(rng, problem, config); break;
    case Family::skinny: sample_skinny(rng, problem, config); break;
    case Family::staged: sample_staged(rng, problem, config); break;
  }
  // Mostly stay within reach of shared memory: a sample that is rejected tests little.
  while (config.stages > 2 && config.stages * Arithmetic(problem, config.family).stage_bytes(config.tile) > 200 << 10)
    --config.stages;
  return {problem, config};
}

}  // namespace kw::recipe
