// One operand's tile in each stage of a ring, as the copy engine writes it and as wgmma reads it.
#pragma once

#include "tile/operand.hpp"

namespace kw::tile {

class BoxTiles {
 public:
  /// The elements in 128 bytes, the widest swizzle.
  static constexpr int panel_depth(DataType type) { return 128 / bytes_of(type); }

  struct Shape {
    int outer;
    int depth;  // A multiple of `panel_depth`.
    int stages;
    int sharers = 1;           // Blocks that need the same tile. Each fetches one slice of it for all.
    int outer_read = 0;        // Rows that wgmma reads, if more than `outer`. Their sums must never be stored.
    bool zero_filled = false;  // Every row outside the tensor is 0, and a tile may start before the first.
  };

  /// This block's part in a shared load.
  struct Share {
    ir::Value slice;
    ir::Value blocks;  // A mask of the cluster.
  };

  BoxTiles(ir::Builder& b, const MatrixOperand& operand, Shape shape);

  /// The bytes that land in one stage.
  [[nodiscard]] ir::Expr stage_bytes() const;
  [[nodiscard]] int64_t offset() const { return b_.declared().buffers[buffer_.index].offset; }
  [[nodiscard]] bool transposed() const { return transposed_; }

  // Each for one lane.
  void prefetch_map() const { b_.map_prefetch(map_); }
  void prefetch(const TileCorner& corner, const Share& share = {}) const;
  void load(ir::Value stage, const TileCorner& corner, ir::Barriers landed, const Share& share = {}) const;

  /// Names the 32 bytes of depth from element `depth` on, in the rows from `outer` on. That is a multiple of 8, or of
  /// 64 if they are transposed. `panels`, if it is given, moves on by so many whole panels.
  [[nodiscard]] ir::Value descriptor(ir::Value stage, ir::Value outer, int depth, ir::Value panels = {}) const;

  /// The same in two halves, so that a loop can carry the first. The second `outer` counts on from the first.
  [[nodiscard]] ir::Value start(ir::Value stage, ir::Value outer, ir::Value panels = {}) const;
  [[nodiscard]] ir::Value descriptor_from(ir::Value start, int outer, int depth) const;

  /// Moves a start from `stage` to the next one of the ring.
  [[nodiscard]] ir::Value next_start(ir::Value start, ir::Value stage) const;

 private:
  struct Box {
    ir::Value offset;  // Within a stage.
    ir::Values corner;
  };
  [[nodiscard]] std::vector<Box> boxes(const TileCorner& corner, const Share& share) const;
  [[nodiscard]] int panel_bytes(int outer) const;
  [[nodiscard]] int tile_bytes() const { return shape_.depth / panel_depth_ * panel_bytes(shape_.outer); }

  ir::Builder& b_;
  Shape shape_;
  int panel_depth_;
  bool transposed_;
  bool batched_;
  int slice_rows_;
  ir::Expr box_rows_;
  ir::Map map_;
  ir::Shared buffer_;
};

}  // namespace kw::tile
