#include "recipe/common/launch.hpp"

namespace kw::recipe {

using ir::Expr;
using ir::Value;

namespace {

void start_next_if(ir::Builder& b, const char* symbol) {
  b.when(not_equal(b.parameter(symbol, Expr::symbol(symbol)), 0), [&] { b.start_next_kernel(); });
}

void await_previous(ir::Builder& b, const ir::Values& offsets) {
  for (const Value value : offsets) {
    const ir::Registers ready = b.registers("ready", ir::Type::i64, 1);
    ready.set(value);
    b.settle(ready);
  }
  if (offsets.empty()) {
    b.await_previous_kernel();
  } else {
    // The compiler moves a wait to the top of its basic block, and a loop gives it one of its own.
    b.loop(b.parameter("once", 1), [&](Value /*turn*/) { b.await_previous_kernel(); });
  }
}

}  // namespace

void join_kernel_chain(ir::Builder& b, const Target& target, const ir::Values& offsets) {
  if (!target.can.dependent_launch) return;
  await_previous(b, offsets);
  start_next_if(b, ir::kStartNextEarly);
}

void join_kernel_chain_last(ir::Builder& b, const Target& target, const ir::Values& offsets) {
  if (!target.can.dependent_launch) return;
  start_next_if(b, ir::kOverlaps);
  await_previous(b, offsets);
}

void start_next_late(ir::Builder& b) { start_next_if(b, ir::kOverlaps); }

ir::Launch make_launch(ir::Builder& b, const Target& target, const TileOrder& order,
                       const std::optional<Expr>& clusters) {
  const Expr count = clusters.value_or(order.count());
  ir::Launch launch{.kernel = b.finish(), .overlaps = target.can.dependent_launch ? Expr::symbol(ir::kOverlaps) : 0};
  launch.blocks = count * launch.kernel.cluster;
  for (const Expr& corner : order.corners()) launch.corner_clusters.push_back(corner % count);
  return launch;
}

}  // namespace kw::recipe
