// What a family's kernel is asked to do, once the plan has decided what goes through the workspace.
#pragma once

#include "ir/plan.hpp"
#include "problem/gemm.hpp"
#include "recipe/common/tile_order.hpp"
#include "recipe/gemm/config.hpp"
#include "target/target.hpp"

namespace kw::recipe {

/// Where sums go, and what happens to them on the way.
struct Destination {
  ir::Tensor d;
  int whole_bytes = 0;  // Every row of `d` starts on a multiple of this, up to 16, and is a multiple of it long.
  bool has_column_edge = true;  // Or else that makes N whole tiles, and no lane holds a column past it.
  bool scaled = false;          // By alpha.
  std::optional<ir::Tensor> c;
  std::optional<ir::Tensor> bias;
  Activation activation = Activation::none;
};

struct GemmTask {
  const Target& target;
  GemmConfig config;
  tile::MatrixOperand a;
  tile::MatrixOperand w;
  Destination out;  // With `config.uses_partials()`, one plane of f32 sums for each part and matrix.
  bool batched = false;

  [[nodiscard]] DataType input() const { return a.tensor.type; }
};

/// The parts of K. Only a split through the workspace can leave their number to run time.
ir::Expr parts_of(const GemmConfig& config);

/// The share of a task that one block does in one go.
struct Work {
  ir::Value matrix;  // Of the batch.
  ir::Value plane;   // Of the destination.
  ir::Value row;
  ir::Value column;
  ir::Value first_step;
  ir::Value steps;  // Of `tile.k` each. May be 0.
};

/// Cuts a task into units of work, one for each cluster, and numbers them.
class WorkSplit {
 public:
  WorkSplit(ir::Builder& b, const GemmTask& task);

  [[nodiscard]] const TileOrder& order() const { return order_; }

  /// A block's place in its cluster: along M first, then N, then K.
  struct Rank {
    ir::Value whole;
    ir::Value m;
    ir::Value n;
    ir::Value k;
  };
  [[nodiscard]] const Rank& rank() const { return rank_; }

  [[nodiscard]] Work locate(ir::Value index) const;

 private:
  [[nodiscard]] ir::Value origin(const std::string& name, ir::Value index, int tile, const ir::Expr& extent,
                                 int multiple) const;

  ir::Builder& b_;
  const GemmTask& task_;
  TileOrder order_;
  Rank rank_;
};

/// Waits for the previous kernel on the stream, and lets the next one start if the config says `early`.
void join_kernel_chain(ir::Builder& b, const GemmTask& task);

/// The launch of a finished kernel with one cluster for each tile of `order`, or only `clusters` that loop over them.
ir::Launch make_launch(ir::Builder& b, const GemmTask& task, const TileOrder& order,
                       const std::optional<ir::Expr>& clusters = std::nullopt);

}  // namespace kw::recipe
