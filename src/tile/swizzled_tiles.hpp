// One operand's tile in each stage of a ring, as wgmma reads it.
#pragma once

#include "tile/operand.hpp"

namespace kw::tile {

/// A *panel* is 128 bytes of depth. Plain, it is `outer` such rows. Transposed, it is a square of 64 rows of depth for
/// every 64 of `outer`. Either way a row is 128 bytes, and `outer` advances 128 bytes a step on average. A
/// shuffled operand has no swizzle: its panel is eight runs of `outer` rows of 16 bytes.
class SwizzledTiles {
 public:
  static constexpr int kRowBytes = 128;  // The widest swizzle.
  static constexpr int kSquare = 64;

  static constexpr int panel_depth(DataType type) { return kRowBytes / bytes_of(type); }

  struct Shape {
    int outer;
    int depth;  // A multiple of `panel_depth`.
    int stages;
    int sharers = 1;           // Blocks that need the same tile. Each fetches one slice of it for all.
    int outer_read = 0;        // Rows that wgmma reads, if more than `outer`. Their sums must never be stored.
    bool zero_filled = false;  // Every row outside the tensor is 0, and a tile may start before the first.
    bool halves = false;       // The second half of the rows comes from another place. See `TileCorner`.
  };

  SwizzledTiles(ir::Builder& b, const MatrixOperand& operand, Shape shape);

  [[nodiscard]] ir::Shared buffer() const { return buffer_; }
  [[nodiscard]] int64_t offset() const { return b_.declared().buffers[buffer_.index].offset; }
  [[nodiscard]] bool transposed() const { return transposed_; }
  [[nodiscard]] bool shuffled() const { return shuffled_; }
  [[nodiscard]] int panel_bytes(int outer) const;
  [[nodiscard]] int tile_bytes() const { return shape_.depth / panel_depth_ * panel_bytes(shape_.outer); }

  /// Names the 32 bytes of depth from element `depth` on, in the rows from `outer` on. That is a multiple of 8, or of
  /// 64 if they are transposed. `panels`, if it is given, moves on by so many whole panels.
  [[nodiscard]] ir::Value descriptor(ir::Value stage, ir::Value outer, int depth, ir::Value panels = {}) const;

  /// The same in two halves, so that a loop can carry the first. The second `outer` counts on from the first.
  [[nodiscard]] ir::Value start(ir::Value stage, ir::Value outer, ir::Value panels = {}) const;
  [[nodiscard]] ir::Value descriptor_from(ir::Value start, int outer, int depth) const;

  /// Moves a start from `stage` to the next one of the ring.
  [[nodiscard]] ir::Value next_start(ir::Value start, ir::Value stage) const;

 protected:
  [[nodiscard]] const Shape& shape() const { return shape_; }

 private:
  ir::Builder& b_;
  Shape shape_;
  int panel_depth_;
  bool transposed_;
  bool shuffled_;
  ir::Shared buffer_;
};

/// The row of the tensor that a row of a tile comes from.
inline ir::Value source_of(const TileCorner& corner, const SwizzledTiles::Shape& shape, ir::Value row) {
  const int run = shape.outer / 2;
  return (shape.halves ? select(equal(row / run, 0), corner.outer, corner.second_outer - run) : corner.outer) + row;
}

}  // namespace kw::tile
