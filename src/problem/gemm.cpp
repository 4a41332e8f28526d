#include "problem/gemm.hpp"

#include <algorithm>
#include <array>

namespace kw {
namespace {

Matrix lay_out(const Storage& storage, int64_t batch, int64_t outer, int64_t inner) {
  const int64_t rows = storage.transposed ? inner : outer;
  const int64_t columns = storage.transposed ? outer : inner;
  const int64_t leading = storage.leading.value_or(columns);
  const int64_t tight = batch > 1 ? checked_multiply(rows, leading) : 0;
  const int64_t batch_stride = batch > 1 ? storage.batch_stride.value_or(tight) : 0;
  return {storage.type, storage.transposed, batch, rows, columns, leading, batch_stride, storage.alignment};
}

bool matrices_overlap(const Matrix& matrix) {
  if (matrix.batch <= 1 || matrix.span() == 0) return false;
  const bool stacked = matrix.batch_stride >= (matrix.rows - 1) * matrix.leading + matrix.columns;
  const bool interleaved = matrix.batch_stride >= matrix.columns &&
                           matrix.leading >= (matrix.batch - 1) * matrix.batch_stride + matrix.columns;
  return !stacked && !interleaved;
}

void validate_tensor(const std::string& name, const Matrix& matrix) {
  constexpr int64_t kMostBytes = int64_t{1} << 56;
  constexpr int64_t kMostLeading = int64_t{1} << 36;
  if (matrix.leading < matrix.columns) {
    bad_input("ld{0}={1} is less than the {2} elements of a row of {0}. Give at least {2}.", name, matrix.leading,
              matrix.columns);
  }
  if (matrix.leading > kMostLeading) {
    bad_input("ld{}={} is too large. Give at most {}.", name, matrix.leading, kMostLeading);
  }
  if (matrix.batch_stride < 0) bad_input("stride_{}={} is negative. Give 0 or more.", name, matrix.batch_stride);
  const int element = bytes_of(matrix.type);
  if (matrix.alignment < element || !std::has_single_bit(static_cast<unsigned>(matrix.alignment))) {
    bad_input("align_{}={} does not suit {}. Give a power of two, {} bytes or more.", name, matrix.alignment,
              name_of(matrix.type), element);
  }
  if (std::max({matrix.span(), matrix.batch_stride}) > kMostBytes / element) {
    bad_input(
        "the size of {} overflows the limit of 2^56 bytes: it has {} x {} rows, {} elements apart. Use smaller "
        "sizes or strides.",
        name, matrix.batch, matrix.rows, matrix.leading);
  }
}

void validate_types(const GemmProblem& problem) {
  const DataType input = problem.a.type;
  if (input == DataType::f32 || problem.w.type != input) {
    fail(ErrorKind::unsupported, "a={} with w={}: both inputs must be bf16, or both f16.", name_of(input),
         name_of(problem.w.type));
  }
  if (problem.d.type != input && problem.d.type != DataType::f32) {
    fail(ErrorKind::unsupported, "out={0} with {1} inputs: the output must be {1} or f32.", name_of(problem.d.type),
         name_of(input));
  }
}

}  // namespace

std::span<const std::string_view> spellings(Activation /*tag*/) {
  static constexpr std::array<std::string_view, 5> kNames = {"none", "relu", "gelu", "gelu_tanh", "silu"};
  return kNames;
}

int64_t Matrix::span() const {
  if (batch == 0 || rows == 0 || columns == 0) return 0;
  return checked_add(checked_add(checked_multiply(batch - 1, batch_stride), checked_multiply(rows - 1, leading)),
                     columns);
}

double GemmProblem::flops() const {
  return 2.0 * static_cast<double>(batch) * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k);
}

std::map<std::string, Matrix> GemmProblem::tensors() const {
  std::map<std::string, Matrix> all = {
      {"a", lay_out(a, batch, m, k)}, {"w", lay_out(w, batch, n, k)}, {"d", lay_out(d, batch, m, n)}};
  if (reads_c()) all.emplace("c", lay_out(c, batch, m, n));
  if (bias) all.emplace("bias", lay_out({.type = *bias, .alignment = bytes_of(*bias)}, 1, 1, n));
  return all;
}

std::map<std::string, int64_t> GemmProblem::sizes() const {
  std::map<std::string, int64_t> all = {{"m", m}, {"n", n}, {"k", k}, {"batch", batch}};
  for (const auto& [name, matrix] : tensors()) {
    if (name == "bias") continue;
    all["ld" + name] = matrix.leading;
    all["stride_" + name] = matrix.batch_stride;
  }
  return all;
}

void validate(const GemmProblem& problem) {
  const std::array<std::pair<const char*, int64_t>, 4> extents = {
      {{"m", problem.m}, {"n", problem.n}, {"k", problem.k}, {"batch", problem.batch}}};
  for (const auto& [name, extent] : extents) {
    if (extent < 0 || extent > kMaxExtent) {
      bad_input("{}={} is {}. Give a value from 0 to {}.", name, extent, extent < 0 ? "negative" : "too large",
                kMaxExtent);
    }
  }
  const std::map<std::string, Matrix> tensors = problem.tensors();
  for (const auto& [name, matrix] : tensors) validate_tensor(name, matrix);
  if (const Matrix& d = tensors.at("d"); matrices_overlap(d)) {
    bad_input("stride_d={} makes the matrices of the output overlap. Give at least {}.", d.batch_stride,
              (d.rows - 1) * d.leading + d.columns);
  }
  validate_types(problem);
}

}  // namespace kw
