#include "tile/scale_tiles.hpp"

namespace kw::tile {

using ir::Value;

ScaleTiles::ScaleTiles(ir::Builder& b, const ScaleOperand& operand, Shape shape)
    : b_(b),
      operand_(operand),
      shape_(shape),
      entries_(shape.outer / shape.granule),
      pitch_(round_up(4 * ceil_div(std::max(shape.outer, shape.outer_read), shape.granule), 16)),
      buffer_(b.shared(operand.tensor.name + "_tiles", int64_t{shape.stages} * shape.blocks * pitch_, 16)) {}

// There are 32 entries at most unless each is one row of the scales, so a lane's entries are 32 such rows apart.
ScaleTiles::Source ScaleTiles::aim(Value plane, Value outer, Value first_step) const {
  const Value row = (outer + b_.lane() * shape_.granule) / operand_.block_rows;
  const ir::Registers offset = b_.registers("scale_offset", ir::Type::i64, 1);
  offset.set(operand_.start_of(b_, plane) + widen(row) * operand_.row_step(b_) +
             widen(first_step * shape_.blocks) * operand_.column_step(b_));
  return {offset, operand_.rows(b_) - row};
}

ScaleTiles::Source ScaleTiles::aim_at_halves(Value plane, Value first, Value second) const {
  const int half = shape_.outer / 2;
  return aim(plane, select(equal(b_.lane() * shape_.granule / half, 0), first, second - half), b_.integer(0));
}

void ScaleTiles::gather(Value stage, Value entry, Value row, Value step, Value wanted) const {
  for (int block = 0; block < shape_.blocks; ++block) {
    const Value column = step * shape_.blocks + block;
    const Value bytes = block == 0 ? b_.integer(4) : select(column < operand_.columns(b_), 4, 0);
    b_.copy_async(buffer_, stage * (shape_.blocks * pitch_) + entry * 4 + block * pitch_, b_.global(operand_.tensor),
                  widen(row) * operand_.row_step(b_) + widen(column) * operand_.column_step(b_), 4, bytes, wanted);
  }
}

void ScaleTiles::copy(Value stage, const Source& source, Value step) const {
  const int lanes = b_.declared().warp_size;
  for (int block = 0; block < shape_.blocks; ++block) {
    const Value column = step * shape_.blocks + block;
    const Value bytes = block == 0 ? b_.integer(4) : select(column < operand_.columns(b_), 4, 0);
    const Value start = source.offset.get();
    source.offset.set(start + operand_.column_step(b_));
    b_.settle(source.offset);
    for (int first = 0; first < entries_; first += lanes) {
      const Value to = stage * (shape_.blocks * pitch_) + b_.lane() * 4 + (block * pitch_ + 4 * first);
      const Value of_row = shape_.overhangs ? select(source.rows_left > first, bytes, 0) : bytes;
      const ir::Slack spare{.if_raised = 4 * entries_ < pitch_ ? "one more entry fits before the next block" : nullptr};
      const Value from = first == 0 ? start : start + operand_.step_of_rows(b_, first);
      b_.copy_async(buffer_, to, b_.global(operand_.tensor), from, 4, of_row,
                    first + lanes > entries_ ? with_slack(b_.lane() < entries_ - first, spare) : Value());
    }
  }
}

ir::Values ScaleTiles::read(Value stage, Value block, const ir::Operand& entry, int count, ir::Type type) const {
  const Value in_stage = block * pitch_ + (b_.integer(0) + entry) * 4;
  return b_.load(buffer_, stage * (shape_.blocks * pitch_) + in_stage, 4 * count, type);
}

}  // namespace kw::tile
