// The registers of a wgmma belong to the tensor cores from its issue until a wait covers it. The compiler knows
// nothing of that, so on both sides only a pin keeps ordinary uses where the recipe put them.
#include "emulator/hazards.hpp"
#include "emulator/operations.hpp"

namespace kw::emulator {
namespace {

using ir::Opcode;
using race::kNoSite;

[[noreturn]] void clash(const Step& step, int array, const char* kind, const char* text, race::Site other) {
  const int64_t index = step.op.instruction != nullptr && step.op.code != Opcode::mma ? 0 : step.op.immediate;
  throw Fault(kind, text, Spot::indexed(step.machine.kernel.arrays[array].name, index),
              step.machine.hazards->site(other));
}

void use(const Step& step, SumsState& sums) {
  const bool covered = sums.group <= step.warp.retired_groups;
  if (sums.issued != kNoSite && !(sums.only_read && covered)) {
    clash(step, step.op.array, "register_in_flight", covered ? "no pin follows the wait that covers" : "no wait covers",
          sums.issued);
  }
  const bool writes = step.op.code == Opcode::write_register || step.op.code == Opcode::mma;
  if (sums.touched == kNoSite) sums.touched = step.machine.hazards->note(step);
  if (writes && sums.written == kNoSite) sums.written = step.machine.hazards->note(step);
}

void lock(const Step& step, int array) {
  SumsState& sums = step.warp.held.sums[array];
  if (sums.written != kNoSite)
    clash(step, array, "missing_fence", "needs a pin and then a wgmma fence after", sums.written);
  if (sums.touched != kNoSite) clash(step, array, "missing_fence", "needs a wgmma fence after", sums.touched);
  sums = {.group = step.warp.committed_groups + 1,
          .issued = step.machine.hazards->note(step),
          .only_read = array != step.op.array};
}

void issue(const Step& step) {
  lock(step, step.op.array);
  if (step.op.fragments != ir::kNone) lock(step, step.op.fragments);
  ++step.warp.wgmmas;
}

}  // namespace

void follow_sums(const Step& step) {
  Warp& warp = step.warp;
  std::vector<SumsState>& all = warp.held.sums;
  switch (step.op.code) {
    case Opcode::declare_array:
    case Opcode::read_register:
    case Opcode::write_register:
    case Opcode::mma: return use(step, all[step.op.array]);
    case Opcode::wgmma:
    case Opcode::wgmma_from_registers: return issue(step);
    case Opcode::wgmma_commit: ++warp.committed_groups; return;
    case Opcode::wgmma_wait:
      warp.retired_groups = std::max(warp.retired_groups, warp.committed_groups - step.op.immediate);
      return;
    case Opcode::wgmma_fence:
      for (SumsState& sums : all) sums.touched = sums.written;
      return;
    case Opcode::pin_array:
      all[step.op.array].written = kNoSite;
      if (all[step.op.array].group <= warp.retired_groups) all[step.op.array].issued = kNoSite;
      return;
    default: return;
  }
}

}  // namespace kw::emulator
