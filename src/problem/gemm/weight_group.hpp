// Weights whose scales change along K, and that meet 16-bit activations: which of them share a scale.
#pragma once

#include <cstdint>

#include "base/data_type.hpp"

namespace kw {

constexpr int kNvfp4Block = 16;

/// For int4. Only the size is also for 8-bit weights with `Scaling::group`.
struct WeightGroup {
  static constexpr int kWholeRow = 0;

  int size = 128;                    // Along K. The last group of a row may be short.
  bool zeros = false;                // Each group has a zero point. Otherwise that is 8.
  DataType scales = DataType::bf16;  // Or f16.
  bool reordered = false;            // W's columns are sorted by group, and A's must be gathered to match.

  bool operator==(const WeightGroup&) const = default;
};

}  // namespace kw
