#include "problem/gemm/reference.hpp"

namespace kw {

std::vector<double> scaled_values(const GemmProblem& problem, const std::string& name, const HostTensors& data,
                                  int64_t plane) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  const Matrix& matrix = tensors.at(name);
  const std::byte* units = data.at(name).data();
  const int64_t outer = name == "a" ? problem.m : problem.n;
  std::vector<double> values(outer * problem.k);
  for (int64_t i = 0; i < outer; ++i) {
    for (int64_t k = 0; k < problem.k; ++k) {
      values[k * outer + i] =
          matrix.type == DataType::mxfp4
              ? decode(matrix.type, std::to_integer<uint32_t>(units[matrix.offset(plane, i, k / 2)]) >> k % 2 * 4)
              : load_element(matrix.type, units, matrix.offset(plane, i, k));
    }
  }
  if (problem.scaling(name) == Scaling::none) return values;
  const Matrix& scales = tensors.at(name + "_scale");
  const std::byte* factors = data.at(name + "_scale").data();
  const ScaleBlock block = problem.scale_block(name);
  for (int64_t k = 0; k < problem.k; ++k) {
    for (int64_t i = 0; i < outer; ++i)
      values[k * outer + i] *=
          load_element(scales.type, factors, scales.offset(plane, block.row_of(i), block.column_of(k)));
  }
  return values;
}

std::vector<double> reference_sums(const GemmProblem& problem, const HostTensors& data) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  const auto element = [&](const char* name, int64_t plane, int64_t row, int64_t column) -> double {
    const Matrix& matrix = tensors.at(name);
    return load_element(matrix.type, data.at(name).data(), matrix.offset(plane, row, column));
  };
  std::vector<double> bias(problem.n);
  for (int64_t j = 0; problem.bias && j < problem.n; ++j) bias[j] = element("bias", 0, 0, j);

  std::vector<double> sums(problem.batch * problem.m * problem.n);
  for (int64_t plane = 0; plane < problem.batch; ++plane) {
    const std::vector<double> a = scaled_values(problem, "a", data, plane);
    const std::vector<double> w = scaled_values(problem, "w", data, plane);
    for (int64_t i = 0; i < problem.m; ++i) {
      double* row = sums.data() + (plane * problem.m + i) * problem.n;
      for (int64_t k = 0; k < problem.k; ++k) {
        const double factor = a[k * problem.m + i];
        for (int64_t j = 0; j < problem.n; ++j) row[j] += factor * w[k * problem.n + j];
      }
      for (int64_t j = 0; j < problem.n; ++j) {
        row[j] = problem.alpha * row[j] + bias[j] + (problem.reads_c() ? problem.beta * element("c", plane, i, j) : 0);
      }
    }
  }
  return sums;
}

}  // namespace kw
