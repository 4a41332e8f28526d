// Rows of codes, of 4 or 8 bits, on their way through shared memory to the lanes that decode them.
#pragma once

#include "problem/gemm/tiles.hpp"
#include "tile/box_tiles.hpp"

namespace kw::recipe {

/// The codes in each stage of a ring.
class CodeRows {
 public:
  /// Rows come in boxes as wide as one of TMA's swizzles. In aiter's layout, a stage has 16 bytes of each row in turn.
  CodeRows(ir::Builder& b, const tile::MatrixOperand& operand, tile::BoxTiles::Shape shape);

  [[nodiscard]] const tile::BoxTiles::Shape& shape() const { return shape_; }
  [[nodiscard]] ir::Shared buffer() const { return buffer_; }
  [[nodiscard]] int tile_bytes() const { return shape_.outer * shape_.depth / in_a_byte_; }
  [[nodiscard]] int box_bytes() const { return box_bytes_; }  // Of each of its rows.

  /// The first of a lane's two rows, in a panel of 64.
  [[nodiscard]] ir::Value row_in(ir::Value panel) const {
    return panel * kTileSide + b_.warp() % 4 * 16 + b_.lane() / 4;
  }

  /// A lane's 16 pairs of codes from one tile of 64 x 64, each in the low bits of a word.
  [[nodiscard]] ir::Values read(ir::Value stage, ir::Value panel, ir::Value along) const;

 private:
  ir::Builder& b_;
  tile::BoxTiles::Shape shape_;
  bool shuffled_;
  int in_a_byte_;
  int box_bytes_;
  ir::Shared buffer_;
};

/// Those that the copy engine brings. The methods are those of `BoxTiles`.
class CodeBoxes : public CodeRows {
 public:
  CodeBoxes(ir::Builder& b, const tile::MatrixOperand& operand, tile::BoxTiles::Shape shape);

  [[nodiscard]] ir::Expr stage_bytes() const { return tile_bytes(); }
  void prefetch_map() const { b_.map_prefetch(map_); }
  void prefetch(const tile::TileCorner& corner, const tile::BoxTiles::Share& alone) const;
  void load(ir::Value stage, const tile::TileCorner& corner, ir::Barriers landed,
            const tile::BoxTiles::Share& alone) const;

 private:
  void for_each_box(const tile::TileCorner& corner,
                    const std::function<void(int offset, const ir::Values&)>& visit) const;

  ir::Builder& b_;
  bool batched_;
  bool shuffled_;
  int in_a_byte_;
  int run_;  // Of rows that lie together.
  ir::Map map_;
};

}  // namespace kw::recipe
