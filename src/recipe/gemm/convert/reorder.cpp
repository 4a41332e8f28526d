// GPTQ may give any column to any group. Packing sorts W's columns by group, and this gathers A's to match.
#include "recipe/gemm/convert/conversions.hpp"

namespace kw::recipe {

using ir::Type;
using ir::Value;
using ir::Values;

ir::Launch reorder_launch(const GemmTask& task, const Stored& source, const ir::Tensor& rows) {
  constexpr int kWarps = 6;  // No power of two, so that the witnesses reach the row mask whatever a plan assumes.
  constexpr int kPiece = 8;  // Columns of a lane.
  ir::Builder b(task.target, kWarps);
  const ir::Tensor order{.name = kColumnOrder,
                         .type = DataType::i32,
                         .alignment = kFullAlignment,
                         .columns = rows.columns,
                         .leading = rows.columns};
  const RowRuns runs(b, rows, kPiece * task.target.warp_size);
  const TileOrder::Tile run = runs.locate();
  const Value column = run.column + b.lane() * kPiece;
  const Value depth = b.parameter("columns", rows.columns);
  const Value wanted = (run.row < b.parameter("rows", rows.rows)) & with_slack(column < depth, {.unit = kPiece});
  b.steering(order);
  join_kernel_chain(b, task.target);

  Values places;
  for (int first = 0; first < kPiece; first += 4) {
    const Values four = b.load(b.global(order), widen(column + first), 16, Type::i32, wanted);
    places.insert(places.end(), four.begin(), four.end());
  }
  Values pairs;
  for (int i = 0; i < kPiece; ++i) {
    // Other weights than the plan's spoil the result by their header, but may hold anything here.
    const Value place = min(max(places[i], 0), depth - 1);
    const Value half =
        b.load(b.global(source.tensor), source.offset(b, run.plane, run.row, place), 2, Type::i32, wanted)[0];
    if (i % 2 == 0) {
      pairs.push_back(half);
    } else {
      pairs.back() = pairs.back() | half << 16;
    }
  }
  b.store(b.global(rows), Stored{.tensor = rows}.offset(b, run.plane, run.row, column), 16, pairs, wanted);
  ir::Launch launch = make_launch(b, task.target, runs.order());
  launch.role = "reorder";
  return launch;
}

}  // namespace kw::recipe
