#include "verify/witness.hpp"

#include <algorithm>
#include <numeric>

#include "problem/gemm_reference.hpp"

namespace kw::verify {
namespace {

struct Shape {
  int64_t m;
  int64_t n;
  int64_t k;
};

// Wide shapes get a short K and long ones a small tile, which keeps all of them cheap.
std::vector<Shape> shapes_of(const Tiling& tile) {
  const auto steps = [&](int64_t count) { return count * tile.split_k * tile.k; };
  const int64_t wide_m = int64_t{tile.m} * tile.cluster_m;
  const int64_t wide_n = int64_t{tile.n} * tile.cluster_n;
  const int64_t ring = tile.stages;
  if (tile.split_k > 16) {  // K is long whatever we do, so only the thinnest shapes are affordable.
    return {{1, 1, 1}, {1, 9, steps(ring) + 1}, {tile.m + 1, 9, steps(1)}, {1, tile.n + 1, steps(1)}};
  }
  std::vector<Shape> shapes = {
      {1, 1, 1},                                               // All parts of a split K but one are empty.
      {1, tile.n / 2, steps(ring - 1) + 1},                    // The ring just fills. The parts are unequal.
      {tile.m / 2, 9, steps(2 * ring + 1) - 3},                // It wraps twice.
      {tile.m - 1, tile.n - 1, steps(1)},                      // Just inside a tile,
      {tile.m + 1, tile.n + 1, steps(1) - 1},                  // and just outside: a cluster is partly empty.
      {9, 2 * wide_n + 3, steps(std::min<int64_t>(ring, 5))},  // The ring carries on from tile to tile.
  };
  if (tile.split_k <= 2)
    shapes.push_back({2 * wide_m + 3, wide_n + 5, steps(1) + 8});  // So do bands and deferred stores.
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
  small.alpha = 0.5F;
  small.beta = real.reads_c() ? -2.0F : 0.0F;
  // A smooth activation only bends near zero.
  if (activation_error(real.activation) > 0) small.alpha = 0x1p-5F;
  imitate(small.a, tensors.at("a"), shape.m, shape.k);
  imitate(small.w, tensors.at("w"), shape.n, shape.k);
  imitate(small.d, tensors.at("d"), shape.m, shape.n, /*is_output=*/true);
  if (real.reads_c()) imitate(small.c, tensors.at("c"), shape.m, shape.n);
  ir::Sizes sizes = small.sizes();
  sizes[ir::kComputeUnits] = 1;
  return {small, sizes};
}

}  // namespace

std::vector<Witness> witnesses(const GemmProblem& real, const ir::Plan& plan, const Tiling& tiling) {
  std::vector<Witness> found;
  for (const Shape& shape : shapes_of(tiling)) {
    // A plan may assume that rows are whole vectors, if the real problem's are. Round up no more than it demands.
    const auto rounded = [](int64_t extent, int64_t model) { return round_up(extent, std::gcd<int64_t>(model, 8)); };
    const Shape whole{rounded(shape.m, real.m), rounded(shape.n, real.n), rounded(shape.k, real.k)};
    for (const Shape& attempt : {shape, Shape{shape.m, whole.n, shape.k}, Shape{shape.m, whole.n, whole.k}, whole}) {
      Witness witness = witness_of(real, attempt);
      if (ir::unmet_precondition(plan, witness.sizes)) continue;
      found.push_back(std::move(witness));
      break;
    }
  }
  return found;
}

}  // namespace kw::verify
