// MXFP4 as checkpoints hold it: rows of codes, and e8m0 scales apart. It takes about twice the instructions to decode
// that packed tiles do.
#pragma once

#include "recipe/gemm/decode/mxfp4.hpp"

namespace kw::recipe::mxfp4 {

/// The codes in each stage of a ring. The methods are those of `BoxTiles`.
class PlainTiles {
 public:
  /// The depth must be 64, 128 or 256, so that a row is as wide as one of TMA's swizzles.
  PlainTiles(ir::Builder& b, const tile::MatrixOperand& operand, tile::BoxTiles::Shape shape);

  [[nodiscard]] ir::Expr stage_bytes() const { return int64_t{shape_.outer} * row_bytes_; }
  void prefetch_map() const { b_.map_prefetch(map_); }
  void prefetch(const tile::TileCorner& corner, const tile::BoxTiles::Share& alone) const;
  void load(ir::Value stage, const tile::TileCorner& corner, ir::Barriers landed,
            const tile::BoxTiles::Share& alone) const;

  /// The scales come straight from global memory, since their rows are seldom aligned.
  [[nodiscard]] Decoder decoder(const ir::Tensor& scales, const tile::TileCorner& corner) const;

 private:
  [[nodiscard]] ir::Values read_codes(ir::Value stage, ir::Value row, ir::Value along) const;
  [[nodiscard]] ir::Value read_scales(const ir::Tensor& scales, ir::Value matrix, ir::Value row, ir::Value block) const;

  ir::Builder& b_;
  tile::BoxTiles::Shape shape_;
  int row_bytes_;
  int run_;  // Of rows that lie together.
  ir::Map map_;
  ir::Shared buffer_;
};

}  // namespace kw::recipe::mxfp4
