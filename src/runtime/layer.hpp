// A layer is a problem whose sizes change from one step of a server to the next: a GEMM's M, or attention's batch and
// lengths. One binary serves all those sizes, so what is known of some says much about the rest.
#pragma once

#include <array>

#include "problem/problem.hpp"

namespace kw::runtime {

/// The sizes that change: a GEMM's batch and M, or attention's batch, queries and keys. The rest are 1.
using Extents = std::array<int64_t, 3>;

/// All that a kernel assumes of the strides, such as their alignment, as small numbers.
using Layout = std::array<uint8_t, 24>;

/// Whether their kernels multiply alike and all their other sizes are equal. Types, strides and epilogues may differ.
bool same_layer(const Problem& left, const Problem& right);

/// Whether `problem` would be of the same layer if it had the other's batch, too.
bool same_layer_at_other_sizes(const Problem& problem, const Problem& other);

/// Of two problems of one layer, the largest factor between their sizes. 1 only if those are equal.
double distance(const Problem& left, const Problem& right);

Extents extents_of(const Problem& problem);
Layout layout_of(const Problem& problem);

/// The strides that depend on the new sizes become packed ones. Nothing if the layer cannot have those sizes.
std::optional<Problem> resized(const Problem& problem, const Extents& extents);

/// The problem at these sizes, or just below them if that gives it the layout, and so the kernels.
std::optional<Problem> with_layout_near(const Problem& problem, const Extents& extents, const Layout& layout);

/// With the sizes and strides of a text such as "m=77 lda=4096". Strides that it leaves out stay as they were given.
Problem with_sizes(const Problem& problem, std::string_view sizes);

/// The same, but the strides that depend on the sizes become packed ones, as with `resized`.
Problem with_largest_sizes(const Problem& problem, std::string_view sizes);

/// The same for all of a layer's problems that need the same binaries.
Problem at_a_usual_size(const Problem& problem);

/// Sizes from the least to the greatest that servers meet.
std::vector<Problem> across_sizes(const Problem& problem);

/// Sizes that between them need every binary that one config has for the layer.
std::vector<Problem> across_alignments(const Problem& problem);

/// A few problems that stand for this one in any batch. They are the same whichever batch it comes with.
std::vector<Problem> in_typical_batches(const Problem& problem);

/// Neighbouring sizes share a few configs. These are the largest of the problem's range.
Extents range_of(const Problem& problem);

/// The sizes of a range whose best configs all its sizes choose among. That bounds a layer's kernels.
std::vector<Extents> anchors_of(const Problem& largest_of_a_range);

/// At least one size in each range and layout up to `most`. Unless it is ragged, sizes that are equal in `first` stay
/// equal.
std::vector<Extents> extents_up_to(const Problem& first, const Problem& most);

}  // namespace kw::runtime
