#pragma once

#include "problem/gemm.hpp"
#include "recipe/gemm/config.hpp"
#include "target/target.hpp"

namespace kw::recipe {

/// Estimates a config's time on an H100. It ranks candidates; it is not a measurement.
class CostModel {
 public:
  CostModel(const GemmProblem& problem, const Target& target);

  /// Ignores the run-time arguments, which the tuner chooses afterwards.
  [[nodiscard]] double microseconds(const GemmConfig& config) const;

  /// The time that memory or the tensor cores need at their data-sheet rates, whichever is longer.
  [[nodiscard]] double floor_microseconds() const;

 private:
  struct Spread;
  [[nodiscard]] Spread spread(const GemmConfig& config) const;
  [[nodiscard]] double multiply_time(const GemmConfig& config) const;
  [[nodiscard]] double step_time(const GemmConfig& config, const Spread& spread, double active) const;
  [[nodiscard]] double epilogue_time(const GemmConfig& config, const Spread& spread) const;
  [[nodiscard]] double helper_time(const GemmConfig& config) const;

  GemmProblem problem_;
  int compute_units_;
  int input_alignment_ = kFullAlignment;
  bool split_lines_ = false;  // Rows of an input do not start on lines of the cache.
  bool aligned_output_;
  double input_bytes_ = 0;
  double output_bytes_;
  double repacked_bytes_ = 0;
  int repacks_ = 0;
};

}  // namespace kw::recipe
