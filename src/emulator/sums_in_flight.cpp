// The registers of a wgmma belong to the tensor cores from its issue until a wait covers it. The compiler knows
// nothing of that, so on both sides only a pin keeps ordinary uses where the recipe put them.
#include "emulator/hazards.hpp"
#include "emulator/operations.hpp"

namespace kw::emulator {
namespace {

using ir::Opcode;
using race::kNoSite;

[[noreturn]] void clash(const Step& step, const char* kind, const char* text, race::Site other) {
  const int64_t index = step.op.code == Opcode::wgmma ? 0 : step.op.immediate;
  throw Fault(kind, text, Spot::indexed(step.machine.kernel.arrays[step.op.array].name, index),
              step.machine.hazards->site(other));
}

void use(const Step& step, SumsState& sums) {
  if (sums.issued != kNoSite) {
    clash(step, "register_in_flight",
          sums.group > step.warp.retired_groups ? "no wait covers" : "no pin follows the wait that covers",
          sums.issued);
  }
  const bool writes = step.op.code == Opcode::write_register || step.op.code == Opcode::mma;
  if (sums.touched == kNoSite) sums.touched = step.machine.hazards->note(step);
  if (writes && sums.written == kNoSite) sums.written = step.machine.hazards->note(step);
}

void issue(const Step& step, SumsState& sums) {
  if (sums.written != kNoSite) clash(step, "missing_fence", "needs a pin and then a wgmma fence after", sums.written);
  if (sums.touched != kNoSite) clash(step, "missing_fence", "needs a wgmma fence after", sums.touched);
  sums = {step.warp.committed_groups + 1, step.machine.hazards->note(step)};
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
    case Opcode::wgmma: return issue(step, all[step.op.array]);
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
