// How a kernel takes its place on a stream.
#pragma once

#include "ir/plan.hpp"
#include "recipe/common/tile_order.hpp"
#include "target/target.hpp"

namespace kw::recipe {

/// Waits for the previous kernel on the stream, and lets the next one start if the config says `early`. The compiler
/// is asked to work out `offsets` first, which hides that behind the previous kernel.
void join_kernel_chain(ir::Builder& b, const Target& target, const ir::Values& offsets = {});

/// The same for a plan's last kernel, which only adds up what the one before it left in the workspace. Unless the
/// config says `off`, it lets the next kernel start and prefetch even before it waits. All that came before the plan
/// has ended by then.
void join_kernel_chain_last(ir::Builder& b, const Target& target, const ir::Values& offsets = {});

/// For a warp that has asked for its last tile: lets the next kernel start, unless the config says `off`.
void start_next_late(ir::Builder& b);

/// The launch of a finished kernel with one cluster for each tile of `order`, or only `clusters` that loop over them.
ir::Launch make_launch(ir::Builder& b, const Target& target, const TileOrder& order,
                       const std::optional<ir::Expr>& clusters = std::nullopt);

}  // namespace kw::recipe
