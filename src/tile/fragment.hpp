// Reading a matrix instruction's lane maps.
#pragma once

#include "ir/builder.hpp"

namespace kw::tile {

template <typename Index>
struct Position {
  Index row;
  Index column;
};

/// Where this lane's first element lies.
Position<ir::Value> lane_position(ir::Builder& b, const LaneMap& map);

/// How far element `index` lies from the lane's first.
Position<int> element_position(const LaneMap& map, int index);

/// How many consecutive elements of a lane are neighbours in a row.
int adjacent_elements(const LaneMap& map);

}  // namespace kw::tile
