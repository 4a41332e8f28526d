// One operand's tile in each stage of a ring, as the copy engine writes it and as wgmma reads it.
#pragma once

#include "tile/operand.hpp"

namespace kw::tile {

class BoxTiles {
 public:
  static constexpr int kPanelDepth = 64;  // 128 bytes, the widest swizzle.

  struct Shape {
    int outer;
    int depth;  // A multiple of kPanelDepth.
    int stages;
    int sharers = 1;     // Blocks that need the same tile. Each fetches one slice of it for all.
    int outer_read = 0;  // Rows that wgmma reads, if more than `outer`. Their sums must never be stored.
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

  /// Names the 16 values of depth from `depth` on, in the rows from `outer` (a multiple of 64) on.
  [[nodiscard]] ir::Value descriptor(ir::Value stage, ir::Value outer, int depth) const;

 private:
  struct Box {
    ir::Value offset;  // Within a stage.
    ir::Values corner;
  };
  [[nodiscard]] std::vector<Box> boxes(const TileCorner& corner, const Share& share) const;
  [[nodiscard]] int panel_bytes(int outer) const;
  [[nodiscard]] int tile_bytes() const { return shape_.depth / kPanelDepth * panel_bytes(shape_.outer); }

  ir::Builder& b_;
  Shape shape_;
  bool transposed_;
  bool batched_;
  int slice_rows_;
  ir::Expr box_rows_;
  ir::Map map_;
  ir::Shared buffer_;
};

}  // namespace kw::tile
