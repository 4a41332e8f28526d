// The memory traffic and synchronisation of a loop, in terms that a plan and a disassembly share.
#pragma once

#include "compile/code_object.hpp"
#include "ir/kernel.hpp"

namespace kw::compile {

struct LoopEvent {
  enum Kind : uint8_t {
    load_window,
    copy_window,
    move_tile,
    barrier,
    await_memory,  // vmcnt.
    await_tiles,   // tensorcnt.
    await_shared,  // For all of the wave's accesses.
    shared_access,
    global_access,  // Any other that vmcnt counts.
  };

  Kind kind;
  int pending = 0;  // What a wait leaves in flight.

  [[nodiscard]] bool is_copy() const { return kind <= move_tile; }
  [[nodiscard]] bool is_landmark() const { return kind <= barrier; }  // The compiler may neither add nor drop one.
  [[nodiscard]] bool is_wait() const { return kind >= await_memory && kind <= await_shared; }
  bool operator==(const LoopEvent&) const = default;
};

using LoopEvents = std::vector<LoopEvent>;

bool has_matrix_instructions(const ir::Kernel& kernel);

/// Of each innermost loop that holds `mma` operations or, in a kernel with none, that multiplies from shared memory.
std::vector<LoopEvents> planned_loops(const ir::Kernel& kernel);

LoopEvents events_of(const Instructions& loop);

/// The copies, barriers and waits: "4 x copy_window, vmcnt(4), await_shared, barrier".
std::string describe(const LoopEvents& events);

}  // namespace kw::compile
