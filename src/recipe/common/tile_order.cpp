#include "recipe/common/tile_order.hpp"

namespace kw::recipe {

using ir::Expr;
using ir::Value;
using tile::Divisor;

TileOrder::TileOrder(ir::Builder& b, Grid grid, std::optional<ir::Expr> band)
    : b_(b), grid_(std::move(grid)), band_(std::move(band)) {}

Expr TileOrder::band_rows() const { return max(band_ ? min(grid_.rows, *band_) : grid_.rows, 1); }

Expr TileOrder::last_band_rows() const { return (grid_.rows - 1) % band_rows() + 1; }

TileOrder::Tile TileOrder::locate(Value index) const {
  Value plane = b_.integer(0);
  if (grid_.planes) {
    const auto [quotient, remainder] = Divisor(b_, "plane_tiles", grid_.rows * grid_.columns).divide(index);
    plane = quotient;
    index = remainder;
  }
  const Divisor rows(b_, "band_rows", band_rows());
  if (!band_) {
    const auto [column, row] = rows.divide(index);
    return {plane, row, column};
  }
  const auto [band, in_band] = Divisor(b_, "band_tiles", band_rows() * grid_.columns).divide(index);
  const Value top = band * rows.value();
  const Value whole = not_equal(band, b_.parameter("last_band", ceil_divide(grid_.rows, band_rows()) - 1));
  const auto [column, row] = Divisor(whole, rows, Divisor(b_, "last_band_rows", last_band_rows())).divide(in_band);
  // Odd bands run backwards, and so start on the columns that are still in L2.
  const Value mirrored = b_.parameter("last_tile_column", grid_.columns - 1) - column;
  return {plane, top + row, select(equal(band & 1, 0), column, mirrored)};
}

std::vector<Expr> TileOrder::corners() const {
  const Expr first = count() - grid_.rows * grid_.columns;
  const Expr last = count() - 1;
  return {first, first + (grid_.columns - 1) * band_rows(), last - (grid_.columns - 1) * last_band_rows(), last};
}

// The order runs down its "rows" first. Here those are the runs of a row, so that neighbours touch adjacent memory.
RowRuns::RowRuns(ir::Builder& b, const ir::Tensor& tensor, int columns)
    : b_(b),
      columns_(columns),
      order_(b, {ceil_divide(tensor.columns, columns), ceil_divide(tensor.rows, b.declared().warps), tensor.batch}) {}

TileOrder::Tile RowRuns::locate() const {
  const TileOrder::Tile tile = order_.locate(b_.block());
  return {tile.plane, tile.column * b_.declared().warps + b_.warp(), tile.row * columns_};
}

}  // namespace kw::recipe
