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
  int cluster_m = 1;
  int cluster_n = 1;
};

struct Witness {
  GemmProblem problem;
  ir::Sizes sizes;  // The problem's, on a machine so small that a persistent block gets several tiles.
};

/// Each has the types and the alignments of `real`, and meets the plan's preconditions. None depends on its sizes.
std::vector<Witness> witnesses(const GemmProblem& real, const ir::Plan& plan, const Tiling& tiling);

}  // namespace kw::verify
