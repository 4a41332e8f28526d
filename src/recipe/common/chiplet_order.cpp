#include "recipe/common/chiplet_order.hpp"

namespace kw::recipe {

using ir::Expr;
using ir::Value;

ChipletOrder::ChipletOrder(ir::Builder& b, const Target& target, const TileOrder& order)
    : b_(b),
      renumbers_(target.chiplets > 1),
      chiplets_(Expr::symbol(ir::kChiplets)),
      run_(floor_divide(order.count(), chiplets_)) {}

Value ChipletOrder::tile() const {
  if (!renumbers_) return b_.block();
  const auto [turn, chiplet] = tile::Divisor(b_, "chiplets", chiplets_).divide(b_.block());
  const Value run = b_.parameter("run_of_a_chiplet", run_);
  return select(equal(turn, run), b_.block(), chiplet * run + turn);
}

void ChipletOrder::move_corners(ir::Launch& launch) const {
  if (!renumbers_) return;
  const Expr run = max(run_, 1);
  for (Expr& corner : launch.corner_clusters) {
    const Expr in_last_turn = min(max(corner + 1 - run_ * chiplets_, 0), 1);
    corner = corner * in_last_turn + (corner % run * chiplets_ + floor_divide(corner, run)) * (1 - in_last_turn);
  }
}

}  // namespace kw::recipe
