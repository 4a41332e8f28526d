#pragma once

#include <vector>

#include "ir/kernel.hpp"

namespace kw::emulator {

/// Where each value and register array lives in a warp's storage. Values whose lives do not overlap share a place,
/// which keeps the storage of an unrolled epilogue small enough for the cache.
struct Slots {
  explicit Slots(const ir::Kernel& kernel);

  struct Slot {
    int cell = 0;    // The first: a uniform value has one, any other one for each lane.
    int mask = 0;    // Of a lane's number, to give its cell.
    int number = 0;  // Among all the places.
  };

  std::vector<Slot> values;
  std::vector<int> arrays;  // The number of each one's first register.
  int value_cells = 0;
  int numbers = 0;
  int registers = 0;
};

}  // namespace kw::emulator
