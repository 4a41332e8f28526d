// Small problems that run the same plan as a real one and visit its edges.
#pragma once

#include <vector>

#include "ir/plan.hpp"
#include "problem/gemm.hpp"

namespace kw::verify {

/// How a plan cuts up its problem.
struct Tiling {
  int m = 0;
  int n = 0;
  int k = 0;
  int stages = 2;
  int split_k = 1;
  bool split_at_run_time = false;  // The kernels then serve any number of parts.
  int cluster_m = 1;
  int cluster_n = 1;
  int distinct_steps = 0;  // How many steps at the start of a tile each run code of their own.
};

struct Witness {
  GemmProblem problem;

  /// The problem's, and run-time arguments to suit: a machine so small that a persistent block gets several tiles,
  /// and bands so short that there are several.
  ir::Sizes sizes;

  /// If not 0, the inputs are 0 but at multiples of this along K, and their sums depend on the order of adding.
  /// No reference can judge those. They show whether an output that is written twice gets the same bits.
  int cancelling_depth = 0;
};

/// Each has the types and the alignments of `real`, and meets the plan's preconditions. None depends on its sizes.
std::vector<Witness> witnesses(const GemmProblem& real, const ir::Plan& plan, const Tiling& tiling);

}  // namespace kw::verify
