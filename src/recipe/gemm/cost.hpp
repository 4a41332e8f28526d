#pragma once

#include "problem/gemm.hpp"
#include "recipe/gemm/config.hpp"
#include "target/target.hpp"

namespace kw::recipe {

/// Estimates a config's time from a few rates of an H100. It ranks candidates; it is not a measurement.
class CostModel {
 public:
  CostModel(const GemmProblem& problem, const Target& target);

  /// Ignores the number of stages and the run-time arguments, which the search chooses afterwards.
  [[nodiscard]] double microseconds(const GemmConfig& config) const;

  /// The time that memory or the tensor cores need at their data-sheet rates, whichever is longer.
  [[nodiscard]] double floor_microseconds() const;

 private:
  struct Spread;
  [[nodiscard]] Spread spread(const GemmConfig& config) const;
  [[nodiscard]] double multiply_clocks(const GemmConfig& config) const;
  [[nodiscard]] double load_clocks(const GemmConfig& config, const Spread& spread) const;
  [[nodiscard]] double epilogue_clocks(const GemmConfig& config, const Spread& spread) const;
  [[nodiscard]] double helper_microseconds(const GemmConfig& config) const;

  GemmProblem problem_;
  int compute_units_;
  int input_alignment_ = kFullAlignment;
  bool aligned_output_;
  double input_bytes_ = 0;
  double output_bytes_;
  double repacked_bytes_ = 0;
  int repacks_ = 0;
};

}  // namespace kw::recipe
