// A rectangle of a tensor in each stage of a ring, for wavefronts. Every wave that copies does so with the same number
// of instructions in every step, whatever lies past the edge, so that a wait can count them.
#pragma once

#include "tile/lane_tiles.hpp"

namespace kw::tile {

struct PanelShape {
  CopyMethod method = CopyMethod::buffer;
  int rows = 0;
  int row_bytes = 0;
  int vector = 16;  // Bytes that a lane copies at once.
  int waves = 1;
  int lanes = 64;

  bool steps_down = false;   // From one step to the next it moves along the tensor's rows, and not its columns.
  bool whole_steps = false;  // In that direction, no step reaches past the tensor.
  bool ragged = false;       // The tensor's rows end within a vector, though not the first. Only with copy=buffer.
  int line_bytes = 0;  // If not 0, a row's chunks of 16 bytes are permuted to spread over a line of banks this long.

  // For the tensor data mover.
  int pad = 0;
  int halves = 1;
  bool shared_out = false;  // Each wave takes its own rows of each half. Otherwise one takes all.
  bool iterate = false;

  bool in_two_parts = false;  // The first half of the pieces must be the first half of the rows.

  /// Of one wave for one stage.
  [[nodiscard]] int instructions() const;

  /// A piece is the instructions that are issued together. Those of copy=direct share the setting of their destination.
  [[nodiscard]] int in_a_piece() const;
  [[nodiscard]] int pieces() const { return instructions() / in_a_piece(); }

  [[nodiscard]] int rows_of_a_piece() const { return ceil_div(rows, halves * (shared_out ? waves : 1)); }

  /// With what the last piece takes beyond `rows`.
  [[nodiscard]] int copied_rows() const;
  [[nodiscard]] int pitch() const { return row_bytes + pad; }
  [[nodiscard]] int stage_bytes() const;
};

class Panel {
 public:
  struct Corner {
    ir::Value plane;  // No value if all matrices of the batch are one.
    ir::Value row;
    ir::Value column;
  };

  /// Panels of one tensor need different names for their `part` of it.
  Panel(ir::Builder& b, const ir::Tensor& tensor, const PanelShape& shape, int stages, std::string_view part = "tiles");

  [[nodiscard]] const PanelShape& shape() const { return shape_; }

  /// What a lane holds from `fetch` to `put`.
  [[nodiscard]] int held_registers() const;

  /// `corner` is that of any step.
  void begin(const Corner& corner);

  /// Starts to bring a piece: into `stage`, or with copy=buffer into registers. Past the tensor's last column come
  /// zeros. Past its last row they may come too, or the stage keeps what it held.
  void fetch(int piece, ir::Value stage, const Corner& corner) const;

  /// With copy=buffer, stores the piece that was fetched last.
  void put(int piece, ir::Value stage) const;

  /// Reads from row `row + rows_down`. With a permutation, the latter must be a multiple of 16.
  [[nodiscard]] ir::Values read(ir::Value stage, ir::Value row, ir::Value rows_down, ir::Value byte, int bytes,
                                ir::Type type = ir::Type::i32) const;

  /// The same in two steps, for the first stage. A place counts from the start of shared memory, so that a read at a
  /// register that holds one, plus a constant, is one instruction.
  [[nodiscard]] ir::Value place_of(ir::Value row, ir::Value rows_down, ir::Value byte) const;
  [[nodiscard]] ir::Values read_at(ir::Value place, int bytes, ir::Type type = ir::Type::i32) const;

 private:
  [[nodiscard]] int first_place() const { return static_cast<int>(b_.declared().buffers[buffer_.index].offset); }
  [[nodiscard]] int spread() const;  // How many chunks trade places.
  [[nodiscard]] int rows_in_a_line() const { return shape_.line_bytes / 16 / spread(); }
  [[nodiscard]] ir::Value permuted(ir::Value row, ir::Value byte) const;
  [[nodiscard]] ir::Value start_of(const Corner& corner, ir::Value row) const;
  [[nodiscard]] ir::Value rows_left(ir::Value row) const;
  [[nodiscard]] ir::Value columns_left(const Corner& corner) const;
  [[nodiscard]] int lead_of(int in_piece) const;  // Elements.
  [[nodiscard]] ir::Value wave_offset(int piece, ir::Value stage) const;
  struct Spot {
    ir::Value row;
    ir::Value column;
    ir::Value offset;
  };
  [[nodiscard]] Spot spot_of(int instruction) const;
  [[nodiscard]] ir::Value has_row(const Spot& spot, const Corner& corner) const;
  [[nodiscard]] ir::Value has_column(const Spot& spot, const Corner& corner) const;
  void drop_overlap(int piece) const;
  void fetch_by_lanes(int piece, ir::Value stage, const Corner& corner) const;
  void fetch_by_mover(int piece, ir::Value stage, const Corner& corner) const;

  ir::Builder& b_;
  ir::Tensor tensor_;
  PanelShape shape_;
  int size_;  // Of an element.
  ir::Shared buffer_;
  ir::Registers offsets_;  // Of each instruction, masked by the edge that no step changes.
  ir::Registers held_;
  ir::Registers overlaps_;  // Of each held vector with the one before it, in elements, if rows are ragged.
};

}  // namespace kw::tile
