// Putting a solution through the verifier, and remembering that it passed.
#pragma once

#include "compile/cache.hpp"
#include "runtime/layer.hpp"
#include "runtime/solution.hpp"
#include "verify/verify.hpp"

namespace kw::runtime {

struct Verdict {
  std::optional<verify::Finding> finding;

  // Missing if the witnesses' pass came from a cache.
  std::optional<double> hazard_ms;  // With the corners.
  std::optional<double> numeric_ms;
};

struct Scrutiny {
  bool cached = true;  // Take an earlier pass of the same plan by the same version of Kernwright.
  bool full = false;   // Also run the problem itself, as a witness. It must be `small_enough_to_run`.
};

/// The witness shapes, and the corners of the real shape.
Verdict verdict_on(const Solution& solution, Scrutiny scrutiny = {});

/// A finding is an internal error.
void require_verified(const Solution& solution);

/// The same, and then what spares another process the witnesses.
compile::CacheEntry proof_of(const Solution& solution);

/// The same for the corners of a very large size with this layout: the witnesses are small, so what only overflows far
/// from the origin must be looked for there. Gives what spares another process that, unless its own is larger.
std::optional<compile::CacheEntry> require_sound_far_corners(const Solution& solution, const Layout& layout);

/// The same checks, never cached, on a plan that stands in for the solution's.
std::optional<verify::Finding> finding_in(const ir::Plan& mutant, const Solution& solution);

bool small_enough_to_run(const Problem& problem);

}  // namespace kw::runtime
