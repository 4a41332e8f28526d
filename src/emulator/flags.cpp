// Flags in global memory, by which a warp announces its stores to warps of later clusters. The clusters of a launch run
// here one after another, so a flag that no earlier one has set would be awaited for ever.
#include <cstring>

#include "emulator/hazards.hpp"
#include "emulator/operations.hpp"

namespace kw::emulator {
namespace {

// An earlier launch must have cleared it.
Place flag_of(const Step& step) {
  const Place word = step.global_place(step.uniform(0), sizeof(int32_t), sizeof(int32_t));
  Probe probe(step, Probe::reads, race::Track::lanes, 1);
  if (const Undefined undefined = probe.read(word, sizeof(int32_t), 0); undefined.halves != 0)
    throw step.machine.hazards->undefined(undefined.origin, "the flag");
  return word;
}

int64_t cluster_of(const Step& step) { return step.block().index / step.machine.kernel.cluster; }

}  // namespace

void set_flag(const Step& step) {
  Hazards* hazards = step.machine.hazards;
  if (hazards != nullptr) hazards->ordering().converge(step.warp_in_cluster());
  const Place word = flag_of(step);
  const race::Release release{cluster_of(step), step.warp_in_cluster(),
                              hazards == nullptr ? 0 : hazards->global_accesses()};
  int32_t held = step.machine.flags.try_emplace({step.op.tensor, step.uniform(0)}, release).second ? 0 : 1;
  if (word.data != nullptr) std::memcpy(&held, word.data, sizeof held);
  if (held != 0) fault("barrier", "sets flag {}, which is not clear", step.uniform(0));
  held = 1;
  if (word.data != nullptr) std::memcpy(word.data, &held, sizeof held);
}

void await_flag(const Step& step) {
  flag_of(step);
  if (step.machine.mode.period > 0) return;  // Only the corners run, and the cluster that sets it may be none.
  const auto found = step.machine.flags.find({step.op.tensor, step.uniform(0)});
  if (found == step.machine.flags.end() || found->second.cluster == cluster_of(step))
    fault("deadlock", "waits for flag {}, which no earlier cluster sets", step.uniform(0));
  if (step.machine.hazards != nullptr) step.machine.hazards->ordering().acquire(step.warp_in_cluster(), found->second);
}

}  // namespace kw::emulator
