#include "verify/witness.hpp"

#include <algorithm>

namespace kw::verify {
namespace {

struct Shape {
  int64_t m;
  int64_t n;
  int64_t k;
  int parts;
  int compute_units = 1;
  int cancelling_depth = 0;
};

// Wide shapes get a short K and long ones a small tile, which keeps all of them cheap.
std::vector<Shape> shapes_of(const Tiling& tile) {
  const int parts = tile.split_at_run_time ? 2 : tile.split_k;
  const auto steps = [&](int64_t count) { return count * parts * tile.k; };
  const int64_t wide_m = int64_t{tile.m} * tile.cluster_m;
  const int64_t wide_n = int64_t{tile.n} * tile.cluster_n;
  const int64_t ring = tile.stages;
  const int two_clusters = 5 * tile.cluster_m * tile.cluster_n / 2;  // Clusters do not reach every compute unit.
  std::vector<Shape> shapes = {
      {1, 1, 1, parts},                                 // All parts of a split K but one are empty.
      {1, tile.n / 2, steps(ring - 1) + 1, parts},      // The ring just fills. The parts are unequal.
      {tile.m / 2, 9, steps(2 * ring + 1) - 3, parts},  // It wraps twice.
      {tile.m - 1, tile.n - 1, steps(1), parts},        // Just inside a tile,
      {tile.m + 1, tile.n + 1, steps(1) - 1, parts},    // and just outside: a cluster is partly empty.
      {tile.m + 1, 3, steps(1), parts},                 // Several tiles that are all too wide.
      {9, 2 * wide_n + 3, steps(std::max<int64_t>(ring, tile.distinct_steps)),
       parts},                                                          // The ring carries on from tile to tile.
      {2 * wide_m + 3, 2 * wide_n - 3, steps(1), parts, two_clusters},  // So do bands and deferred stores.
  };
  if (tile.split_at_run_time) shapes.push_back({3, 131, 20 * tile.k, 17});  // More parts than are added at once.
  if (parts > 2) shapes.push_back({tile.m + tile.m / 2 + 1, tile.n + tile.n / 2 + 1, steps(1), parts, 1, tile.k});
  return shapes;
}

// Strides with a gap after every row and matrix, and with the same remainder as the real ones by 16 bytes.
void imitate(Storage& storage, const Matrix& real, int64_t outer, int64_t inner, bool is_output = false) {
  const bool shared = real.batch_stride == 0 && !is_output;
  const auto like = [](int64_t least, int64_t model) { return round_up(least + 1, 8) + model % 8; };
  storage.leading = like(storage.transposed ? outer : inner, real.leading);
  const int64_t rows = storage.transposed ? inner : outer;
  storage.batch_stride = shared ? 0 : like(rows * *storage.leading, real.batch_stride);
}

Witness witness_of(const GemmProblem& real, const Shape& shape) {
  const std::map<std::string, Matrix> tensors = real.tensors();
  GemmProblem small = real;
  small.m = shape.m;
  small.n = shape.n;
  small.k = shape.k;
  small.batch = real.batch != 1 ? 2 : 1;
  small.alpha = 1;
  small.beta = real.reads_c() ? 1 : 0;
  imitate(small.a, tensors.at("a"), shape.m, shape.k);
  imitate(small.w, tensors.at("w"), shape.n, shape.k);
  imitate(small.d, tensors.at("d"), shape.m, shape.n, /*is_output=*/true);
  if (real.reads_c()) imitate(small.c, tensors.at("c"), shape.m, shape.n);
  ir::Sizes sizes = small.sizes();
  sizes.insert({{ir::kComputeUnits, shape.compute_units},
                {ir::kBandRows, 2},
                {ir::kPrefetchSteps, 2},
                {ir::kOverlaps, 1},
                {ir::kStartNextEarly, 1},
                {ir::kParts, shape.parts}});
  return {small, sizes, shape.cancelling_depth};
}

// A plan may assume that rows are whole vectors, if the real problem's are. These are the least multiples it takes.
Shape multiples_of(const GemmProblem& real, const ir::Plan& plan, const Shape& roomy) {
  Shape multiples{8, 8, 8, roomy.parts};
  for (int64_t* multiple : {&multiples.m, &multiples.n, &multiples.k}) {
    for (*multiple = 1; *multiple < 8; *multiple *= 2) {
      const Shape attempt{multiples.m, multiples.n, round_up(roomy.k, 8) + multiples.k, roomy.parts};
      if (!ir::unmet_precondition(plan, witness_of(real, attempt).sizes)) break;
    }
  }
  return multiples;
}

}  // namespace

std::vector<Witness> witnesses(const GemmProblem& real, const ir::Plan& plan, const Tiling& tiling) {
  const std::vector<Shape> shapes = shapes_of(tiling);
  const Shape multiples = multiples_of(real, plan, shapes[1]);
  std::vector<Witness> found;
  for (Shape shape : shapes) {
    shape.m = round_up(shape.m, multiples.m);
    shape.n = round_up(shape.n, multiples.n);
    shape.k = round_up(shape.k, multiples.k);
    Witness witness = witness_of(real, shape);
    if (!ir::unmet_precondition(plan, witness.sizes)) found.push_back(std::move(witness));
  }
  return found;
}

}  // namespace kw::verify
