#include "verify/witness.hpp"

#include <algorithm>
#include <numeric>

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
      {9, 2 * wide_n + 3, steps(std::max<int64_t>(ring, tile.distinct_steps)),
       parts},                                                      // The ring carries on from tile to tile.
      {2 * wide_m + 3, wide_n + 5, steps(1), parts, two_clusters},  // So do bands and deferred stores.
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
  small.batch = real.batch > 1 ? 2 : 1;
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

}  // namespace

std::vector<Witness> witnesses(const GemmProblem& real, const ir::Plan& plan, const Tiling& tiling) {
  std::vector<Witness> found;
  for (const Shape& shape : shapes_of(tiling)) {
    // A plan may assume that rows are whole vectors, if the real problem's are. Round up no more than it demands.
    for (const int which : {0b000, 0b010, 0b001, 0b100, 0b011, 0b110, 0b101, 0b111}) {
      const auto rounded = [&](int bit, int64_t extent, int64_t model) {
        return (which & bit) == 0 ? extent : round_up(extent, std::gcd<int64_t>(model, 8));
      };
      Shape attempt = shape;
      attempt.m = rounded(0b100, shape.m, real.m);
      attempt.n = rounded(0b010, shape.n, real.n);
      attempt.k = rounded(0b001, shape.k, real.k);
      Witness witness = witness_of(real, attempt);
      if (ir::unmet_precondition(plan, witness.sizes)) continue;
      found.push_back(std::move(witness));
      break;
    }
  }
  return found;
}

}  // namespace kw::verify
