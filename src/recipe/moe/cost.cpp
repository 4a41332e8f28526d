#include "recipe/moe/cost.hpp"

#include <algorithm>
#include <cmath>

#include "recipe/common/real.hpp"
#include "recipe/gemm/arithmetic.hpp"
#include "recipe/moe/plan.hpp"

namespace kw::recipe {
namespace {

constexpr double kClocksInAMicrosecond = 1500;  // Near the power limit.
constexpr double kBytesInAMicrosecond = 3.02e6;
constexpr double kLaunch = 1.5;
constexpr double kLatency = 0.9;  // Of a load from memory that is kept busy.

double groups_in_use(const GroupedProblem& problem) {
  const double groups = real(problem.matrices());
  return std::max(groups * (1 - std::pow(1 - 1 / groups, real(problem.gemm.m))), 1.0);
}

double weight_bytes(const GroupedProblem& problem) {
  const GemmProblem& gemm = problem.gemm;
  return groups_in_use(problem) * real(gemm.n) * real(gemm.k) * Arithmetic(gemm, Family::skinny).w_bytes();
}

// For each group in use. Real routes are skewed, so some groups are well above the mean.
double tiles_of_a_group(const GroupedProblem& problem, int tile_rows) {
  const double all = real(problem.gemm.m);
  if (problem.groups <= 1) return std::ceil(all / tile_rows);
  const double mean = all / groups_in_use(problem);
  const double spread = 1.5 * std::sqrt(mean) + std::min(mean, 64.0) / 2;
  return std::clamp((mean + std::min(spread, tile_rows / 2.0)) / tile_rows + 0.15, 1.0,
                    std::max(std::ceil(all / tile_rows), 1.0));
}

double smooth_maximum(double one, double other) { return std::pow(std::pow(one, 4) + std::pow(other, 4), 0.25); }

// In clocks of a compute unit, for a step of one tile. A lone warpgroup leaves the tensor cores idle while it decodes
// or promotes, and `warpgroups` fill each other's gaps.
double step_clocks(const Arithmetic& arithmetic, const Config& config, double width, double warpgroups) {
  if (config.family == Family::specialised) return 450 + 5.5 * width;
  const double squares = config.tile.n / 64.0 * config.tile.k * arithmetic.a_bytes() / 128;  // Of 64 rows by 128 bytes.
  const double slowness = arithmetic.scaling == BlockScaling::floats ? 1.55 : (arithmetic.period > 0 ? 1.2 : 1);
  const double multiplying = squares * std::max(2 * width * slowness, arithmetic.decodes_w ? 130.0 : 64.0);
  const double own = arithmetic.decodes_w ? 170 * squares + 300 : (arithmetic.period > 0 ? 60 * squares : 0);
  return std::max(multiplying, (multiplying + own + 80) / warpgroups);
}

double product_microseconds(const GroupedProblem& problem, const Config& config, int resident, const Target& target) {
  const GemmProblem& gemm = problem.gemm;
  const Arithmetic arithmetic(gemm, Family::skinny);
  const double down = groups_in_use(problem) * tiles_of_a_group(problem, config.tile.m);
  const double tiles = down * real(ceil_div(gemm.n, config.tile.n));
  const double rows = real(gemm.m) / down;
  const double unit = real(config.tile.m) / config.widths;
  const double width =
      std::clamp(rows + unit / 2 / tiles_of_a_group(problem, config.tile.m), unit, real(config.tile.m));
  const double steps = real(ceil_div(gemm.k, config.tile.k));
  const double busy = std::min(tiles, real(target.compute_units) * resident);
  const double sharing = std::max(busy / target.compute_units, 1.0);

  const double loading = (config.tile.n * arithmetic.w_bytes() + rows * arithmetic.a_bytes()) * config.tile.k / 58;
  const double step =
      smooth_maximum(step_clocks(arithmetic, config, width, config.waves.count() / 4.0 * sharing), loading);
  const double finishing = config.tile.n * width * (is_gated(gemm.activation) ? 0.07 : 0.05) + 500;
  const double on_a_unit = tiles <= target.compute_units ? 1 : tiles / target.compute_units + 0.4;
  const double computing = on_a_unit * (steps * step + finishing / sharing) / kClocksInAMicrosecond;

  const int free_stages = config.stages - (config.schedule == Schedule::plain ? 1 : 0);
  const double in_flight =
      busy * std::min(real(free_stages) - 0.5, steps) * config.tile.n * config.tile.k * arithmetic.w_bytes();
  const double bytes = weight_bytes(problem) + real(gemm.m) * real(problem.columns()) * bytes_of(gemm.d.type);
  const double run = arithmetic.decodes_w ? 1024 : config.tile.k * arithmetic.w_bytes();
  const double streaming = bytes * smooth_maximum((1 + 8 / run) / kBytesInAMicrosecond, kLatency / in_flight);
  return kLaunch + smooth_maximum(computing, streaming);
}

}  // namespace

double estimated_microseconds(const GroupedProblem& problem, const Config& config, int resident, const Target& target) {
  return (problem.groups > 0 ? kLaunch : 0) + product_microseconds(problem, config, resident, target);
}

double estimated_microseconds(const MoeProblem& problem, const Config& config, int resident, const Target& target) {
  const int64_t chunks = config.chunk > 0 ? std::max<int64_t>(ceil_div(problem.tokens, config.chunk), 1) : 1;
  MoeProblem chunk = problem;
  chunk.tokens = std::max<int64_t>(ceil_div(problem.tokens, chunks), 1);
  const auto pass_over = [](double bytes) { return kLaunch + bytes / kBytesInAMicrosecond; };
  double time = pass_over(2 * real(chunk.routes() + chunk.tokens) * real(chunk.hidden)) +
                (sorts_routes(problem) ? 2 * kLaunch : 0);
  if (chunk.quantises()) time += pass_over(3 * real(chunk.tokens) * real(chunk.hidden));
  if (chunk.quantises() && !quantises_in_epilogue(chunk, config))
    time += pass_over(3 * real(chunk.routes()) * real(chunk.inner));
  for (const char* name : kExpertMatrices) time += product_microseconds(chunk.product(name), config, resident, target);
  return real(chunks) * time;
}

double floor_microseconds(const GroupedProblem& problem) {
  return std::max(weight_bytes(problem) / kPeakBytesPerMicrosecond,
                  problem.flops() / kPeakFlopsPerMicrosecond * bytes_of(problem.gemm.a.type) / 2);
}

double floor_microseconds(const MoeProblem& problem) {
  return floor_microseconds(problem.product("gate_up")) + floor_microseconds(problem.product("down"));
}

}  // namespace kw::recipe
