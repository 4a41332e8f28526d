// How each input and its scales reach the family's kernel: in place, or through the workspace.
#include "recipe/gemm/amd/input_layout.hpp"
#include "recipe/gemm/convert/quantise.hpp"
#include "recipe/gemm/convert/reorder.hpp"
#include "recipe/gemm/decode/packed_tiles.hpp"
#include "recipe/gemm/lane_loads.hpp"
#include "recipe/gemm/plan_builder.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using tile::MatrixOperand;

Expr outer_of(const std::string& name) { return Expr::symbol(name == "a" ? "m" : "n"); }

}  // namespace

MatrixOperand PlanBuilder::input(const std::string& name) {
  if (name == "w" && task_.band) return in_bands(*task_.band);
  const Stored source = stored(name);
  if (lanes_load_in_place(problem_, name, task_.config)) return in_place(name, source);
  switch (conversion_of(problem_, name, task_.config)) {
    case Conversion::none: return in_place(name, source);
    case Conversion::repack: return repacked(in_place(name, source));
    case Conversion::mxfp4: return name == "a" ? converted_mxfp4(source) : of_no_depth(source);
    case Conversion::dequantise: return dequantised(source);
    case Conversion::reorder: return reordered(source);
    case Conversion::quantise: return quantised(source);
    case Conversion::gather: break;
  }
  const DataType type = source.tensor.type;
  assume_depth_multiple(source.piece_bytes / bytes_of(type));
  const Expr units = in_units(task_.depth, type);
  MatrixOperand rows = allocate_rows(source, type, align_up(units, 32 / bytes_of(type)), source.batched);
  conversions_.emplace_back([=](const GemmTask& task) { return gather_launch(task, source, rows.tensor); });
  rows.tensor.columns = align_up(units, kFullAlignment / bytes_of(type));
  return rows;
}

Stored PlanBuilder::stored(const std::string& name) {
  const Matrix& matrix = matrices_.at(name);
  const Expr k = Expr::symbol("k");
  const Expr stride = Expr::symbol("stride_" + name);
  const bool tiled = name == "w" && problem_.tiled();
  Stored source{.shuffle = matrix.shuffle == Shuffle::packed && !tiled ? Shuffle::none : matrix.shuffle,
                .transposed = matrix.transposed,
                .batched = matrix.batch_stride != 0,
                .outer = outer_of(name),
                .piece_bytes = piece_bytes(problem_, matrix)};
  if (!source.batched) assume("batch", stride, 0, "stride_" + name);
  if (!tiled) {
    source.tensor = tensor(name, source.outer, in_units(k, matrix.type));
    source.tensor.batch = planes(source.batched);
    return source;
  }
  source.tensor = packed_tiles(name, matrix.type, task_.arithmetic.cell(), source.batched ? 1 : planes(false));
  if (source.batched) source.tensor = packed_tiles_apart(source.tensor, Expr::symbol("batch"), stride);
  return source;
}

Stored PlanBuilder::stored_scales(const std::string& name) {
  if (name == "w" && problem_.packed_mxfp4()) return stored(name);
  const Matrix& matrix = matrices_.at(name + "_scale");
  const ScaleBlock block = problem_.scale_block(name);
  const Expr rows = block.rows == 0 ? 1 : ceil_divide(outer_of(name), block.rows);
  const Expr columns = block.depth == 0 ? 1 : ceil_divide(Expr::symbol("k"), block.depth);
  Stored scales{tensor(name + "_scale", rows, columns),
                matrix.shuffle,
                matrix.transposed,
                matrix.batch_stride != 0,
                outer_of(name),
                1,
                problem_.mx_block};
  if (!scales.batched) assume("batch", scales.tensor.batch_stride, 0, fmt::format("stride_{}_scale", name));
  return scales;
}

MatrixOperand PlanBuilder::in_place(const std::string& name, const Stored& source) {
  const Matrix& matrix = matrices_.at(name);
  MatrixOperand operand{source.tensor, source.transposed, source.batched, row_alignment(matrix), whole_bytes(matrix)};
  if (task_.config.family == Family::staged && task_.config.copy == tile::CopyMethod::registers)
    assume_aligned(operand.tensor.columns, matrix.type, operand.whole_bytes);
  operand.shuffled = source.shuffle == Shuffle::aiter;
  if (task_.config.on_wavefronts() && task_.config.family == Family::skinny) return operand;
  if (name == "w" && has_loaders(task_.config) && !problem_.tiled()) return for_loaders(operand);
  const int vector = kFullAlignment / bytes_of(matrix.type);
  if (task_.config.on_wavefronts() && matrix.shuffle == Shuffle::packed) {  // Its rows end with zeros.
    operand.tensor.columns = align_up(operand.tensor.columns, vector);
  } else if (name == "w" && task_.ragged_w) {
    assume("alignment", vector - operand.tensor.columns, 0, "what a row of w lacks of 16 bytes");
    operand.tensor.alignment = bytes_of(matrix.type);  // A row's last load starts anywhere.
  } else if (task_.config.on_wavefronts() && operand.transposed) {
    assume_aligned(operand.tensor.columns, matrix.type, kFullAlignment);
  } else if (task_.config.on_wavefronts() || operand.shuffled) {
    assume_depth_multiple(vector * elements_in_unit(matrix.type));
  }
  if (!task_.config.on_wavefronts() && operand.shuffled)
    operand.tensor = tile::in_bands(operand.tensor, in_units(task_.depth, matrix.type));
  return operand;
}

MatrixOperand PlanBuilder::for_loaders(MatrixOperand w) {
  const DataType type = problem_.w.type;
  task_.w_piece_bytes = loaded_piece_bytes(problem_);
  if (w.transposed) {
    assume_aligned(w.tensor.columns, type, task_.w_piece_bytes);
  } else {
    assume_depth_multiple(8 * task_.w_piece_bytes / traits_of(type).bits);
  }
  if (w.shuffled)
    w.tensor = tile::in_bands(w.tensor, align_up(in_units(task_.depth, type), kFullAlignment / bytes_of(type)));
  return w;
}

MatrixOperand PlanBuilder::in_bands(const Band& band) {
  const Stored source = stored("w");
  const ir::Tensor bands = packed_bands("w", problem_.w.type, band, source.outer, task_.depth, planes(source.batched));
  return {.tensor = bands, .batched = source.batched, .shuffled = true};
}

MatrixOperand PlanBuilder::repacked(const MatrixOperand& operand) {
  ir::Tensor padded = operand.tensor;
  padded.name += "_padded";
  padded.alignment = kFullAlignment;
  padded.leading = align_up(padded.columns, 64);
  MatrixOperand copy{plan_.allocate(padded), operand.transposed, operand.batched, kFullAlignment, 2};
  ir::Tensor written = copy.tensor;
  written.columns = align_up(written.columns, 2);  // The copy stores pairs.
  conversions_.emplace_back([=](const GemmTask& task) { return repack_launch(task, operand, written); });
  return copy;
}

MatrixOperand PlanBuilder::allocate_rows(const Stored& source, DataType type, const Expr& columns, bool batched) {
  const ir::Tensor rows{.name = source.tensor.name + "_rows",
                        .type = type,
                        .alignment = kFullAlignment,
                        .columns = columns,
                        .rows = source.outer,
                        .batch = planes(batched),
                        .leading = align_up(columns, kPackedRowBytes / bytes_of(type))};
  return {plan_.allocate(rows), false, batched, kFullAlignment, kFullAlignment};
}

// A family that does not decode MXFP4 weights takes them only if there are none.
MatrixOperand PlanBuilder::of_no_depth(const Stored& codes) {
  assume("empty", Expr::symbol("k"), 0, "k, for MXFP4 weights outside the skinny family,", "Use family=skinny.");
  return allocate_rows(codes, task_.arithmetic.w, task_.depth, false);
}

MatrixOperand PlanBuilder::converted_mxfp4(const Stored& codes) {
  const Stored its_scales = stored_scales("a");
  const bool batched = codes.batched || its_scales.batched;
  MatrixOperand copy = allocate_rows(codes, task_.arithmetic.a, align_up(Expr::symbol("k"), kTileSide), batched);
  conversions_.emplace_back([=](const GemmTask& task) { return mxfp4_launch(task, codes, its_scales, copy.tensor); });
  copy.tensor.columns = task_.depth;
  return copy;
}

MatrixOperand PlanBuilder::dequantised(const Stored& codes) {
  const Stored of_a = stored_scales("a");
  const Stored of_w = stored_scales("w");
  task_.mxfp8 = {.a = {codes.tensor, codes.transposed, codes.batched},
                 .a_scales = std::bind_front(&Stored::load_scale, of_a),
                 .w_scales = std::bind_front(&Stored::load_scale, of_w),
                 .scale_tensors = {of_a.tensor}};
  if (problem_.packed_mxfp4()) {
    task_.mxfp8->w_tile = std::bind_front(&Stored::tile_offset, of_w);
  } else {
    task_.mxfp8->scale_tensors.push_back(of_w.tensor);
  }
  const MatrixOperand rows = allocate_rows(codes, task_.arithmetic.a, task_.depth, codes.batched || of_a.batched);
  conversions_.emplace_back([=](const GemmTask& task) { return mxfp8_launch(task, codes, of_a, rows.tensor); });
  return rows;
}

MatrixOperand PlanBuilder::reordered(const Stored& source) {
  const bool own_orders = matrices_.at("w").batch_stride != 0;
  const ir::Tensor orders = column_orders("w", task_.depth, planes(own_orders));
  const MatrixOperand rows = allocate_rows(source, source.tensor.type, task_.depth, source.batched || own_orders);
  conversions_.emplace_back([=](const GemmTask& task) { return reorder_launch(task, source, orders, rows.tensor); });
  return rows;
}

// Kernels read block scales fastest where those of neighbouring rows lie together.
MatrixOperand PlanBuilder::quantised(const Stored& source) {
  MatrixOperand codes = allocate_rows(source, problem_.a.type, task_.depth, false);
  codes.whole_bytes = kPiece;
  const bool by_blocks = problem_.a_scaling == Scaling::block128;
  const Expr blocks = by_blocks ? ceil_divide(task_.depth, kScaleBlock) : 1;
  assume("grid", source.outer * blocks, 1 << 30, "the number of A's scales", "Run the problem in parts.");
  assume("empty", 1 - task_.depth, 0, "the elements that K lacks",
         "With k=0 there is nothing to quantise. Give A in 8 bits.");
  const ir::Tensor scales = plan_.allocate({.name = "a_scales",
                                            .type = DataType::f32,
                                            .alignment = 4,
                                            .columns = source.outer,
                                            .rows = blocks,
                                            .leading = align_up(source.outer, 4)});
  made_scales_ = {scales, /*transposed=*/true};
  conversions_.emplace_back([=](const GemmTask& task) {
    return quantising_launch({task.target,
                              source.tensor,
                              0,
                              source.outer,
                              {},
                              codes.tensor,
                              {scales, true},
                              by_blocks,
                              task.depth_multiple});
  });
  return codes;
}

tile::ScaleOperand PlanBuilder::scales(const std::string& name) {
  if (name == "a" && made_scales_) return *made_scales_;
  const Stored source = stored_scales(name);
  return tile::ScaleOperand{source.tensor, source.transposed, problem_.scale_block(name).rows};
}

tile::ScaleOperand PlanBuilder::scale_codes(const std::string& name, const Stored& source) {
  if (scales_stay_in_place(problem_, name, task_.config)) {
    const bool shuffled = source.shuffle == Shuffle::aiter;
    if (!scales_lie_in_words(problem_, name)) return {source.tensor, source.transposed, 1, shuffled};
    if (!shuffled) assume_depth_multiple(4 * problem_.mx_block);
    ir::Tensor words = source.tensor;
    words.alignment = 4;
    for (const Expr& stride : {words.leading, words.batch_stride}) assume_aligned(stride, words.type, words.alignment);
    return {.tensor = words, .shuffled = shuffled};
  }
  const Expr blocks = align_up(floor_divide(Expr::symbol("k"), problem_.mx_block), 4);
  const ir::Tensor rows = plan_.allocate({.name = name + "_codes",
                                          .type = DataType::e8m0,
                                          .alignment = 4,
                                          .columns = blocks,
                                          .rows = source.outer,
                                          .batch = Expr::symbol("batch"),
                                          .leading = blocks});
  conversions_.emplace_back(
      [=, block = problem_.mx_block](const GemmTask& task) { return gather_scales_launch(task, source, block, rows); });
  return {rows};
}

tile::ScaleOperand PlanBuilder::block_scales(const std::string& name) {
  if (task_.arithmetic.scaling == BlockScaling::floats) return scales(name);
  if (name == "w" && task_.band) return {task_.w.tensor};
  const Stored source = stored_scales(name);
  if (task_.arithmetic.scaling == BlockScaling::codes) return scale_codes(name, source);
  const ir::Tensor halves = plan_.allocate({.name = name + "_halves",
                                            .type = DataType::i32,
                                            .alignment = kFullAlignment,
                                            .columns = source.outer,
                                            .rows = floor_divide(Expr::symbol("k"), problem_.mx_block),
                                            .batch = Expr::symbol("batch"),
                                            .leading = align_up(source.outer, 8)});
  conversions_.emplace_back(
      [=](const GemmTask& task) { return split_scales_launch(task, source, halves, name == "w"); });
  return {halves, true, 1};
}

}  // namespace kw::recipe
