// Where AMD's 16 x 16 matrix instructions keep things. Lane l has row l % 16 of both operands, and that column of the
// sums. Its group is l / 16.
#pragma once

#include <algorithm>

#include "base/data_type.hpp"

namespace kw::emulator {

/// The k of a lane's element, numbered from the low bits of its first register. RDNA4 is the chip with 32 lanes and a
/// depth of 16.
constexpr int depth_in_operand(int lanes, int depth, DataType type, int lane, int element) {
  const int groups = lanes / 16;
  const int chunk_bytes = lanes == 32 && depth == 16 ? 8 : 16;
  const int chunk = std::min(depth / groups, chunk_bytes * elements_in_unit(type) / bytes_of(type));
  return (element / chunk * groups + lane / 16) * chunk + element % chunk;
}

constexpr int row_of_sum(int lanes, int lane, int index) { return lane / 16 * (256 / lanes) + index; }

}  // namespace kw::emulator
