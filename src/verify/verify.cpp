#include "verify/verify.hpp"

#include <algorithm>
#include <cmath>

#include "problem/gemm_text.hpp"
#include "verify/witness_data.hpp"

namespace kw::verify {
namespace {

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

// The sums are exact, so the result must be the correctly rounded one, but for an activation's approximation.
bool acceptable(const GemmProblem& problem, double sum, double actual) {
  if (problem.d.type == DataType::i32) return actual == sum;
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
    const double actual = load_element(d.type, bytes.data(), offset);
    if (!finding && !acceptable(problem, *sum, actual)) {
      finding = {"wrong_value",
                 fmt::format("row {}, column {} of matrix {} is {}, not {}", row, column, plane, actual,
                             activate(problem.activation, *sum)),
                 {},
                 {},
                 {},
                 "d",
                 offset};
    }
    std::fill_n(bytes.begin() + offset * bytes_of(d.type), bytes_of(d.type), kPoison);
    ++sum;
  });
  if (!finding && std::ranges::count(bytes, kPoison) != std::ssize(bytes)) {
    finding = {"out_of_bounds", "a gap between rows of d was written"};
  }
  return finding;
}

std::optional<Finding> run_values(const ir::Plan& plan, const Witness& witness) {
  const GemmProblem& problem = witness.problem;
  const ir::BoundPlan bound = ir::bind(plan, witness.sizes);
  WitnessData data = make_data(witness);
  std::vector<std::byte> workspace(bound.workspace_bytes, kPoison);
  std::vector<ir::Arguments::Pointer> pointers;
  if (problem.packed_mxfp4()) pointers.push_back({"w", data.packed.data()});  // The first of a name counts.
  for (const auto& [name, bytes] : data.tensors) pointers.push_back({name, bytes.data()});
  const std::vector<ir::Arguments::Scalar> scalars = {{"alpha", problem.alpha}, {"beta", problem.beta}};
  const std::optional<Finding> finding =
      emulator::run(bound, {pointers, scalars, workspace.data()}, emulator::Outputs::poisoned);
  return finding || witness.cancelling_depth > 0 ? finding : compare(data.problem, data.tensors);
}

template <typename Check>
std::optional<Finding> first_finding(const std::vector<Witness>& all, const Check& check) {
  if (all.empty()) internal_error("no witness meets the plan's preconditions");
  for (const Witness& witness : all) {
    if (std::optional<Finding> finding = check(witness)) {
      finding->message += fmt::format(" (on {})", to_text(witness.problem));
      return finding;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> check_hazards(const ir::Plan& plan, const std::vector<Witness>& all) {
  return first_finding(all, [&](const Witness& witness) {
    return witness.cancelling_depth > 0 ? std::nullopt : emulator::run_hazards(ir::bind(plan, witness.sizes));
  });
}

std::optional<Finding> check_values(const ir::Plan& plan, const std::vector<Witness>& all) {
  return first_finding(all, [&](Witness witness) {
    // Powers of two keep the results exact, and a smooth activation only bends near zero.
    witness.problem.alpha = activation_error(witness.problem.activation) > 0 ? 0x1p-5F : 0.5F;
    if (witness.problem.d.type == DataType::i32) witness.problem.alpha = 1;
    witness.problem.beta = witness.problem.reads_c() ? -2.0F : 0.0F;
    return run_values(plan, witness);
  });
}

std::optional<Finding> check_corners(const ir::Plan& plan, const Witness& real, const Tiling& tiling) {
  // A tile's addresses do not depend on which block takes it. So on a huge problem, pretend to a machine on which
  // each persistent block has only two tiles to get through.
  const GemmProblem& problem = real.problem;
  const int64_t tiles = round_up(ceil_div(problem.m, tiling.m), tiling.cluster_m) *
                        round_up(ceil_div(problem.n, tiling.n), tiling.cluster_n) * problem.batch * tiling.split_k;
  ir::Sizes sizes = real.sizes;
  sizes[ir::kComputeUnits] = std::max(sizes.at(ir::kComputeUnits), tiles * 2 / 3);
  return first_finding(
      {real}, [&](const Witness& /*real*/) { return emulator::run_corners(ir::bind(plan, sizes), 2 * tiling.stages); });
}

}  // namespace kw::verify
