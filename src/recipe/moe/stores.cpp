#include "recipe/moe/stores.hpp"

#include "recipe/gemm/convert/quantise.hpp"
#include "recipe/moe/tile_list.hpp"

namespace kw::recipe {

using ir::Value;
using ir::Values;

Value offset_in(ir::Builder& b, const ir::Tensor& tensor, Value row, Value column) {
  return widen(row) * b.parameter(tensor.name + "_leading", tensor.leading, ir::Type::i64) + widen(column);
}

void store_piece(ir::Builder& b, const GroupedTask& task, Value row, Value column, const Values& piece, Value wanted) {
  const ir::Global d = b.global(task.d);
  const Value offset = offset_in(b, task.d, row, column);
  if (!task.d_scales) {
    const Value inside = with_slack(column < b.parameter("columns", task.d.columns), {.unit = kPiece});
    return b.store(d, offset, 2 * kPiece, piece, task.has_column_edge() ? wanted & inside : wanted);
  }
  const Quantised made = quantise_block(b, rounded_type(task), task.d.type, piece);
  b.store(d, offset, kPiece, made.codes, wanted);
  b.store(b.global(*task.d_scales), offset_in(b, *task.d_scales, row, column / kScaleBlock), 4, {made.scale},
          wanted & equal(column % kScaleBlock, 0));
}

void zero_the_rest(ir::Builder& b, const GroupedTask& task, Value blocks) {
  if (!task.zeroes_the_rest || !task.grouping.list) return;
  const int bytes = task.gemm.out.whole_bytes;
  const int each = bytes / bytes_of(task.d.type);
  const int warps = task.consumers();
  const Value used = b.first_lane(TileList(b, *task.grouping.list).totals().rows);
  const Value columns = b.parameter("columns", task.d.columns);
  b.loop(used + b.block() * warps + b.warp(), b.parameter("rows", task.grouping.rows), blocks * warps, [&](Value row) {
    b.loop(0, columns, b.declared().warp_size * each, [&](Value first) {
      b.note_loop_slack({.unit = each,
                         .if_raised = "columns past the last are masked",
                         .if_lowered = task.column_multiple > each ? "no row ends one vector into a round" : nullptr});
      const Value column = first + b.lane() * each;
      b.store(b.global(task.d), offset_in(b, task.d, row, column), bytes, Values(ceil_div(bytes, 4), b.integer(0)),
              with_slack(column < columns, {.unit = each}));
    });
  });
}

}  // namespace kw::recipe
