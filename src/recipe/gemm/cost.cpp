#include "recipe/gemm/cost.hpp"

#include <algorithm>
#include <cmath>

#include "recipe/gemm/plan.hpp"

namespace kw::recipe {
namespace {

// The data sheet of the H100 SXM.
constexpr double kPeakBytesPerMicrosecond = 3.35e6;
constexpr double kPeakFlopsPerMicrosecond = 989e6;

constexpr double kClocksPerMicrosecond = 1700;
constexpr double kMemoryBytesPerMicrosecond = 3.1e6;
constexpr double kUnitBytesPerClock = 55;  // From L2 into one compute unit.
constexpr double kL2BytesPerClock = 3600;  // From L2 into all of them.
constexpr double kLaunchMicroseconds = 1.9;
constexpr double kHelperMicroseconds = 1.6;
constexpr double kClusterSumClocks = 500;
constexpr double kStepClocks = 60;

double real(int64_t value) { return static_cast<double>(value); }

// Two limits that are close slow each other down; when they are far apart only the larger counts.
double combined(double first, double second) {
  const auto fourth = [](double x) { return x * x * x * x; };
  return std::sqrt(std::sqrt(fourth(first) + fourth(second)));
}

}  // namespace

struct CostModel::Spread {
  double waves;   // Tiles that the busiest compute unit takes.
  double active;  // Compute units that work at once.
  double steps;   // In the longest part of K.
};

CostModel::CostModel(const GemmProblem& problem, const Target& target)
    : problem_(problem), compute_units_(target.compute_units) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  const auto bytes = [](const Matrix& matrix) {
    return real(matrix.batch_stride == 0 ? 1 : matrix.batch) * real(matrix.rows * matrix.columns) *
           bytes_of(matrix.type);
  };
  for (const char* name : {"a", "w"}) {
    const Matrix& input = tensors.at(name);
    input_bytes_ += bytes(input);
    input_alignment_ = std::min(input_alignment_, row_alignment(input));
    repacked_bytes_ += needs_repack(input) ? bytes(input) : 0;
    repacks_ += needs_repack(input) ? 1 : 0;
  }
  const Matrix& d = tensors.at("d");
  aligned_output_ = !needs_repack(d) && d.columns % 8 == 0;
  output_bytes_ = bytes(d) + (problem.reads_c() ? bytes(tensors.at("c")) : 0);
}

double CostModel::floor_microseconds() const {
  if (problem_.empty()) return 0;
  return std::max((input_bytes_ + output_bytes_) / kPeakBytesPerMicrosecond,
                  problem_.flops() / kPeakFlopsPerMicrosecond);
}

CostModel::Spread CostModel::spread(const GemmConfig& config) const {
  const int cluster = config.cluster.count() * config.cluster_parts();
  const double clusters = real(ceil_div(problem_.m, int64_t{config.tile.m} * config.cluster.m)) *
                          real(ceil_div(problem_.n, int64_t{config.tile.n} * config.cluster.n)) * real(problem_.batch) *
                          (config.uses_partials() ? config.split_k : 1);
  const double resident = std::max(1, compute_units_ * cluster_reach(cluster) / 132 / cluster);
  return {std::ceil(clusters / resident), std::min(clusters, resident) * cluster,
          real(ceil_div(ceil_div(problem_.k, config.tile.k), config.split_k))};
}

// For one step. A wgmma is bound by the tensor cores, or by reading its operands from shared memory.
double CostModel::multiply_clocks(const GemmConfig& config) const {
  const auto [m, n, k] = config.tile;
  const auto wgmma = [](int rows, int columns) {
    return ceil_div(rows, 64) * std::max(columns / 2.0, columns / 4.0 + 16);
  };
  switch (config.family) {
    case Family::specialised: return wgmma(m, n) * k / 16;
    case Family::skinny: return wgmma(n, m) * k / 16 + kStepClocks;
    case Family::staged: break;
  }
  const double fragment_bytes = 2.0 * k * (m * config.waves.n + n * config.waves.m);
  const double copies = 2.0 * k * (m + n) / input_alignment_ / 32;
  return std::max(real(m) * n * k / 1200, fragment_bytes / 128) + copies * 4 + 4 * kStepClocks;
}

double CostModel::load_clocks(const GemmConfig& config, const Spread& spread) const {
  const double a_bytes = 2.0 * config.tile.k * real(std::min<int64_t>(config.tile.m, problem_.m));
  const double w_bytes = 2.0 * config.tile.k * real(std::min<int64_t>(config.tile.n, problem_.n));
  const double from_l2 = a_bytes / config.cluster.n + w_bytes / config.cluster.m;
  return std::max((a_bytes + w_bytes) / kUnitBytesPerClock, from_l2 * spread.active / kL2BytesPerClock);
}

double CostModel::epilogue_clocks(const GemmConfig& config, const Spread& spread) const {
  const double elements = real(config.tile.m) * config.tile.n;
  const bool wide = config.uses_partials() || problem_.d.type == DataType::f32;
  const double each = 300 + elements / (wide || !aligned_output_ ? 8 : 24);
  double exposed = 1;  // Of every tile's but the last.
  if (config.schedule == Schedule::defer) exposed = 0.4;
  if (config.schedule == Schedule::pingpong) exposed = 0.1;
  const bool persistent = config.family == Family::specialised && config.cluster_parts() == 1;
  const double restart = persistent ? 0 : kLaunchMicroseconds * kClocksPerMicrosecond;
  const double summing = config.cluster_parts() > 1 ? kClusterSumClocks + elements / 8 : 0;
  const double last = config.schedule == Schedule::defer || config.schedule == Schedule::pingpong ? 1.3 * each : each;
  return last + (spread.waves - 1) * (each * exposed + restart) + spread.waves * summing;
}

double CostModel::helper_microseconds(const GemmConfig& config) const {
  double time = 0;
  if (config.family != Family::staged)
    time += repacks_ * kHelperMicroseconds + 2 * repacked_bytes_ / kMemoryBytesPerMicrosecond;
  if (config.uses_partials()) {
    const double partial_bytes = 4 * real(problem_.batch) * real(problem_.m) * real(problem_.n) * config.split_k;
    time += kHelperMicroseconds + partial_bytes / kMemoryBytesPerMicrosecond;
  }
  return time;
}

double CostModel::microseconds(const GemmConfig& config) const {
  if (problem_.empty()) return 0;
  const Spread work = spread(config);
  const double step = combined(multiply_clocks(config), load_clocks(config, work));
  const double streaming = (input_bytes_ + output_bytes_) / kMemoryBytesPerMicrosecond;
  const double first_step = work.steps > 0 ? multiply_clocks(config) : 0;  // The last cannot overlap any load.
  return kLaunchMicroseconds + combined(work.waves * work.steps * step / kClocksPerMicrosecond, streaming) +
         (first_step + epilogue_clocks(config, work)) / kClocksPerMicrosecond + helper_microseconds(config);
}

}  // namespace kw::recipe
