#pragma once

#include "ir/builder.hpp"

namespace kw::recipe {

/// The lane's number, as a value that the compiler cannot foresee. It would otherwise work an epilogue's addresses out
/// before the first tile, and keep them through the main loop.
inline ir::Value fresh_lane(ir::Builder& b) {
  const ir::Registers lane = b.registers("lane", ir::Type::i32, 1);
  lane.set(b.lane());
  b.settle(lane);
  return lane.get();
}

}  // namespace kw::recipe
