// What a family's kernel is asked to do, once the plan has decided what goes through the workspace.
#pragma once

#include "ir/plan.hpp"
#include "problem/gemm/bands.hpp"
#include "problem/gemm/problem.hpp"
#include "recipe/common/launch.hpp"
#include "recipe/gemm/arithmetic.hpp"
#include "recipe/gemm/stream_k.hpp"
#include "recipe/gemm/tile_scheduler.hpp"
#include "target/target.hpp"

namespace kw::recipe {

/// Where sums go, and what happens to them on the way.
struct Destination {
  ir::Tensor d;
  int whole_bytes = 0;  // Every row of `d` starts on a multiple of this, up to 16, and is a multiple of it long.
  bool has_column_edge = true;  // Or else that makes N whole tiles, and no lane holds a column past it.
  bool scaled = false;          // By alpha. Otherwise the sums are stored as they are.
  float factor = 1;             // By this too: the power of two that decoding left out of the inputs.
  std::vector<tile::ScaleOperand> tensor_scales;
  std::optional<tile::ScaleOperand> row_scales;
  std::optional<tile::ScaleOperand> scale_of_all_rows;  // In place of those. It rounds as a row's own would.
  std::optional<tile::ScaleOperand> column_scales;
  std::optional<ir::Tensor> c;
  std::optional<ir::Tensor> bias;     // One row, or one for each matrix.
  std::optional<ir::Tensor> headers;  // Of packed weights. If one is not what the plan expects, its matrix is spoilt.
  Activation activation = Activation::none;
  Activation gate = Activation::none;  // By halves: W and the columns' terms are twice as long as a row of `d`.
  bool has_alpha = true;
  bool fixed_scaling = false;  // The scales round alike in every family, and whether A's is a row's or the tensor's.
  ir::Expr packed_depth = ir::Expr::symbol("k");  // That the headers must state.

  [[nodiscard]] bool gated() const { return gate != Activation::none; }
  [[nodiscard]] ir::Expr rows_of_w() const { return gated() ? d.columns * 2 : d.columns; }
  [[nodiscard]] bool has_column_terms() const { return bias || column_scales; }

  /// Whether a kernel loads anything for its epilogue ahead of its main loop.
  [[nodiscard]] bool has_early_loads() const {
    return has_column_terms() || row_scales || scale_of_all_rows || !tensor_scales.empty() || headers;
  }
};

/// Scales that change along K, every `Arithmetic::period`.
struct BlockScales {
  tile::ScaleOperand a;
  tile::ScaleOperand w;
};

/// Those that lie apart from their weights, and go into them as they are decoded.
struct WeightScales {
  tile::ScaleOperand operand;
  int depth;  // Of a block.
};

/// Loads an e8m0, in any layout. One that does not exist gives 0.
using ScaleLoader = std::function<ir::Value(ir::Builder& b, ir::Value plane, ir::Value row, ir::Value block)>;

/// MXFP8 as the caller holds it, for a kernel that decodes W and whose A was decoded into the workspace.
struct Mxfp8Inputs {
  tile::MatrixOperand a;
  ScaleLoader a_scales;
  ScaleLoader w_scales;
  std::vector<ir::Tensor> scale_tensors;  // But for those within packed weights.

  /// If W is packed MXFP4: the offset of the tile that holds a row, so many tiles along K.
  std::function<ir::Value(ir::Builder& b, ir::Value plane, ir::Value row, ir::Value along)> w_tile;
};

struct GemmTask {
  const Target& target;
  Config config;
  Arithmetic arithmetic;
  ir::Expr depth;          // K, as the kernel sees it.
  int depth_multiple = 1;  // That the plan assumes of it.
  tile::MatrixOperand a;
  tile::MatrixOperand w;  // Packed 4-bit weights are as `packed_tiles` describes them, or have a row for each band.
  int w_piece_bytes = 0;  // That one load takes, if loader warps bring W and the copy engine does not.
  std::optional<BlockScales> scales;
  std::optional<WeightScales> weight_scales;
  ScaleLoader plain_scales;  // Of MXFP4 that is decoded from rows.
  std::optional<Mxfp8Inputs> mxfp8;
  Destination out;                    // With `config.uses_partials()`, one plane of sums for each part and matrix.
  std::optional<ir::Tensor> headers;  // Of packed MXFP4 that the kernel decodes itself.
  std::optional<Relay> relay;         // With `config.stream_k`.
  TileSchedulerMaker make_scheduler;
  bool batched = false;
  bool batch_invariant = false;
  bool whole_steps = false;  // See `takes_whole_steps`.
  bool ragged_w = false;     // See `has_ragged_w`.
  std::optional<Band> band;  // If W is packed in those.

  [[nodiscard]] ir::Type sum_type() const { return arithmetic.a == DataType::i8 ? ir::Type::i32 : ir::Type::f32; }
  [[nodiscard]] ir::Operand zero() const { return arithmetic.a == DataType::i8 ? ir::Operand(0) : ir::Operand(0.0F); }

  /// Of the result, and of a tile of it.
  [[nodiscard]] ir::Expr columns() const { return out.gated() ? out.d.columns : ir::Expr::symbol("n"); }
  [[nodiscard]] int tile_columns() const { return config.tile.n / (out.gated() ? 2 : 1); }

  /// A tile's columns come in runs of so many that start on multiples of it, and share their scales or their packing.
  [[nodiscard]] int column_granule() const;
};

/// The parts of K. Only a split through the workspace can leave their number to run time.
ir::Expr parts_of(const Config& config);

/// `work` with the steps of one part of K. The first parts take one more, if the steps do not divide.
Work part_of(ir::Builder& b, const GemmTask& task, Work work, ir::Value part);

}  // namespace kw::recipe
