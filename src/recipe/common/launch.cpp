#include "recipe/common/launch.hpp"

namespace kw::recipe {

using ir::Expr;
using ir::Value;

void join_kernel_chain(ir::Builder& b, const Target& target, const ir::Values& offsets) {
  if (!target.can.dependent_launch) return;
  for (const Value value : offsets) {
    const ir::Registers ready = b.registers("ready", ir::Type::i64, 1);
    ready.set(value);
    b.settle(ready);
  }
  const Value early = b.parameter("start_next_early", Expr::symbol(ir::kStartNextEarly));
  if (offsets.empty()) {
    b.await_previous_kernel();
  } else {
    // The compiler moves a wait to the top of its basic block, and a loop gives it one of its own.
    b.loop(b.parameter("once", 1), [&](Value /*turn*/) { b.await_previous_kernel(); });
  }
  b.when(not_equal(early, 0), [&] { b.start_next_kernel(); });
}

ir::Launch make_launch(ir::Builder& b, const Target& target, const TileOrder& order,
                       const std::optional<Expr>& clusters) {
  const Expr count = clusters.value_or(order.count());
  ir::Launch launch{.kernel = b.finish(), .overlaps = target.can.dependent_launch ? Expr::symbol(ir::kOverlaps) : 0};
  launch.blocks = count * launch.kernel.cluster;
  for (const Expr& corner : order.corners()) launch.corner_clusters.push_back(corner % count);
  return launch;
}

}  // namespace kw::recipe
