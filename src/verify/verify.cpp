#include "verify/verify.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "problem/gemm_reference.hpp"
#include "problem/gemm_text.hpp"

namespace kw::verify {
namespace {

constexpr auto kPoison = std::byte{0xff};

template <typename Visit>
void each_element(const Matrix& matrix, const Visit& visit) {
  for (int64_t plane = 0; plane < matrix.batch; ++plane) {
    for (int64_t row = 0; row < matrix.rows; ++row) {
      for (int64_t column = 0; column < matrix.columns; ++column) {
        visit(plane, row, column, plane * matrix.batch_stride + row * matrix.leading + column);
      }
    }
  }
}

HostTensors make_data(const GemmProblem& problem) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): a verdict must repeat.
  HostTensors data;
  for (const auto& [name, matrix] : problem.tensors()) {
    std::vector<std::byte>& bytes = data[name] = std::vector(matrix.bytes(), kPoison);
    if (name == "d") continue;
    each_element(matrix, [&, type = matrix.type](int64_t, int64_t, int64_t, int64_t offset) {
      store_element(type, bytes.data(), offset, static_cast<float>(static_cast<int>(random() % 5) - 2));
    });
  }
  return data;
}

// The sums are exact, so the result must be the correctly rounded one, but for an activation's approximation.
bool acceptable(const GemmProblem& problem, double sum, float actual) {
  const double exact = activate(problem.activation, sum);
  const double slack = activation_error(problem.activation) * std::abs(sum);
  const auto rounded = [&](double value) {
    return decode(problem.d.type, encode(problem.d.type, static_cast<float>(value)));
  };
  return actual >= rounded(exact - slack) && actual <= rounded(exact + slack);
}

std::optional<Finding> compare(const GemmProblem& problem, HostTensors& data) {
  const std::vector<double> sums = reference_sums(problem, data);
  const Matrix d = problem.tensors().at("d");
  std::vector<std::byte>& bytes = data.at("d");
  std::optional<Finding> finding;
  auto sum = sums.begin();
  each_element(d, [&](int64_t plane, int64_t row, int64_t column, int64_t offset) {
    const float actual = load_element(d.type, bytes.data(), offset);
    if (!finding && !acceptable(problem, *sum, actual)) {
      finding = {"wrong_value", fmt::format("row {}, column {} of matrix {} is {}, not {}", row, column, plane, actual,
                                            activate(problem.activation, *sum))};
    }
    std::fill_n(bytes.begin() + offset * bytes_of(d.type), bytes_of(d.type), kPoison);
    ++sum;
  });
  if (!finding && std::ranges::count(bytes, kPoison) != std::ssize(bytes)) {
    finding = {"out_of_bounds", "a gap between rows of d was written"};
  }
  return finding;
}

std::optional<Finding> on_problem(std::optional<Finding> finding, const GemmProblem& problem) {
  if (finding) finding->message += fmt::format(" (on {})", to_text(problem));
  return finding;
}

}  // namespace

std::optional<Finding> check_values(const ir::Plan& plan, const GemmProblem& problem, const ir::Sizes& sizes) {
  const ir::BoundPlan bound = ir::bind(plan, sizes);
  HostTensors data = make_data(problem);
  std::vector<std::byte> workspace(bound.workspace_bytes, kPoison);
  std::vector<ir::Arguments::Pointer> pointers;
  for (const auto& [name, bytes] : data) pointers.push_back({name, bytes.data()});
  const std::vector<ir::Arguments::Scalar> scalars = {{"alpha", problem.alpha}, {"beta", problem.beta}};
  const std::optional<Finding> finding = emulator::run(bound, {pointers, scalars, workspace.data()});
  return on_problem(finding ? finding : compare(problem, data), problem);
}

std::optional<Finding> check_witnesses(const ir::Plan& plan, const std::vector<Witness>& all) {
  if (all.empty()) internal_error("no witness meets the plan's preconditions");
  for (const Witness& witness : all) {
    if (auto finding = check_values(plan, witness.problem, witness.sizes)) return finding;
  }
  return std::nullopt;
}

std::optional<Finding> check_corners(const ir::Plan& plan, const GemmProblem& real, ir::Sizes sizes,
                                     const Tiling& tiling) {
  // A tile's addresses do not depend on which block takes it. So on a huge problem, pretend to a machine on which
  // each persistent block has only a few tiles to get through.
  constexpr int64_t kTilesOfABlock = 3;
  const int64_t tiles = ceil_div(real.m, tiling.m) * ceil_div(real.n, tiling.n) * real.batch * tiling.split_k;
  sizes[ir::kComputeUnits] = std::max(sizes.at(ir::kComputeUnits), tiles / kTilesOfABlock);
  return on_problem(emulator::run_corners(ir::bind(plan, sizes)), real);
}

}  // namespace kw::verify
