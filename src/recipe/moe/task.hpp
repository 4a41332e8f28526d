// What one product of a grouped GEMM, or of a layer of experts, is asked to do.
#pragma once

#include "recipe/gemm/task.hpp"
#include "recipe/moe/routes.hpp"

namespace kw::recipe {

/// Which rows go with which matrix. With neither a list nor routes, there is one matrix for all.
struct Grouping {
  ir::Expr rows;                   // The most that there can be.
  std::optional<ir::Tensor> list;  // Of tiles, as `TileList` describes it.
  std::optional<Routes> routes;    // Unsorted: each is a row, and a tile of its own.
};

/// Where a product's rows lie in A. Row r is row `list`[r], or with no list r / `repeats`.
struct Sources {
  std::optional<ir::Tensor> list;
  int repeats = 1;
  ir::Expr first;  // The row of a 16-bit A that those count from.

  [[nodiscard]] ir::Value of(ir::Builder& b, ir::Value row, ir::Value wanted) const {
    return list ? b.load(b.global(*list), widen(row), 4, ir::Type::i32, wanted)[0] : row / repeats;
  }
};

struct GroupedTask {
  GemmTask gemm;  // Its destination has a column for each row of W, and takes the sums as far as the gate.
  Grouping grouping;
  std::optional<ir::Tensor> tickets;  // A counter that starts at 0. See `draws_tickets`.
  Sources sources;
  int scale_granule = 64;  // Rows of a tile that share a block scale.
  Activation gate = Activation::none;
  ir::Tensor d;
  int column_multiple = 1;             // That the plan assumes of its columns.
  std::optional<ir::Tensor> d_scales;  // D then holds 8-bit codes, with a scale for each 128 of them.
  bool zeroes_the_rest = false;        // Of D's rows, which no tile has.
  const GroupedTask* next = nullptr;   // The product that follows, on the same groups.

  [[nodiscard]] const Config& config() const { return gemm.config; }
  [[nodiscard]] const ir::Expr& n() const { return gemm.out.d.columns; }
  [[nodiscard]] bool halves() const { return gates_by_halves(gate); }
  [[nodiscard]] int tile_columns() const { return config().tile.n / (is_gated(gate) ? 2 : 1); }  // Of D.
  [[nodiscard]] bool has_column_edge() const { return column_multiple % tile_columns() != 0; }
  [[nodiscard]] int consumers() const { return config().waves.count(); }  // Warps.

  /// Whether A's rows take wgmma's 64-row side, as in the specialised GEMM, and not its flexible one.
  [[nodiscard]] bool upright() const { return config().family == Family::specialised; }

  /// Of 64 rows of W in each consumer warpgroup, or if it is upright of 128. With halves, they are the gates and what
  /// those multiply.
  [[nodiscard]] int blocks() const { return config().tile.n / row_step(); }
  [[nodiscard]] int row_step() const { return upright() ? 128 : 16 * consumers(); }

  /// Whether the first warpgroup has only the gates, and the second what those multiply. With few rows, that puts twice
  /// the warps to work on decoding.
  [[nodiscard]] bool gates_apart() const { return halves() && blocks() == 1; }

  /// The row of W that a tile, or its second half, starts with. Tiles along N have the numbers 0, 1, 2 and so on.
  [[nodiscard]] ir::Value first_weight(ir::Value number) const {
    return number * (halves() ? tile_columns() : config().tile.n);
  }
  [[nodiscard]] ir::Value second_half(ir::Builder& b, ir::Value number) const {
    return first_weight(number) + b.parameter("columns", d.columns);
  }

  /// Of a consumer's block: the row of W from which those of the warps count, 16 each.
  [[nodiscard]] ir::Value first_weight(ir::Builder& b, ir::Value number, int block) const {
    if (gates_apart()) return select(equal(b.warp() / 4, 0), first_weight(number), second_half(b, number) - 64);
    if (!halves()) return first_weight(number) + block * row_step();
    return block == 0 ? first_weight(number) : second_half(b, number);
  }
};

}  // namespace kw::recipe
