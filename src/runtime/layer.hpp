// A layer is a problem whose sizes change from one step of a server to the next: a GEMM's M, or attention's batch and
// lengths. One binary serves all those sizes, so what is known of some says much about the rest.
#pragma once

#include "problem/problem.hpp"

namespace kw::runtime {

/// Whether their kernels multiply alike and all their other sizes are equal. Types, strides and epilogues may differ.
bool same_layer(const Problem& left, const Problem& right);

/// Of two problems of one layer, the largest factor between their sizes. 1 only if those are equal.
double distance(const Problem& left, const Problem& right);

// The strides that depend on the new sizes become packed ones.
GemmProblem resized(GemmProblem problem, int64_t m);
AttentionProblem resized(AttentionProblem problem, int64_t batch, int64_t seq_q, int64_t seq_kv);

/// Sizes from the least to the greatest that servers meet.
std::vector<Problem> across_sizes(const Problem& problem);

/// Sizes that between them need every binary that one config has for the layer.
std::vector<Problem> across_alignments(const Problem& problem);

/// A few problems that stand for this one in any batch. They are the same whichever batch it comes with.
std::vector<Problem> in_typical_batches(const Problem& problem);

}  // namespace kw::runtime
