#include "tile/fragment.hpp"

namespace kw::tile {
namespace {

template <typename Index>
Position<Index> locate(const std::vector<Digit>& digits, Index number, Index zero) {
  Position<Index> position{zero, zero};
  for (const Digit& digit : digits) {
    const Index value = number % digit.extent;
    if (digit.row_step != 0) position.row = position.row + value * digit.row_step;
    if (digit.column_step != 0) position.column = position.column + value * digit.column_step;
    number = number / digit.extent;
  }
  return position;
}

}  // namespace

Position<ir::Value> lane_position(ir::Builder& b, const LaneMap& map) {
  return locate(map.lane, b.lane(), b.integer(0));
}

Position<int> element_position(const LaneMap& map, int index) { return locate(map.element, index, 0); }

int adjacent_elements(const LaneMap& map) {
  const Digit& lowest = map.element.front();
  return lowest.row_step == 0 && lowest.column_step == 1 ? lowest.extent : 1;
}

}  // namespace kw::tile
