#pragma once

#include <vector>

#include "problem/gemm/problem.hpp"
#include "recipe/gemm/arithmetic.hpp"
#include "recipe/gemm/hopper/rates.hpp"
#include "target/target.hpp"

namespace kw::recipe {

/// Estimates a config's time on an H100. It ranks candidates; it is not a measurement. A step takes the longest of
/// several limits.
class CostModel {
 public:
  CostModel(const GemmProblem& problem, const Target& target, const Rates& rates = {});

  /// Ignores the run-time arguments, which the tuner chooses afterwards.
  [[nodiscard]] double microseconds(const Config& config) const;

  /// Whether a second block fits on a compute unit, be it of this kernel or of the next.
  [[nodiscard]] bool leaves_room(const Config& config) const;

  /// Whether D's rows start and end on multiples of 16 bytes.
  [[nodiscard]] bool aligned_output() const { return aligned_output_; }

 private:
  struct Spread;

  // What a family's kernel reads, after any conversions.
  struct Feed {
    Arithmetic arithmetic;
    double input_bytes = 0;
    double conversion_time = 0;
    int alignment = kFullAlignment;
    bool split_lines = false;  // Rows of an input do not start on lines of the cache.
  };

  [[nodiscard]] Feed feed_for(const Config& config) const;
  [[nodiscard]] const Feed& feed(const Config& config) const;
  [[nodiscard]] Spread spread(const Config& config) const;
  [[nodiscard]] double launch_time(const Config& config, double blocks) const;
  [[nodiscard]] double multiply_time(const Config& config) const;
  [[nodiscard]] double loader_time(const Config& config) const;
  [[nodiscard]] double step_time(const Config& config, const Spread& spread, double active) const;
  [[nodiscard]] double epilogue_time(const Config& config, const Spread& spread) const;
  [[nodiscard]] double helper_time(const Config& config) const;
  [[nodiscard]] double lasting_energy(const Config& config, const Spread& spread) const;

  GemmProblem problem_;
  Rates rates_;
  const Target& target_;
  std::vector<Feed> feeds_;  // By family, and last that of loader warps.
  int piece_bytes_;          // That those would load.
  bool aligned_output_;
  double output_bytes_;
  double floor_;
};

}  // namespace kw::recipe
