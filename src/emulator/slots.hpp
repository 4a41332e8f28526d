#pragma once

#include <vector>

#include "ir/kernel.hpp"

namespace kw::emulator {

/// Where each value and register array lives in a warp's storage. Values whose lives do not overlap share a place,
/// which keeps the storage of an unrolled epilogue small enough for the cache.
struct Slots {
  explicit Slots(const ir::Kernel& kernel);

  std::vector<int> values;  // One cell for a uniform value, else one for each lane.
  std::vector<int> arrays;
  int value_cells = 0;
  int array_cells = 0;
};

}  // namespace kw::emulator
