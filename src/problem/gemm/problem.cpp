#include "problem/gemm/problem.hpp"

#include <algorithm>
#include <array>

#include "problem/gemm/packing.hpp"

namespace kw {
namespace {

// `inner` counts elements.
Matrix lay_out(const Storage& storage, int64_t batch, int64_t outer, int64_t inner, const WeightGroup& group = {}) {
  const int unit = elements_in_unit(storage.type);
  const int size = bytes_of(storage.type);
  int64_t rows = storage.transposed ? inner : outer;
  int64_t columns = (storage.transposed ? outer : inner) / unit;
  int64_t leading = storage.leading ? *storage.leading / unit : columns;
  if (storage.shuffle == Shuffle::aiter) {
    const bool scales = storage.type == DataType::e8m0;
    rows = round_up(rows, scales ? 32 : 16);
    columns = round_up(columns, scales ? 8 : 16 / size);
    if (!storage.leading) leading = columns;
    columns = std::max(columns, leading);
  } else if (storage.shuffle == Shuffle::packed && is_4_bit(storage.type)) {
    rows = ceil_div(outer, kTileSide);
    leading = columns = Cell::of(storage.type, group).panel_bytes(inner);
    if (group.reordered) {
      leading = columns = checked_add(checked_multiply(rows, columns), round_up(4 * inner, kPackedRowBytes));
      rows = 1;
    }
  } else if (storage.shuffle == Shuffle::packed) {
    leading = round_up(columns, kPackedRowBytes / size);
  }
  const int64_t tight =
      batch > 1 ? checked_add(checked_multiply(rows, leading), header_units(storage.shuffle, storage.type)) : 0;
  const int64_t batch_stride = batch > 1 && storage.batch_stride ? *storage.batch_stride / unit : tight;
  return {storage.type, storage.transposed, batch,          rows, columns, leading,
          batch_stride, storage.alignment,  storage.shuffle};
}

Matrix lay_out_scales(const GemmProblem& problem, std::string_view input) {
  const ScaleBlock block = problem.scale_block(input);
  const int64_t outer = input == "a" ? problem.m : problem.n;
  Storage storage = input == "a" ? problem.a_scale : problem.w_scale;
  storage.type = problem.scaling(input) == Scaling::mx ? DataType::e8m0 : DataType::f32;
  storage.alignment = bytes_of(storage.type);
  return lay_out(storage, problem.batch, block.rows == 0 ? 1 : ceil_div(outer, block.rows),
                 block.depth == 0 ? 1 : ceil_div(problem.k, block.depth));
}

void add_unpacked(std::map<std::string, Matrix>& all, const GemmProblem& problem) {
  const bool int4 = problem.w.type == DataType::int4;
  const int size = int4 ? problem.group.size : kNvfp4Block;
  const auto add = [&](const char* name, DataType type, int64_t rows, int64_t columns) {
    Storage storage{.type = type, .alignment = bytes_of(type)};
    if (problem.w.batch_stride == 0) storage.batch_stride = 0;
    all.emplace(name, lay_out(storage, problem.batch, rows, columns));
  };
  const int64_t groups = size == WeightGroup::kWholeRow ? 1 : ceil_div(problem.k, size);
  add(kGroupScales, int4 ? problem.group.scales : DataType::e4m3, problem.n, groups);
  if (problem.group.zeros) add(kZeroPoints, DataType::i8, problem.n, groups);
  if (problem.group.reordered) add(kColumnOrder, DataType::i32, 1, problem.k);
}

}  // namespace

std::span<const std::string_view> spellings(Scaling /*tag*/) {
  static constexpr std::array<std::string_view, 6> kNames = {"none", "tensor", "row", "block128", "group", "mx"};
  return kNames;
}

void GemmProblem::set_inputs(DataType of_a, DataType of_w) {
  a.type = of_a;
  w.type = of_w;
  if (is_mx(of_a)) a_scaling = Scaling::mx;
  if (is_mx(of_w)) w_scaling = Scaling::mx;
  if (is_always_packed(of_w)) w.shuffle = Shuffle::packed;
}

ScaleBlock GemmProblem::scale_block(std::string_view input) const {
  switch (scaling(input)) {
    case Scaling::none:
    case Scaling::tensor: return {0, 0};
    case Scaling::row: return {1, 0};
    case Scaling::block128: return {input == "a" ? 1 : 128, 128};
    case Scaling::group: return {1, group.size};
    case Scaling::mx: return {1, mx_block};
  }
  internal_error("unknown scaling");
}

int GemmProblem::depth_multiple() const {
  if (is_mx(w.type)) return mx_block;
  if (w.type == DataType::nvfp4) return kNvfp4Block;
  return w.type == DataType::int4 || quantised_from ? 8 : 1;
}

double GemmProblem::flops() const {
  return 2.0 * static_cast<double>(batch) * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k);
}

std::map<std::string, Matrix> GemmProblem::tensors() const {
  Storage given = a;
  given.type = quantised_from.value_or(a.type);
  std::map<std::string, Matrix> all = {
      {"a", lay_out(given, batch, m, k)}, {"w", lay_out(w, batch, n, k, group)}, {"d", lay_out(d, batch, m, n)}};
  if (is_always_packed(w.type) && !tiled()) add_unpacked(all, *this);
  if (reads_c()) all.emplace("c", lay_out(c, batch, m, n));
  if (bias) all.emplace("bias", lay_out({.type = *bias, .alignment = bytes_of(*bias)}, 1, 1, n));
  if (a_scaling != Scaling::none && !quantised_from) all.emplace("a_scale", lay_out_scales(*this, "a"));
  if (w_scaling != Scaling::none && !packed_mxfp4()) all.emplace("w_scale", lay_out_scales(*this, "w"));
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

GemmProblem unpacked(GemmProblem problem) {
  if (!problem.tiled()) return problem;
  const std::optional<int64_t> stride = problem.w.batch_stride == 0 ? std::optional<int64_t>(0) : std::nullopt;
  if (problem.packed_mxfp4()) problem.w_scale = {.batch_stride = stride};
  problem.w = {.type = problem.w.type, .batch_stride = stride};
  return problem;
}

}  // namespace kw
