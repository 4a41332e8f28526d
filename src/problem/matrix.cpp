#include "problem/matrix.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace kw {

int64_t Matrix::aiter_offset(int64_t outer, int64_t inner) const {
  if (type == DataType::e8m0) {
    return outer / 32 * 32 * leading + inner / 8 * 256 + inner % 4 * 64 + outer % 16 * 4 + inner / 4 % 2 * 2 +
           outer / 16 % 2;
  }
  const int run = 16 / bytes_of(type);  // Tiles of 16 rows by 16 bytes, with neighbours along K adjacent.
  return outer / 16 * 16 * leading + inner / run * 16 * run + outer % 16 * run + inner % run;
}

int64_t Matrix::span() const {
  if (batch == 0 || heads == 0 || rows == 0 || columns == 0) return 0;
  const int64_t last_matrix =
      checked_add(checked_multiply(batch - 1, batch_stride), checked_multiply(heads - 1, head_stride));
  return checked_add(checked_add(last_matrix, checked_multiply(rows - 1, leading)), columns);
}

bool Matrix::may_overlap_itself() const {
  std::array<std::pair<int64_t, int64_t>, 3> steps = {{{leading, rows}, {head_stride, heads}, {batch_stride, batch}}};
  std::ranges::sort(steps);
  int64_t reach = columns;
  for (const auto& [stride, count] : steps) {
    if (count > 1 && stride < reach) return span() > 0;
    reach += (count - 1) * stride;
  }
  return false;
}

Matrix packed_matrix(DataType type, int64_t rows, int64_t columns) {
  return {type, false, 1, rows, columns, columns, 0, bytes_of(type)};
}

void add_strides(std::map<std::string, int64_t>& sizes, const std::map<std::string, Matrix>& tensors) {
  for (const auto& [name, matrix] : tensors) {
    sizes["ld" + name] = matrix.leading;
    sizes["stride_" + name] = matrix.batch_stride;
  }
}

void validate_tensor(const std::string& name, const Matrix& matrix) {
  constexpr int64_t kMostBytes = int64_t{1} << 56;
  constexpr int64_t kMostLeading = int64_t{1} << 36;
  const int unit = elements_in_unit(matrix.type);
  if (matrix.leading < matrix.columns) {
    bad_input("ld{0}={1} is less than the {2} elements of a row of {0}. Give at least {2}.", name,
              matrix.leading * unit, matrix.columns * unit);
  }
  if (matrix.leading > kMostLeading && matrix.shuffle != Shuffle::packed) {
    bad_input("ld{}={} is too large. Give at most {}.", name, matrix.leading * unit, kMostLeading * unit);
  }
  if (matrix.batch_stride < 0) bad_input("stride_{}={} is negative. Give 0 or more.", name, matrix.batch_stride);
  if (matrix.head_stride < 0) bad_input("head_stride_{}={} is negative. Give 0 or more.", name, matrix.head_stride);
  const int element = bytes_of(matrix.type);
  if (matrix.alignment < element || !std::has_single_bit(static_cast<unsigned>(matrix.alignment))) {
    bad_input("align_{}={} does not suit {}. Give a power of two, {} bytes or more.", name, matrix.alignment,
              name_of(matrix.type), element);
  }
  if (std::max({matrix.span(), matrix.batch_stride, matrix.head_stride}) > kMostBytes / element) {
    bad_input(
        "the size of {} overflows the limit of 2^56 bytes: it has {} x {} rows, {} elements apart. Use smaller "
        "sizes or strides.",
        name, matrix.planes(), matrix.rows, matrix.leading);
  }
}

int row_alignment(const Matrix& matrix) {
  const int64_t strides = std::gcd(matrix.leading, std::gcd(matrix.batch_stride, matrix.head_stride)) % kFullAlignment *
                          bytes_of(matrix.type);
  return static_cast<int>(std::gcd<int64_t>(std::min(matrix.alignment, kFullAlignment), strides));
}

int whole_bytes(const Matrix& matrix) {
  return static_cast<int>(std::gcd<int64_t>(row_alignment(matrix), matrix.columns * bytes_of(matrix.type)));
}

}  // namespace kw
