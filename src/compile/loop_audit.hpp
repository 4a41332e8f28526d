// The verifier's verdict is on the plan. It holds for the binary only if the compiler has kept the plan's order.
#pragma once

#include "compile/loop_events.hpp"
#include "ir/plan.hpp"

namespace kw::compile {

/// Why `compiled` is not the loop that was planned, from whichever point of it the compiler has chosen to start.
///   loop_order        the copies and barriers differ
///   loop_wait         a wait of the plan's is not between the same copies and barriers
///   unawaited_shared  shared memory is accessed between a wait for it and the barrier
///   drained_prefetch  a wait of the compiler's own ends copies into shared memory that the plan leaves in flight
std::optional<ir::Rejection> audit_loop(const LoopEvents& planned, const LoopEvents& compiled);

}  // namespace kw::compile
