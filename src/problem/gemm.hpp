// D[M,N] = activation(alpha * A[M,K] * W[N,K]^T + beta * C + bias), for each matrix of a batch.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/arithmetic.hpp"
#include "base/data_type.hpp"

namespace kw {

enum class Activation : uint8_t { none, relu, gelu, gelu_tanh, silu };
std::span<const std::string_view> spellings(Activation tag);

/// Kernels index rows and columns in 32 bits; this leaves room for a cluster of tiles past the edge.
constexpr int64_t kMaxExtent = (int64_t{1} << 31) - (1 << 16);

/// No kernel gains from a pointer that is aligned to more bytes than this.
constexpr int kFullAlignment = 16;

/// How one tensor is stored. Strides count elements; what is left unset is as tight as it can be.
struct Storage {
  DataType type = DataType::bf16;
  bool transposed = false;  // A as [K,M], or W as [K,N].
  std::optional<int64_t> leading;
  std::optional<int64_t> batch_stride;
  int alignment = kFullAlignment;  // Of the pointer, in bytes.
};

/// A tensor as it lies in memory: `batch` matrices of `rows` runs of `columns` adjacent elements.
struct Matrix {
  DataType type;
  bool transposed;
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  int alignment;

  /// Elements from the first to the last, gaps included.
  [[nodiscard]] int64_t span() const;
  [[nodiscard]] int64_t bytes() const { return checked_multiply(span(), bytes_of(type)); }

  /// The offset of the logical element [outer, inner]: [m, k] of A, [n, k] of W, [m, n] of C and D.
  [[nodiscard]] int64_t offset(int64_t plane, int64_t outer, int64_t inner) const {
    return plane * batch_stride + (transposed ? inner * leading + outer : outer * leading + inner);
  }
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

  [[nodiscard]] bool reads_c() const { return beta != 0; }
  [[nodiscard]] bool empty() const { return m == 0 || n == 0 || batch == 0; }
  [[nodiscard]] double flops() const;

  /// The tensors that the operation touches, by the names that plans give them: a, w, d, and c and bias if used.
  [[nodiscard]] std::map<std::string, Matrix> tensors() const;

  /// The run-time sizes, by the names that plans and problem lines give them.
  [[nodiscard]] std::map<std::string, int64_t> sizes() const;
};

/// Throws unless the sizes, strides and types make sense together.
void validate(const GemmProblem& problem);

}  // namespace kw
