// How a problem's tensors lie in memory.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/data_type.hpp"

namespace kw {

/// docs/quantised.md gives the layouts.
enum class Shuffle : uint8_t {
  none,
  packed,  // W as `pack_weight` writes it.
  aiter,   // aiter's weight shuffle, or for e8m0 its scale shuffle.
};

/// Kernels index rows and columns in 32 bits; this leaves room for a cluster of tiles past the edge.
constexpr int64_t kMaxExtent = (int64_t{1} << 31) - (1 << 16);

/// No kernel gains from a pointer that is aligned to more bytes than this.
constexpr int kFullAlignment = 16;

/// How one tensor is stored. Strides count elements; what is left unset is as tight as it can be.
struct Storage {
  DataType type = DataType::bf16;
  bool transposed = false;  // Its last two dimensions are swapped: A as [K,M], say.
  std::optional<int64_t> leading;
  std::optional<int64_t> batch_stride;
  int alignment = kFullAlignment;  // Of the pointer, in bytes.
  Shuffle shuffle = Shuffle::none;
  std::optional<int64_t> head_stride;  // Attention only.
};

/// A tensor as it lies in memory: `batch` matrices of `rows` runs of `columns` adjacent units, which are elements or
/// pairs of 4-bit codes. A shuffled one counts its padding.
struct Matrix {
  DataType type;
  bool transposed;
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  int alignment;
  Shuffle shuffle = Shuffle::none;
  int64_t heads = 1;  // Each entry of the batch has so many matrices. Planes count through them first.
  int64_t head_stride = 0;

  [[nodiscard]] int64_t planes() const { return batch * heads; }
  [[nodiscard]] int64_t start_of(int64_t plane) const {
    return heads == 1 ? plane * batch_stride : plane / heads * batch_stride + plane % heads * head_stride;
  }

  /// Units from the first to the last, gaps included.
  [[nodiscard]] int64_t span() const;
  [[nodiscard]] int64_t bytes() const { return checked_multiply(span(), bytes_of(type)); }

  /// True unless each stride steps over all that the smaller ones reach.
  [[nodiscard]] bool may_overlap_itself() const;

  /// The offset of the logical unit [outer, inner]: [m, k] of A, [n, k] of W, [m, n] of C and D, and [row, block] of
  /// scales. Packed 4-bit weights have none, since their pairs do not stay together.
  [[nodiscard]] int64_t offset(int64_t plane, int64_t outer, int64_t inner) const {
    if (shuffle == Shuffle::aiter) return start_of(plane) + aiter_offset(outer, inner);
    return start_of(plane) + (transposed ? inner * leading + outer : outer * leading + inner);
  }
  [[nodiscard]] int64_t aiter_offset(int64_t outer, int64_t inner) const;
};

/// One matrix with no gaps, which is aligned to an element.
Matrix packed_matrix(DataType type, int64_t rows, int64_t columns);

/// Adds ldq and stride_q, for each tensor such as q.
void add_strides(std::map<std::string, int64_t>& sizes, const std::map<std::string, Matrix>& tensors);

/// The bytes of each tensor of a problem, by name.
using HostTensors = std::map<std::string, std::vector<std::byte>>;

/// Throws unless its strides and alignment make sense, and its size is within bounds.
void validate_tensor(const std::string& name, const Matrix& matrix);

/// The most bytes, up to 16, that the start of every row is aligned to.
int row_alignment(const Matrix& matrix);

/// The same, if every row must also be a multiple of it long.
int whole_bytes(const Matrix& matrix);

}  // namespace kw
