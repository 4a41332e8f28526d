// D[M,N] = activation(alpha * A[M,K] * W[N,K]^T + beta * C + bias), for each matrix of a batch.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "problem/gemm/activation.hpp"
#include "problem/matrix.hpp"

namespace kw {

/// Which elements of an input share a scale. The first three kinds of scale are f32.
enum class Scaling : uint8_t {
  none,
  tensor,
  row,
  block128,  // 128 along K, in one row of A or in 128 rows of W.
  mx,        // `mx_block` along K in one row. The MX types always have it, and no other can.
};
std::span<const std::string_view> spellings(Scaling tag);

/// How many rows, and how much of K, share one scale. 0 stands for all.
struct ScaleBlock {
  int rows;
  int depth;

  [[nodiscard]] int64_t row_of(int64_t outer) const { return rows == 0 ? 0 : outer / rows; }
  [[nodiscard]] int64_t column_of(int64_t k) const { return depth == 0 ? 0 : k / depth; }
};

struct GemmProblem {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  Storage a;
  Storage w;
  Storage c;
  Storage d;
  std::optional<DataType> bias;  // One value for each column of D.
  float alpha = 1;
  float beta = 0;  // With 0, C is never read.
  Activation activation = Activation::none;

  Scaling a_scaling = Scaling::none;
  Scaling w_scaling = Scaling::none;
  Storage a_scale;  // Their types and alignments follow from the scaling.
  Storage w_scale;
  int mx_block = 32;
  bool fast_accum = false;       // fp8 sums stay in the tensor cores' short accumulators.
  bool wide_scales = false;      // Packed MXFP4 takes the slower decode, which serves any scale code.
  bool batch_invariant = false;  // A row's bits do not depend on M, or on the batch.

  /// Sets both input types, with the scaling that an MX type brings.
  void set_inputs(DataType of_a, DataType of_w);

  /// `input` is "a" or "w".
  [[nodiscard]] Scaling scaling(std::string_view input) const { return input == "a" ? a_scaling : w_scaling; }
  [[nodiscard]] ScaleBlock scale_block(std::string_view input) const;

  /// Whether W is MXFP4 in packed tiles, which hold its scales too.
  [[nodiscard]] bool packed_mxfp4() const { return w.type == DataType::mxfp4 && w.shuffle == Shuffle::packed; }
  [[nodiscard]] bool reads_c() const { return beta != 0; }
  [[nodiscard]] bool empty() const { return m == 0 || n == 0 || batch == 0; }
  [[nodiscard]] double flops() const;

  /// The tensors that the operation touches, by the names that plans give them: a, w and d, and if they are used c,
  /// bias, a_scale and w_scale.
  [[nodiscard]] std::map<std::string, Matrix> tensors() const;

  /// The run-time sizes, by the names that plans and problem lines give them. Strides count units.
  [[nodiscard]] std::map<std::string, int64_t> sizes() const;
};

/// Throws unless the sizes, strides and types make sense together.
void validate(const GemmProblem& problem);

}  // namespace kw
