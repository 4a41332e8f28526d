// A GEMM whose rows come in groups, each with a matrix of weights of its own, or whose activation is gated. The same
// kernels serve both. docs/experts.md has the rules.
#pragma once

#include "problem/gemm/text.hpp"

namespace kw {

/// Of a grouped GEMM, and the experts of a layer. One block counts them in its shared memory.
constexpr int64_t kMostGroups = 8192;

struct GroupedProblem {
  /// M counts the rows of all groups, and N those of one matrix of W. Its batch is 1, but the batch strides of W and of
  /// its scales lead from group to group.
  GemmProblem gemm;

  int64_t groups = 0;  // With 0 there are no offsets, and one matrix serves all rows.

  static constexpr bool batch_invariant = false;  // Every config gives the same bits, so there is nothing to ask for.

  [[nodiscard]] int64_t matrices() const { return std::max<int64_t>(groups, 1); }
  [[nodiscard]] int64_t columns() const { return is_gated(gemm.activation) ? gemm.n / 2 : gemm.n; }  // Of D.
  [[nodiscard]] bool empty() const { return gemm.empty(); }
  [[nodiscard]] double flops() const { return gemm.flops(); }

  /// All rows times every group's weights, with no activation. That describes the weights, as for packing them.
  [[nodiscard]] GemmProblem as_batch() const;

  /// Those of a GEMM, with a row of the bias for each group, and offsets.
  [[nodiscard]] std::map<std::string, Matrix> tensors() const;

  /// The run-time sizes, by the names that plans give them.
  [[nodiscard]] std::map<std::string, int64_t> sizes() const;
};

/// Throws unless the sizes, strides and types make sense together.
void validate(const GroupedProblem& problem);

std::vector<ProblemField> fields_of(const GroupedProblem& problem);
std::string to_text(const GroupedProblem& problem);

/// Whether what follows the word "gemm" has groups or a gated activation.
bool is_grouped(std::string_view keys);

/// Reads and validates such keys.
GroupedProblem parse_grouped(std::string_view keys);

}  // namespace kw
