// Where the caller's layouts keep things, and the two conversions that only move or relabel them.
#include "recipe/gemm/convert/conversions.hpp"

#include "recipe/gemm/decode/packed_tiles.hpp"

namespace kw::recipe {

using ir::Expr;
using ir::Type;
using ir::Value;
using ir::Values;

namespace {

constexpr int kWarps = 6;  // No power of two, so that the witnesses reach the masks whatever a plan assumes.

Value leading_of(ir::Builder& b, const ir::Tensor& tensor) {
  return b.parameter(tensor.name + "_leading", tensor.leading, Type::i64);
}

Value start_of(ir::Builder& b, const ir::Tensor& tensor, Value plane) {
  return widen(plane) * b.parameter(tensor.name + "_stride", tensor.batch_stride, Type::i64);
}

}  // namespace

Value Stored::offset(ir::Builder& b, Value plane, Value row, Value column) const {
  const Value start = start_of(b, tensor, plane);
  const Value leading = leading_of(b, tensor);
  if (shuffle == Shuffle::none)
    return start + (transposed ? widen(column) * leading + widen(row) : widen(row) * leading + widen(column));
  const int run = 16 / bytes_of(tensor.type);
  return start + widen(row / 16 * 16) * leading + widen(column / run) * (16 * run) +
         widen(row % 16 * run + column % run);
}

Value Stored::tile_offset(ir::Builder& b, Value plane, Value row, Value along) const {
  Value panel = row / kTileSide;
  const Value within = widen(along) * mxfp4_tile::kBytes;
  if (lie_apart(tensor)) {
    const Value panel_bytes = b.parameter(tensor.name + "_panel_bytes", tensor.head_stride, Type::i64);
    return start_of(b, tensor, plane) + widen(panel) * panel_bytes + within;
  }
  if (batched) panel = panel + plane * b.parameter("panels", ceil_divide(outer, kTileSide));
  return start_of(b, tensor, panel) + within;
}

Value Stored::scale_offset(ir::Builder& b, Value plane, Value row, Value block) const {
  if (shuffle == Shuffle::none) return offset(b, plane, row, block);
  if (shuffle == Shuffle::packed) {
    const Value quad = row % kTileSide / 16 * 8 + row % 8;
    return tile_offset(b, plane, row, block / 2) + widen(quad * 4 + row / 8 % 2 * 2 + block % 2 + kTileBytes);
  }
  return start_of(b, tensor, plane) + widen(row / 32 * 32) * leading_of(b, tensor) + widen(block / 8) * 256 +
         widen(block % 4 * 64 + row % 16 * 4 + block / 4 % 2 * 2 + row / 16 % 2);
}

Value Stored::load_scale(ir::Builder& b, Value plane, Value row, Value block) const {
  const ir::Slack slack{.if_raised = shuffle == Shuffle::aiter ? "the layout is padded" : nullptr};
  const Value row_exists = with_slack(row < b.parameter(tensor.name + "_outer", outer), slack);
  const Value block_exists = block < b.parameter("blocks", floor_divide(Expr::symbol("k"), mx_block));
  return b.load(b.global(tensor), scale_offset(b, plane, row, block), 1, Type::i32, row_exists & block_exists)[0];
}

Values Stored::load_run(ir::Builder& b, Value plane, Value row, Value column, int bytes,
                        const std::function<Value(int)>& wanted) const {
  Values words;
  for (int byte = 0; byte < bytes; byte += piece_bytes) {
    const Value from = offset(b, plane, row, column + byte / bytes_of(tensor.type));
    const Values loaded = b.load(b.global(tensor), from, piece_bytes, Type::i32, wanted(byte));
    if (byte % 4 == 0) {
      words.insert(words.end(), loaded.begin(), loaded.end());
    } else {
      words.back() = words.back() | loaded[0] << 8 * (byte % 4);
    }
  }
  return words;
}

// Each lane writes one sector. Neighbouring lanes take what lies together in the source.
ir::Launch gather_launch(const GemmTask& task, const Stored& source, const ir::Tensor& rows) {
  constexpr int kSector = 32;
  ir::Builder b(task.target, kWarps);
  const int size = bytes_of(rows.type);
  const int read_bytes = kSector / task.arithmetic.stretch;
  const Expr sectors = floor_divide(rows.columns, kSector / size);
  const bool down = source.transposed || source.shuffle == Shuffle::aiter;
  const RowRuns runs(b,
                     {.columns = down ? rows.rows : sectors, .rows = down ? sectors : rows.rows, .batch = rows.batch},
                     task.target.warp_size);
  const TileOrder::Tile run = runs.locate();
  const Value row = down ? run.column + b.lane() : run.row;
  const Value sector = down ? run.row : run.column + b.lane();
  const Value row_exists = row < b.parameter("rows", rows.rows);
  const Value column = sector * (read_bytes / size);
  const Value left = select(row_exists, b.parameter("k", in_units(Expr::symbol("k"), rows.type)) - column, 0);
  join_kernel_chain(b, task.target);

  const ir::Slack slack{
      .unit = source.piece_bytes / size,
      .if_raised = source.shuffle == Shuffle::aiter ? "padding that is read meets the other input's zeros" : nullptr};
  Values words = source.load_run(b, run.plane, row, column, read_bytes,
                                 [&](int byte) { return with_slack(left > byte / size, slack); });
  words.resize(kSector / 4, b.integer(0));
  const Value to = start_of(b, rows, run.plane) + widen(row) * leading_of(b, rows) + widen(sector * (kSector / size));
  const Value wanted = row_exists & (sector < b.parameter("sectors", sectors));
  b.store(b.global(rows), to, 16, {words.begin(), words.begin() + 4}, wanted);
  b.store(b.global(rows), to + 16 / size, 16, {words.begin() + 4, words.end()}, wanted);
  ir::Launch launch = make_launch(b, task.target, runs.order());
  launch.role = "gather";
  return launch;
}

ir::Launch gather_scales_launch(const GemmTask& task, const Stored& scales, int block, const ir::Tensor& rows) {
  ir::Builder b(task.target, kWarps);
  const RowRuns runs(b, {.columns = rows.rows, .rows = floor_divide(rows.columns, 4), .batch = rows.batch},
                     task.target.warp_size);
  const TileOrder::Tile run = runs.locate();
  const Value row = run.column + b.lane();
  const Value blocks = b.parameter("blocks", floor_divide(Expr::symbol("k"), block));
  const Value left = select(row < b.parameter("rows", rows.rows), blocks - run.row * 4, 0);
  Value word = b.integer(0);
  Values wanted;
  for (int i = 0; i < 4; ++i) {
    wanted.push_back(left > i);
    const Value code = b.load(b.global(scales.tensor), scales.scale_offset(b, run.plane, row, run.row * 4 + i), 1,
                              Type::i32, wanted[i])[0];
    word = word | code << 8 * i;
  }
  b.store(b.global(rows), start_of(b, rows, run.plane) + widen(row) * leading_of(b, rows) + widen(run.row * 4), 4,
          {word}, wanted[0]);
  ir::Launch launch = make_launch(b, task.target, runs.order());
  launch.role = "gather_scales";
  return launch;
}

ir::Launch split_scales_launch(const GemmTask& task, const Stored& scales, const ir::Tensor& halves, bool of_w) {
  constexpr int kBlocks = 4;  // In each lane.
  constexpr int kNans = 0x7fc07fc0;
  ir::Builder b(task.target, kWarps);
  const RowRuns runs(b, {.columns = halves.columns, .rows = ceil_divide(halves.rows, kBlocks), .batch = halves.batch},
                     task.target.warp_size);
  const TileOrder::Tile run = runs.locate();
  const Value row = run.column + b.lane();
  const Value left =
      select(row < b.parameter("rows", halves.columns), b.parameter("blocks", halves.rows) - run.row * kBlocks, 0);
  const ir::Global from = b.global(scales.tensor);
  join_kernel_chain(b, task.target);

  Values codes;
  Values wanted;
  for (int i = 0; i < kBlocks; ++i) {
    wanted.push_back(left > i);
    codes.push_back(
        b.load(from, scales.scale_offset(b, run.plane, row, run.row * kBlocks + i), 1, Type::i32, wanted[i])[0]);
  }
  for (int i = 0; i < kBlocks; ++i) {
    const Value code = codes[i];
    const Value smaller = ((code + 1) >> 1) + 63;  // Both as a bf16's exponent.
    const Value larger = (code >> 1) + 64;
    const Value word = (of_w ? larger : smaller) << 7 | (of_w ? smaller : larger) << 23;
    const Value to = start_of(b, halves, run.plane) + widen(run.row * kBlocks + i) * leading_of(b, halves) + widen(row);
    b.store(b.global(halves), to, 4, {select(equal(code, 0xff), kNans, word)}, wanted[i]);
  }
  ir::Launch launch = make_launch(b, task.target, runs.order());
  launch.role = "split_scales";
  return launch;
}

}  // namespace kw::recipe
