#include "recipe/gemm/plan_builder.hpp"

#include <algorithm>

#include "recipe/gemm/lane_loads.hpp"
#include "recipe/gemm/packed_headers.hpp"
#include "recipe/gemm/reduce.hpp"

namespace kw::recipe {

using ir::Expr;

PlanBuilder::PlanBuilder(const GemmProblem& problem, const Config& config, const Target& target,
                         const GemmKernel& kernel, TileSchedulerMaker make_scheduler)
    : problem_(problem),
      recipe_(kernel.recipe),
      matrices_(problem.tensors()),
      task_{.target = target,
            .config = config,
            .arithmetic = arithmetic_of(problem, config),
            .make_scheduler = std::move(make_scheduler)} {
  task_.batched = problem.batch != 1;  // An empty batch too: its launch must have no blocks.
  task_.batch_invariant = problem.batch_invariant;
  const Expr batch = Expr::symbol("batch");
  if (!task_.batched) assume("batch", max(batch - 1, 1 - batch), 0, "the batch's distance from 1");
  const Expr k = Expr::symbol("k");
  task_.depth = task_.arithmetic.stretch > 1 ? k * task_.arithmetic.stretch : k;
  assume_depth_multiple(problem.depth_multiple());
  if (takes_whole_steps(problem, config)) {
    assume_depth_multiple(config.tile.k);
    assume("empty", 1 - k, 0, "the steps that K lacks");
    task_.whole_steps = true;
  }
  if (config.on_wavefronts() && config.family == Family::skinny && !has_tail(problem, config))
    assume_depth_multiple(8 * kFullAlignment / traits_of(problem.a.type).bits);
  if (config.on_wavefronts() && problem.tiled()) task_.band = Band::of(problem.w.type, problem.group);
  task_.ragged_w = has_ragged_w(problem, config);
  task_.a = input("a");
  task_.w = input("w");
  if (task_.arithmetic.scaling != BlockScaling::none) task_.scales = {block_scales("a"), block_scales("w")};
  if (problem.scales_weights()) task_.weight_scales = {scales("w"), problem.scale_block("w").depth};
  if (!config.on_wavefronts() && task_.arithmetic.decodes_w && problem.w.type == DataType::mxfp4 && !problem.tiled())
    task_.plain_scales = std::bind_front(&Stored::load_scale, stored_scales("w"));
  if (config.on_wavefronts() && task_.arithmetic.decodes_w && !task_.band)
    task_.weight_scales = {scale_codes("w", stored_scales("w")), problem.mx_block};
  final_ = destination();
  if (task_.arithmetic.decodes_w && problem.packed_mxfp4()) task_.headers = final_.headers;
  task_.out = config.uses_partials() ? partials() : final_;
  if (config.stream_k != 0) task_.relay = Relay::allocate(plan_, task_);
  task_.out.has_column_edge =
      kernel.overhangs_columns || config.cluster.n > 1 || final_.whole_bytes / bytes_of(final_.d.type) != config.tile.n;
}

ir::Plan PlanBuilder::bare_plan() const {
  ir::Plan plan = plan_;
  std::ranges::move(recipe_.preconditions(task_), std::back_inserter(plan.preconditions));
  // Tile numbers are 32-bit, and a persistent block counts past the last one.
  const TileShape tile = task_.config.tile;
  const Expr tiles = ceil_divide(Expr::symbol("m"), tile.m) * ceil_divide(Expr::symbol("n"), tile.n);
  plan.preconditions.push_back({"grid", tiles * Expr::symbol("batch") * parts_of(task_.config), 1 << 28,
                                "the number of tiles", "Use a larger tile, or run the problem in parts."});
  return plan;
}

ir::Plan PlanBuilder::outline() const {
  ir::Plan plan = bare_plan();
  plan.launches.push_back({.kernel = recipe_.declare(task_)});
  return plan;
}

ir::Plan PlanBuilder::build() const {
  ir::Plan plan = bare_plan();
  if (task_.relay) plan.launches.push_back(task_.relay->clearing_launch(task_));
  for (const auto& conversion : conversions_) plan.launches.push_back(conversion(task_));
  plan.launches.push_back(recipe_.build(task_));
  if (task_.config.uses_partials()) plan.launches.push_back(reduce_launch(task_, final_));
  return plan;
}

void PlanBuilder::assume(std::string code, Expr value, Expr limit, std::string what, std::string way_out) {
  plan_.preconditions.push_back(
      {std::move(code), std::move(value), std::move(limit), std::move(what), std::move(way_out)});
}

void PlanBuilder::assume_aligned(const Expr& units, DataType type, int bytes) {
  if (bytes == bytes_of(type)) return;
  assume("alignment", units * bytes_of(type) % bytes, 0, fmt::format("the misalignment of {}", units.text()));
}

void PlanBuilder::assume_depth_multiple(int elements) {
  if (elements > 1)
    assume("alignment", Expr::symbol("k") % elements, 0, fmt::format("the remainder of k by {}", elements));
  task_.depth_multiple = std::max(task_.depth_multiple, elements * task_.arithmetic.stretch);
}

ir::Tensor PlanBuilder::tensor(const std::string& name, const Expr& outer, const Expr& inner) {
  const Matrix& matrix = matrices_.at(name);
  const int alignment = name == "c" ? bytes_of(matrix.type) : row_alignment(matrix);
  ir::Tensor described{.name = name,
                       .type = element_type(matrix.type),
                       .alignment = alignment,
                       .columns = matrix.transposed ? outer : inner,
                       .rows = matrix.transposed ? inner : outer,
                       .batch = Expr::symbol("batch"),
                       .leading = Expr::symbol("ld" + name),
                       .batch_stride = Expr::symbol("stride_" + name)};
  if (matrix.shuffle == Shuffle::aiter) {
    described.columns = described.leading;
    described.rows = align_up(outer, matrix.type == DataType::e8m0 ? 32 : 16);
  }
  assume_aligned(described.leading, matrix.type, alignment);
  assume_aligned(described.batch_stride, matrix.type, alignment);
  return described;
}

Destination PlanBuilder::destination() {
  const Expr m = Expr::symbol("m");
  const Expr n = Expr::symbol("n");
  Destination out{
      .d = tensor("d", m, n),
      .whole_bytes = whole_bytes(matrices_.at("d")),
      .scaled = problem_.d.type != DataType::i32,
      .factor = task_.arithmetic.factor,
      .activation = problem_.activation,
      .fixed_scaling = (problem_.batch_invariant || task_.arithmetic.a == DataType::i8) && !task_.arithmetic.decodes_w};
  assume_aligned(out.d.columns, out.d.type, out.whole_bytes);
  for (const auto& [name, by_rows] : {std::pair("a", &out.row_scales), std::pair("w", &out.column_scales)}) {
    if (problem_.scaling(name) == Scaling::tensor) out.tensor_scales.push_back(scales(name));
    if (problem_.scaling(name) == Scaling::row) *by_rows = scales(name);
  }
  if (problem_.w.shuffle == Shuffle::packed) out.headers = packed_headers(problem_.w.type);
  if (problem_.reads_c()) out.c.emplace(tensor("c", m, n)).may_be = "d";
  if (problem_.bias)
    out.bias = {
        .name = "bias", .type = *problem_.bias, .alignment = bytes_of(*problem_.bias), .columns = n, .leading = n};
  return out;
}

Destination PlanBuilder::partials() {
  const Expr columns = align_up(Expr::symbol("n"), 4);
  return {.d = plan_.allocate({.name = "partials",
                               .type = task_.sum_type() == ir::Type::i32 ? DataType::i32 : DataType::f32,
                               .alignment = kFullAlignment,
                               .columns = columns,
                               .rows = Expr::symbol("m"),
                               .batch = Expr::symbol("batch") * parts_of(task_.config),
                               .leading = columns}),
          .whole_bytes = kFullAlignment};
}

}  // namespace kw::recipe
