#include <algorithm>
#include <tuple>

#include "recipe/gemm/arithmetic.hpp"
#include "runtime/operations.hpp"

namespace kw::runtime {
namespace {

auto traits_of(const GemmProblem& of) {
  const recipe::Arithmetic arithmetic(of, recipe::Family::skinny);
  return std::tuple(of.batch, of.a.transposed, of.w.transposed, of.batch_invariant, bytes_of(arithmetic.a),
                    arithmetic.decodes_w, is_4_bit(of.w.type), arithmetic.period, arithmetic.scaling, of.mx_block);
}

GemmProblem with_m(const GemmProblem& problem, int64_t m) { return resized(problem, {problem.batch, m, 1}); }

std::vector<Problem> with_each_m(const GemmProblem& problem, const std::vector<int64_t>& sizes) {
  std::vector<Problem> problems;
  for (const int64_t m : sizes) add_if_valid(problems, with_m(problem, m));
  return problems;
}

// What a caller's line may say differently for one row than for many is all reset.
GemmProblem whatever_the_batch(GemmProblem problem) {
  for (Storage* storage : {&problem.a, &problem.c, &problem.d, &problem.a_scale, &problem.w_scale})
    *storage = {.type = storage->type, .shuffle = storage->shuffle};
  for (Scaling* scaling : {&problem.a_scaling, &problem.w_scaling}) {
    if (*scaling == Scaling::tensor) *scaling = Scaling::row;
  }
  problem.batch = 1;
  problem.w.batch_stride.reset();
  problem.alpha = 1;
  problem.beta = problem.reads_c() ? 1 : 0;
  return problem;
}

}  // namespace

bool same_layer(const GemmProblem& left, const GemmProblem& right) {
  return left.n == right.n && left.k == right.k && traits_of(left) == traits_of(right);
}

Extents extents_of(const GemmProblem& problem) { return {problem.batch, problem.m, 1}; }

GemmProblem resized(GemmProblem problem, const Extents& extents) {
  problem.batch = extents[0];
  problem.m = extents[1];
  for (Storage* storage : {&problem.a, &problem.a_scale, &problem.c, &problem.d}) {
    if (storage->transposed) storage->leading.reset();
    if (storage->batch_stride != 0) storage->batch_stride.reset();
  }
  return problem;
}

GemmProblem at_a_usual_size(const GemmProblem& problem) { return with_m(problem, 16); }

std::vector<Problem> across_sizes(const GemmProblem& problem) {
  std::vector<int64_t> sizes = {0, 1, 4, 8, int64_t{1} << 20};
  for (int64_t m = 16; m <= 16384; m *= 2) sizes.insert(sizes.end(), {m, m * 3 / 2});
  // Round sizes fill their tiles, and so are not like those between them.
  for (int64_t m = 65; m <= 8192; m += m / 8) sizes.push_back(m);
  return with_each_m(problem, sizes);
}

// The pitch of a lone row does not matter, and that of a transposed input is the very size that changes.
std::vector<Problem> across_alignments(const GemmProblem& problem) {
  const std::vector<int64_t> sizes = {1, 16, 17, 18, 20, 24};
  std::vector<Problem> problems = with_each_m(problem, sizes);
  // A caller cannot tell the scale of a lone row from the tensor's.
  if (problem.n != 1 || (problem.w_scaling != Scaling::row && problem.w_scaling != Scaling::tensor)) return problems;
  for (const Scaling scaling : {Scaling::row, Scaling::tensor}) {
    GemmProblem alike = problem;
    alike.w_scaling = scaling;
    if (scaling != problem.w_scaling) std::ranges::copy(with_each_m(alike, sizes), std::back_inserter(problems));
    if (problem.a_scaling != Scaling::row) continue;
    alike.a_scaling = scaling;
    add_if_valid(problems, with_m(alike, 1));
  }
  return problems;
}

std::vector<Problem> in_typical_batches(const GemmProblem& problem) {
  std::vector<Problem> problems;
  for (const int64_t m : {128, 1, 16, 1024, 8192}) problems.emplace_back(with_m(whatever_the_batch(problem), m));
  return problems;
}

}  // namespace kw::runtime
