#include "tile/panel.hpp"

#include <numeric>

namespace kw::tile {

using ir::Type;
using ir::Value;
using ir::Values;

int PanelShape::instructions() const {
  return method == CopyMethod::tdm ? halves : ceil_div(rows * row_bytes, waves * lanes * vector);
}

int PanelShape::in_a_piece() const {
  return method == CopyMethod::direct ? std::gcd(instructions() / (in_two_parts ? 2 : 1), 4) : 1;
}

int PanelShape::copied_rows() const {
  if (method == CopyMethod::tdm) return rows_of_a_piece() * halves * (shared_out ? waves : 1);
  return ceil_div(stage_bytes(), row_bytes);
}

int PanelShape::stage_bytes() const {
  return method == CopyMethod::tdm ? round_up(copied_rows() * pitch(), 16) : instructions() * waves * lanes * vector;
}

Panel::Panel(ir::Builder& b, const ir::Tensor& tensor, const PanelShape& shape, int stages, std::string_view part)
    : b_(b),
      tensor_(tensor),
      shape_(shape),
      size_(bytes_of(tensor.type)),
      buffer_(b.shared(fmt::format("{}_{}", tensor.name, part), int64_t{stages} * shape.stage_bytes(), 16)) {}

int Panel::held_registers() const {
  return shape_.method == CopyMethod::buffer ? shape_.pieces() * (shape_.vector / 4 + (shape_.ragged ? 1 : 0)) : 0;
}

void Panel::begin(const Corner& corner) {
  if (shape_.method == CopyMethod::tdm) return;
  if (held_registers() > 0)
    held_ =
        shape_.vector == 16 ? b_.vectors("held", shape_.pieces()) : b_.registers("held", Type::i32, held_registers());
  if (shape_.ragged) overlaps_ = b_.registers("overlaps", Type::i32, shape_.pieces());
  offsets_ = b_.registers("offsets", Type::i32, shape_.instructions());
  for (int i = 0; i < shape_.instructions(); ++i) {
    const Spot spot = spot_of(i);
    const Value inside = shape_.steps_down ? has_column(spot, corner) : has_row(spot, corner);
    offsets_.set(i, select(inside, spot.offset + lead_of(i % shape_.in_a_piece()), ir::kNowhere));
  }
  b_.settle(offsets_);  // Or the compiler would work the masks out again in every step.
}

int Panel::spread() const { return std::gcd(shape_.row_bytes, shape_.line_bytes) / 16; }

// It is its own inverse.
Value Panel::permuted(Value row, Value byte) const {
  return shape_.line_bytes == 0 ? byte : byte ^ row / rows_in_a_line() % spread() * 16;
}

Value Panel::start_of(const Corner& corner, Value row) const {
  const Value start =
      widen(row) * b_.parameter(tensor_.name + "_leading", tensor_.leading, Type::i64) + widen(corner.column);
  if (!corner.plane.exists()) return start;
  return start + widen(corner.plane) * b_.parameter(tensor_.name + "_stride", tensor_.batch_stride, Type::i64);
}

Value Panel::rows_left(Value row) const { return b_.parameter(tensor_.name + "_rows", tensor_.rows) - row; }

Value Panel::columns_left(const Corner& corner) const {
  return b_.parameter(tensor_.name + "_columns", tensor_.columns) - corner.column;
}

// A piece's later instructions add to their offsets, and a ragged row's last load moves back. So that no offset is
// below zero, the window starts early.
int Panel::lead_of(int in_piece) const {
  if (shape_.ragged) return shape_.vector / size_;
  return (shape_.in_a_piece() - 1 - in_piece) * shape_.lanes * shape_.vector / size_;
}

Value Panel::wave_offset(int piece, Value stage) const {
  const int bytes = shape_.in_a_piece() * shape_.lanes * shape_.vector;
  return stage * shape_.stage_bytes() + (b_.warp() + piece * shape_.waves) * bytes;
}

// Lanes land side by side, so the permutation goes on what they fetch.
Panel::Spot Panel::spot_of(int instruction) const {
  const int together = shape_.in_a_piece();
  const int in_piece = instruction % together;
  const int first = ((instruction - in_piece) * shape_.waves + in_piece) * shape_.lanes * shape_.vector;
  const int period = shape_.row_bytes * (shape_.line_bytes == 0 ? 1 : shape_.line_bytes / 16);
  const Value byte = (b_.warp() * (together * shape_.lanes) + b_.lane()) * shape_.vector + first % period;
  const Value row = byte / shape_.row_bytes + first / period * period / shape_.row_bytes;
  const Value column = permuted(byte / shape_.row_bytes, byte % shape_.row_bytes) / size_;
  return {row, column, row * b_.parameter(tensor_.name + "_row_step", tensor_.leading) + column};
}

Value Panel::has_row(const Spot& spot, const Corner& corner) const { return spot.row < rows_left(corner.row); }

Value Panel::has_column(const Spot& spot, const Corner& corner) const {
  const ir::Slack of_ragged{.if_raised = "what comes then meets zeros of A, or its sums are not stored"};
  return with_slack(spot.column < columns_left(corner),
                    shape_.ragged ? of_ragged : ir::Slack{.unit = shape_.vector / size_});
}

// A row's last load moved back to end with the row. This shifts what it took twice out, and zeros in.
void Panel::drop_overlap(int piece) const {
  constexpr int kWords = 4;
  const Value bytes = overlaps_.get(piece) * size_;
  b_.when(b_.any_lane(not_equal(bytes, 0)), [&] {
    Values words(2 * size_t{kWords}, b_.integer(0));
    for (int i = 0; i < kWords; ++i) words[i] = held_.get(piece * kWords + i);
    for (const int distance : {2, 1}) {
      for (int i = 0; i < kWords; ++i) words[i] = select(equal(bytes & 4 * distance, 0), words[i], words[i + distance]);
    }
    const Value bits = bytes % 4 * 8;
    for (int i = 0; i < kWords; ++i) held_.set(piece * kWords + i, words[i] >> bits | words[i + 1] << (31 - bits) << 1);
  });
}

void Panel::fetch_by_lanes(int piece, Value stage, const Corner& corner) const {
  const bool exact = !shape_.steps_down || shape_.copied_rows() == shape_.rows;
  const auto wanted = [&](int i) -> Value {
    if (shape_.whole_steps && exact) return {};
    return shape_.steps_down ? has_row(spot_of(i), corner) : has_column(spot_of(i), corner);
  };
  const Value zero = b_.integer(0);
  const Value start = start_of({corner.plane, corner.row, shape_.steps_down ? corner.column : zero}, corner.row);
  const ir::Builder::Window from = {b_.global(tensor_), start - lead_of(0), shape_.steps_down ? zero : corner.column};
  if (shape_.method == CopyMethod::direct) {
    Values offsets;
    for (int i = piece * shape_.in_a_piece(); i < (piece + 1) * shape_.in_a_piece(); ++i) {
      const Value inside = wanted(i);
      offsets.push_back(inside.exists() ? select(inside, offsets_.get(i), ir::kNowhere) : offsets_.get(i));
    }
    return b_.copy_window(buffer_, wave_offset(piece, stage), from, offsets, shape_.vector);
  }
  Value offset = offsets_.get(piece);
  if (shape_.ragged) {
    const Spot spot = spot_of(piece);
    const Value beyond = max(spot.column + shape_.vector / size_ - columns_left(corner), 0);
    overlaps_.set(piece, select(has_column(spot, corner) & not_equal(offset, ir::kNowhere), beyond, 0));
    offset = offset - overlaps_.get(piece);
  }
  const Values words = b_.load_window(from, offset, shape_.vector, wanted(piece));
  for (int i = 0; i < std::ssize(words); ++i) held_.set(piece * shape_.vector / 4 + i, words[i]);
}

// Each piece has its own remainder. The descriptor takes it as unsigned, so it is clamped wherever a piece can start
// past the edge. A tile itself never does.
void Panel::fetch_by_mover(int piece, Value stage, const Corner& corner) const {
  const int rows = shape_.rows_of_a_piece();
  const Value down = shape_.shared_out ? (b_.warp() + piece * shape_.waves) * rows : b_.integer(piece * rows);
  const Value row = corner.row + down;
  Value rows_to_read = shape_.steps_down || rows < shape_.copied_rows() ? max(rows_left(row), 0) : rows_left(row);
  Value columns_to_read = columns_left(corner);
  if (!shape_.steps_down)
    columns_to_read = shape_.whole_steps ? b_.integer(shape_.row_bytes / size_) : max(columns_to_read, 0);
  if (!shape_.shared_out && shape_.waves > 1) rows_to_read = select(equal(b_.warp(), 0), rows_to_read, 0);
  b_.move_tile(buffer_, stage * shape_.stage_bytes() + down * shape_.pitch(), b_.global(tensor_), start_of(corner, row),
               b_.parameter(tensor_.name + "_leading", tensor_.leading, Type::i64), {rows_to_read, columns_to_read},
               {rows, shape_.row_bytes / size_, shape_.pad / size_, shape_.iterate});
}

void Panel::fetch(int piece, Value stage, const Corner& corner) const {
  shape_.method == CopyMethod::tdm ? fetch_by_mover(piece, stage, corner) : fetch_by_lanes(piece, stage, corner);
}

void Panel::put(int piece, Value stage) const {
  if (shape_.ragged) drop_overlap(piece);
  Values words;
  for (int i = 0; i < shape_.vector / 4; ++i) words.push_back(held_.get(piece * shape_.vector / 4 + i));
  b_.store(buffer_, wave_offset(piece, stage) + b_.lane() * shape_.vector, shape_.vector, words);
}

Value Panel::place_of(Value row, Value rows_down, Value byte) const {
  const Value in_stage = row * shape_.pitch() + permuted(row, byte);
  return in_stage + rows_down * shape_.pitch() + first_place();
}

Values Panel::read_at(Value place, int bytes, Type type) const {
  return b_.load(buffer_, place - first_place(), bytes, type);
}

Values Panel::read(Value stage, Value row, Value rows_down, Value byte, int bytes, Type type) const {
  return read_at(stage * shape_.stage_bytes() + place_of(row, rows_down, byte), bytes, type);
}

}  // namespace kw::tile
