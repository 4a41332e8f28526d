// Decodes MXFP8 activations to bf16 in the workspace. A lane takes 16.
#include "recipe/gemm/convert/conversions.hpp"
#include "recipe/gemm/decode/formats.hpp"

namespace kw::recipe {

using ir::Value;
using ir::Values;

ir::Launch mxfp8_launch(const GemmTask& task, const Stored& codes, const Stored& scales, const ir::Tensor& rows) {
  constexpr int kWarps = 6;  // No power of two, so that the witnesses reach the row mask whatever a plan assumes.
  constexpr int kPiece = 16;
  ir::Builder b(task.target, kWarps);
  const RowRuns runs(b, rows, kPiece * task.target.warp_size);
  const TileOrder::Tile run = runs.locate();
  const Value column = run.column + b.lane() * kPiece;
  const Value wanted = (run.row < b.parameter("rows", rows.rows)) &
                       with_slack(column < b.parameter("columns", rows.columns), {.unit = scales.mx_block});
  join_kernel_chain(b, task.target);

  const Values words = codes.load_run(b, run.plane, run.row, column, kPiece, [&](int /*byte*/) { return wanted; });
  const Value factor = gained_scale(scales.load_scale(b, run.plane, run.row, column / scales.mx_block));
  Values pairs;
  for (const Value word : words) {
    for (const Value bytes : {word & 0xffff, word >> 16})
      pairs.push_back(decoded_bytes(codes.tensor.type, rows.type, bytes, factor));
  }
  const Value to = Stored{.tensor = rows}.offset(b, run.plane, run.row, column);
  b.store(b.global(rows), to, 16, {pairs.begin(), pairs.begin() + 4}, wanted);
  b.store(b.global(rows), to + 8, 16, {pairs.begin() + 4, pairs.end()}, wanted);
  ir::Launch launch = make_launch(b, task.target, runs.order());
  launch.role = "decode";
  return launch;
}

}  // namespace kw::recipe
