// Small problems that run the same plan as a real one and visit its edges.
#pragma once

#include <vector>

#include "ir/plan.hpp"
#include "problem/problem.hpp"

namespace kw::verify {

/// How a plan cuts up its problem. For attention, m counts rows and n keys.
struct Tiling {
  int m = 0;
  int n = 0;
  int k = 0;
  int stages = 2;
  int split_k = 1;
  bool split_at_run_time = false;  // The kernels then serve any number of parts.
  int cluster_m = 1;
  int cluster_n = 1;
  int distinct_steps = 0;   // How many steps at the start of a tile each run code of their own.
  bool persistent = false;  // A block takes several tiles.
  int widths = 1;           // A grouped GEMM has a main loop for each of so many parts of m.
  bool stream_k = false;
};

/// What an attention witness's scores are like.
enum class Scores : uint8_t {
  level,  // Every key has a weight that shows.
  steep,  // They leap from one tile of keys to the next, and there is a finite bias.
  huge,   // Far too large for f32 to hold their products with the scale exactly.
};

struct Witness {
  Problem problem;

  /// The problem's, and run-time arguments to suit: a machine so small that a persistent block gets several tiles,
  /// and bands so short that there are several.
  ir::Sizes sizes;

  /// If not 0, the inputs are 0 but at multiples of this along K, and their sums depend on the order of adding.
  /// No reference can judge those. They show whether an output that is written twice gets the same bits.
  int cancelling_depth = 0;

  /// The block scales are so large that their products overflow, and the codes so small that the results do not.
  bool huge_scales = false;

  Scores scores = Scores::steep;
  int terrace = 48;              // Keys between those leaps.
  std::vector<int32_t> lengths;  // What kv_lens holds. If empty, the last is full and the others vary.

  /// What cu_seqlens_q and cu_seqlens_k hold. If empty, the sequences are of about one size.
  std::vector<int32_t> query_offsets;
  std::vector<int32_t> key_offsets;

  /// What a grouped GEMM's offsets hold, or a layer's topk_ids. If empty, a few groups get most of the rows.
  std::vector<int32_t> routes;
};

/// Each has the types and the alignments of `real`, and meets the plan's preconditions. None depends on its sizes.
std::vector<Witness> witnesses(const Problem& real, const ir::Plan& plan, const Tiling& tiling);

/// Adds the run-time arguments of a witness.
ir::Sizes on_small_machine(ir::Sizes sizes, int compute_units, int parts);

/// Fills the outputs and every gap. As a float of 8 bits or more, or as an e8m0, it is NaN.
constexpr auto kPoison = std::byte{0xff};

}  // namespace kw::verify
