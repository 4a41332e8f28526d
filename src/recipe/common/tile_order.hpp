// Which tile a block takes. Grids are one-dimensional, since the other dimensions stop at 65535.
#pragma once

#include <optional>

#include "tile/divisor.hpp"

namespace kw::recipe {

class TileOrder {
 public:
  struct Grid {
    ir::Expr rows;
    ir::Expr columns;
    std::optional<ir::Expr> planes;  // Left out when there is always just one.
  };

  struct Tile {
    ir::Value plane;
    ir::Value row;
    ir::Value column;
  };

  /// Down each column in turn. With `band`, only that many rows at a time, so that the tiles in flight together
  /// form a compact patch and share their inputs in L2. The band is a run-time argument.
  TileOrder(ir::Builder& b, Grid grid, std::optional<ir::Expr> band = std::nullopt);

  [[nodiscard]] ir::Expr count() const { return grid_.rows * grid_.columns * grid_.planes.value_or(1); }
  [[nodiscard]] Tile locate(ir::Value index) const;

  /// The indices of the corner tiles of the last plane.
  [[nodiscard]] std::vector<ir::Expr> corners() const;

 private:
  [[nodiscard]] ir::Expr band_rows() const;
  [[nodiscard]] ir::Expr last_band_rows() const;

  ir::Builder& b_;
  Grid grid_;
  std::optional<ir::Expr> band_;
};

/// For kernels that only stream: each warp takes a run of `columns` elements of one row of a tensor.
class RowRuns {
 public:
  RowRuns(ir::Builder& b, const ir::Tensor& tensor, int columns);

  [[nodiscard]] const TileOrder& order() const { return order_; }

  /// This warp's plane, row and first column. The row may lie past the last.
  [[nodiscard]] TileOrder::Tile locate() const;

 private:
  ir::Builder& b_;
  int columns_;
  TileOrder order_;
};

}  // namespace kw::recipe
