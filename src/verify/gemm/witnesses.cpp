#include <algorithm>
#include <numeric>

#include "verify/gemm/data.hpp"
#include "verify/gemm/operation.hpp"
#include "verify/gemm/shapes.hpp"

namespace kw::verify {

// Wide shapes get a short K and long ones a small tile, which keeps all of them cheap.
std::vector<WitnessShape> shapes_of(const GemmProblem& real, const Tiling& tile) {
  const int parts = tile.split_at_run_time ? 2 : tile.split_k;
  const auto steps = [&](int64_t count) { return count * parts * tile.k; };
  const int64_t wide_m = int64_t{tile.m} * tile.cluster_m;
  const int64_t wide_n = int64_t{tile.n} * tile.cluster_n;
  const int64_t ring = tile.stages;
  const int two_clusters = 5 * tile.cluster_m * tile.cluster_n / 2;  // Clusters do not reach every compute unit.
  std::vector<WitnessShape> shapes = {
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
  if (real.scales_weights() || real.w.type == DataType::int4)               // Groups end within a step, and with K.
    shapes.push_back({3, tile.n + 64, round_up(steps(1), 256) + 256, parts});
  if (real.quantised_from || real.group.reordered)  // Their first kernel goes along a row more than once.
    shapes.push_back({7, 3, real.a_scaling == Scaling::row ? 4096 + 8 : 512 + 8, parts});
  if (real.w_scaling == Scaling::block128) {  // Tiles lie across blocks of scales, and K ends with a block.
    shapes.push_back({3, 256 + tile.n + 9, std::max<int64_t>(steps(1) + 128, 384), parts});
  }
  // MXFP4 is converted two blocks at a time.
  if (real.w.type == DataType::mxfp4) shapes.push_back({3, 5, round_up(steps(1), 64), parts});
  if (real.k == 0) shapes.push_back({tile.m + 1, tile.n + 1, 0, parts});  // The plan may assume that.
  if (real.w_scale.shuffle == Shuffle::aiter || real.a_scale.shuffle == Shuffle::aiter)
    shapes.push_back(
        {49, 49, std::max<int64_t>(steps(1), 9L * real.mx_block), parts});  // Each digit of the shuffle moves.
  if (tile.stream_k) {
    const auto units_for = [&](int clusters) { return (clusters + 1) * tile.cluster_m * tile.cluster_n - 1; };
    shapes.insert(shapes.end(), {{wide_m, 4 * wide_n, steps(2), 1, units_for(3)},  // One of two helpers has a tile.
                                 {9, 8 * wide_n, steps(4), 1, units_for(5)},       // One has two, and one has one.
                                 {9, 5 * wide_n, steps(7), 1, units_for(3)},       // There is only one.
                                 {9, 3 * wide_n, steps(1), 1, units_for(2)}});     // K is too short to share.
  }
  if (parts > 2) shapes.push_back({tile.m + tile.m / 2 + 1, tile.n + tile.n / 2 + 1, steps(1), parts, 1, tile.k});
  return shapes;
}

namespace {

// Strides with a gap after every row and matrix, and with the same remainder as the real ones by 16 bytes. `tight` is
// the small tensor without gaps.
void imitate(Storage& storage, const Matrix& real, const Matrix& tight, bool is_output) {
  const bool shared = real.batch_stride == 0 && !is_output;
  const int64_t vector = std::max(8, 16 / bytes_of(real.type));
  const int unit = elements_in_unit(real.type);
  const auto like = [&](int64_t least, int64_t model) { return round_up(least + 1, vector) + model % vector; };
  const bool packed = real.shuffle == Shuffle::packed;
  const int64_t leading = packed ? tight.leading : like(tight.columns, real.leading);
  if (!packed) storage.leading = leading * unit;
  storage.batch_stride =
      shared ? 0 : unit * (packed ? tight.batch_stride : like(tight.rows * leading, real.batch_stride));
}

Witness witness_of(const GemmProblem& real, const WitnessShape& shape) {
  const std::map<std::string, Matrix> tensors = real.tensors();
  GemmProblem small = real;
  small.m = shape.m;
  small.n = shape.n;
  small.k = shape.k;
  small.batch = real.batch != 1 ? 2 : 1;
  small.alpha = 1;
  small.beta = real.reads_c() ? 1 : 0;
  const std::map<std::string, Storage*> storages = {{"a", &small.a},
                                                    {"w", &small.w},
                                                    {"c", &small.c},
                                                    {"d", &small.d},
                                                    {"a_scale", &small.a_scale},
                                                    {"w_scale", &small.w_scale}};
  for (const auto& [name, storage] : storages) storage->leading = storage->batch_stride = std::nullopt;
  for (const auto& [name, tight] : small.tensors()) {
    if (storages.contains(name)) imitate(*storages.at(name), tensors.at(name), tight, name == "d");
  }
  ir::Sizes sizes = small.sizes();
  if (real.w.shuffle == Shuffle::packed) sizes[kPackedTag] = header_of(small).tag;
  return {small, on_small_machine(std::move(sizes), shape.compute_units, shape.parts), shape.cancelling_depth};
}

constexpr int kLeastRow = 16;  // A plan may assume that a row has a whole vector, and this has one in every type.

// A plan may assume that rows are whole vectors, if the real problem's are. These are the least multiples it takes.
WitnessShape multiples_of(const GemmProblem& real, const ir::Plan& plan, const WitnessShape& roomy, int step) {
  const int most_of_k = std::lcm(is_mx(real.w.type) ? 128 : 16 / bytes_of(real.w.type), step);
  WitnessShape multiples{8, 16, most_of_k, roomy.parts};
  for (int64_t* multiple : {&multiples.m, &multiples.n, &multiples.k}) {
    const int64_t most = *multiple;
    for (*multiple = 1; *multiple < most; *multiple *= 2) {
      const WitnessShape attempt{multiples.m, kLeastRow + multiples.n, round_up(roomy.k, most_of_k) + multiples.k,
                                 roomy.parts};
      if (!ir::unmet_precondition(plan, witness_of(real, attempt).sizes)) break;
    }
    *multiple = std::min(*multiple, most);
  }
  return multiples;
}

// Whether a kernel that uses the copy engine reads this tensor of the caller's itself.
bool main_kernel_reads(const ir::Plan& plan, const std::string& name) {
  return std::ranges::any_of(plan.launches, [&](const ir::Launch& launch) {
    return !launch.kernel.maps.empty() && std::ranges::count(launch.kernel.tensors, name, &ir::Tensor::name) > 0;
  });
}

// Whether such a kernel leaves W to loader warps.
bool lanes_bring_w(const ir::Plan& plan) {
  return main_kernel_reads(plan, "w") && std::ranges::none_of(plan.launches, [](const ir::Launch& launch) {
           const ir::Kernel& kernel = launch.kernel;
           return std::ranges::any_of(kernel.maps,
                                      [&](const auto& map) { return kernel.tensors[map.tensor].name == "w"; });
         });
}

// One that decodes packed MXFP4 has a main loop for each kind of scales.
std::vector<GemmProblem> with_each_decode(GemmProblem real, const ir::Plan& plan) {
  real.wide_scales = false;
  std::vector all = {real};
  if (real.packed_mxfp4() && main_kernel_reads(plan, "w")) all.emplace_back(real).wide_scales = true;
  return all;
}

}  // namespace

std::vector<Witness> witnesses_of(const GemmProblem& real, const ir::Plan& plan, const Tiling& tiling) {
  std::vector<WitnessShape> shapes = shapes_of(real, tiling);
  const bool wavefronts = plan.launches.front().kernel.wavefronts;
  if (wavefronts) {
    const int parts = shapes.front().parts;
    shapes.push_back({3, 5, 0, parts});  // The ring starts to fill even so.
    shapes.push_back({tiling.m + tiling.m / 2, tiling.n + tiling.n / 2, tiling.k, parts});  // A half is just empty.
    // The loop has copies of its own, apart from those that fill the ring, and each brings only a piece of the tile.
    shapes.push_back({tiling.m, tiling.n, int64_t{tiling.stages + 1} * tiling.k, 1});
  }
  if (lanes_bring_w(plan))  // Only the end of K cuts a tile.
    shapes.push_back({3, tiling.n, shapes[3].k + tiling.k / 2, shapes.front().parts});
  const WitnessShape multiples = multiples_of(real, plan, shapes[1], wavefronts ? tiling.k : 1);
  // A lane may load the last elements of a row one by one, each with a mask of its own.
  for (int k = 2; wavefronts && multiples.k == 1 && k <= 8; ++k) shapes.push_back({3, 5, k, shapes.front().parts});
  // A kernel that decodes MXFP8 reads the caller's scales itself.
  const bool repairs_mxfp8 = real.a_scaling == Scaling::mx && main_kernel_reads(plan, "a_scale");
  if (repairs_mxfp8) shapes.push_back({3, 5, 512 + 32, shapes.front().parts});  // A's first kernel takes two runs.
  if (repairs_mxfp8 && real.packed_mxfp4())  // K ends with a packed tile, within a step.
    shapes.push_back({3, 5, 256 + 64, shapes.front().parts});
  std::vector<Witness> found;
  for (WitnessShape shape : shapes) {
    shape.m = round_up(shape.m, multiples.m);
    shape.n = round_up(shape.n, multiples.n);
    shape.k = round_up(shape.k, multiples.k);
    if (wavefronts && real.w.transposed && ir::unmet_precondition(plan, witness_of(real, shape).sizes))
      shape.n += kLeastRow;
    for (const GemmProblem& model : with_each_decode(real, plan)) {
      Witness witness = witness_of(model, shape);
      if (ir::unmet_precondition(plan, witness.sizes)) continue;
      found.push_back(witness);
      witness.huge_scales = (repairs_mxfp8 || real.a_scaling == Scaling::block128) && !real.quantised_from &&
                            shape.cancelling_depth == 0 && !wavefronts;
      if (witness.huge_scales) found.push_back(std::move(witness));
    }
  }
  return found;
}

emulator::Controls controls_of(const Witness& witness, const GemmProblem& problem) {
  emulator::Controls controls;
  if (problem.a_scaling == Scaling::block128) {
    const auto scale = std::bit_cast<int32_t>(witness.huge_scales ? 0x1p66F : 0.25F);
    controls["w_scale"] = [scale](int64_t /*offset*/) { return scale; };
  }
  if (problem.a_scaling == Scaling::mx)
    controls["a_scale"] =
        controls["w_scale"] = [code = witness.huge_scales ? 190 : 127](int64_t /*offset*/) { return code; };
  if (problem.group.reordered) controls[kColumnOrder] = hostile_orders(problem.k);
  // Headers lie a multiple of four words apart, and only the last of those steers.
  if (problem.packed_mxfp4())
    controls[kPackedHeaders] = [&problem](int64_t offset) { return offset % 4 == 3 && problem.wide_scales ? 1 : 0; };
  return controls;
}

int64_t tiles_of(const GemmProblem& problem, const Tiling& tiling) {
  return round_up(ceil_div(problem.m, tiling.m), tiling.cluster_m) *
         round_up(ceil_div(problem.n, tiling.n), tiling.cluster_n) * problem.batch * tiling.split_k;
}

Work work_of(const GemmProblem& problem, const Tiling& tiling) {
  return {ceil_div(problem.m, tiling.m) * ceil_div(problem.n, tiling.n) * problem.batch * tiling.split_k,
          ceil_div(ceil_div(problem.k, tiling.k), tiling.split_k)};
}

}  // namespace kw::verify
