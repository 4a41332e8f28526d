#include "recipe/moe/operands.hpp"

#include "recipe/gemm/amd/input_layout.hpp"
#include "recipe/gemm/amd/wave_sums.hpp"
#include "recipe/gemm/decode/formats.hpp"
#include "recipe/gemm/decode/packed_tiles.hpp"
#include "recipe/gemm/packed_headers.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;

void assume_multiple(ir::Plan& plan, const Expr& units, int multiple) {
  if (multiple == 1) return;
  plan.preconditions.push_back({"alignment", units % multiple, 0, fmt::format("the misalignment of {}", units.text()),
                                "Make a plan for this problem."});
}

ir::Tensor weights_of(ir::Plan& plan, const GroupedProblem& problem, const ProductOperands& operands,
                      const std::optional<Band>& band) {
  const Expr groups = Expr::symbol("groups");
  if (band) return packed_bands(operands.weights, problem.gemm.w.type, *band, operands.n, operands.k, groups);
  if (const GemmProblem& gemm = problem.gemm; gemm.tiled()) {
    const Cell cell = Cell::of(gemm.w.type, gemm.group);
    return packed_tiles_apart(packed_tiles(operands.weights, gemm.w.type, cell, 1, operands.n, operands.k), groups,
                              Expr::symbol("stride_" + operands.weights));
  }
  const Matrix w = problem.tensors().at("w");
  const Expr units = w.type == DataType::mxfp4 ? floor_divide(operands.k, 2) : operands.k;
  return callers_tensor(plan, operands.weights, w, operands.n, units, groups);
}

tile::ScaleOperand scales_of_weights(ir::Plan& plan, const GroupedProblem& problem, const ProductOperands& operands) {
  const ScaleBlock block = problem.gemm.scale_block("w");
  const Matrix scales = problem.tensors().at("w_scale");
  return {callers_tensor(plan, operands.weights + "_scale", scales,
                         block.rows == 0 ? 1 : ceil_divide(operands.n, block.rows),
                         block.depth == 0 ? 1 : ceil_divide(operands.k, block.depth), Expr::symbol("groups")),
          scales.transposed, block.rows};
}

void add_scales(ir::Plan& plan, GroupedTask& task, const GroupedProblem& problem, const ProductOperands& operands) {
  const GemmProblem& gemm = problem.gemm;
  Destination& out = task.gemm.out;
  if (const auto& scales = operands.a_scales) {
    // A caller cannot tell the scale of a lone row from the tensor's, so the two must give the same bits.
    if (gemm.a_scaling == Scaling::tensor) out.scale_of_all_rows = scales;
    if (gemm.a_scaling == Scaling::row) out.row_scales = scales;
    if (gemm.a_scaling == Scaling::block128) task.gemm.scales = {*scales, scales_of_weights(plan, problem, operands)};
  }
  if (gemm.w_scaling == Scaling::tensor) out.tensor_scales.push_back(scales_of_weights(plan, problem, operands));
  if (gemm.w_scaling == Scaling::row) out.column_scales = scales_of_weights(plan, problem, operands);
  if (gemm.scales_weights())
    task.gemm.weight_scales = {scales_of_weights(plan, problem, operands), gemm.scale_block("w").depth};
  if (gemm.w_scaling != Scaling::mx || gemm.packed_mxfp4()) return;
  if (task.config().on_wavefronts()) {
    task.gemm.weight_scales = {scales_of_weights(plan, problem, operands), gemm.mx_block};
  } else {
    task.gemm.plain_scales = scales_in_rows(scales_of_weights(plan, problem, operands).tensor);
  }
}

// The second half must start with a scale, a packed tile, or a box that TMA can load.
int multiple_of_a_half(const GroupedTask& task, const GemmProblem& gemm) {
  if (!task.halves()) return 1;
  if (task.gemm.scales) return task.scale_granule;
  return gemm.tiled() ? kTileSide : (gemm.w.transposed ? 8 : 1);
}

}  // namespace

ir::Tensor callers_tensor(ir::Plan& plan, const std::string& name, const Matrix& matrix, const Expr& outer,
                          const Expr& inner, const Expr& matrices) {
  const ir::Tensor tensor{.name = name,
                          .type = matrix.type,
                          .alignment = row_alignment(matrix),
                          .columns = matrix.transposed ? outer : inner,
                          .rows = matrix.transposed ? inner : outer,
                          .batch = matrices,
                          .leading = Expr::symbol("ld" + name),
                          .batch_stride = Expr::symbol("stride_" + name)};
  for (const Expr& stride : {tensor.leading, tensor.batch_stride})
    assume_multiple(plan, stride, tensor.alignment / bytes_of(matrix.type));
  return tensor;
}

ir::Tensor packed_tensor(const std::string& name, DataType type, const Expr& columns, const Expr& rows) {
  return {
      .name = name, .type = type, .alignment = bytes_of(type), .columns = columns, .rows = rows, .leading = columns};
}

GroupedTask grouped_task(ir::Plan& plan, const GroupedProblem& problem, const ProductOperands& operands,
                         const Config& config, const Target& target) {
  const GemmProblem& gemm = problem.gemm;
  const bool gated = is_gated(gemm.activation);
  const bool on_waves = config.on_wavefronts();
  const auto band = on_waves && gemm.tiled() ? std::optional(Band::of(gemm.w.type, gemm.group)) : std::nullopt;
  GroupedTask task{.gemm = {.target = target,
                            .config = config,
                            .arithmetic = on_waves ? arithmetic_of(gemm, config) : Arithmetic(gemm, Family::skinny),
                            .depth = operands.k,
                            .a = {operands.a},
                            .w = {.tensor = weights_of(plan, problem, operands, band),
                                  .transposed = gemm.w.transposed,
                                  .batched = true,
                                  .shuffled = band.has_value()},
                            .band = band},
                   .gate = gated ? gemm.activation : Activation::none,
                   .d = operands.d};
  Destination& out = task.gemm.out;
  out = {.d = {.columns = operands.n},
         .whole_bytes = operands.whole_bytes,
         .scaled = true,
         .factor = task.gemm.arithmetic.factor,
         .activation = gated ? Activation::none : gemm.activation,
         .packed_depth = operands.k};
  if (gemm.bias) out.bias = packed_tensor(operands.bias, *gemm.bias, operands.n, Expr::symbol("groups"));
  if (gemm.w.shuffle == Shuffle::packed)
    out.headers = packed_headers(gemm.w.type, operands.weights, Expr::symbol("groups"));
  if (gemm.packed_mxfp4()) task.gemm.headers = out.headers;
  add_scales(plan, task, problem, operands);
  if (task.upright()) task.scale_granule = task.row_step();
  if (problem.columns() % task.scale_granule != 0 && task.halves()) task.scale_granule = 8;
  if (on_waves) task.scale_granule = kFragmentRows;
  task.column_multiple = std::max(operands.whole_bytes / bytes_of(gemm.d.type), multiple_of_a_half(task, gemm));
  assume_multiple(plan, operands.d.columns, task.column_multiple);
  out.has_column_edge = task.has_column_edge();
  task.gemm.depth_multiple = std::max(gemm.depth_multiple(), on_waves ? Band::kPieceBytes / bytes_of(gemm.a.type) : 1);
  assume_multiple(plan, operands.k, task.gemm.depth_multiple);
  return task;
}

}  // namespace kw::recipe
