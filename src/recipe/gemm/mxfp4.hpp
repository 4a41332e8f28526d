// Decoding MXFP4 in registers, from the tiles that problem/gemm/packing.hpp describes.
#pragma once

#include "tile/box_tiles.hpp"

namespace kw::recipe::mxfp4 {

/// A decoded bf16 is the true value over this. Every value of the format is then exact, even 6 x 2^127.
constexpr float kShortfall = 0x1p2F;

/// The decode for narrow scales gives less still, by this factor.
constexpr float kNarrowShortfall = 0x1p6F;

/// The same for a code's bits in an e4m3, without its scale.
constexpr float kE4m3Shortfall = 0x1p6F;

/// The 16 pairs of a thread, in the order of wgmma's fragments, each with its bits at `mxfp4_tile::kPlaces`.
ir::Values placed_pairs(const ir::Values& codes);

/// The other way.
ir::Values packed_words(const ir::Values& pairs);

/// Placed pairs, as pairs of bf16.
ir::Values scaled_pairs(const ir::Values& pairs, ir::Value scales, bool narrow_scales);

/// Packed weights as the copy engine sees them: each panel of 64 rows is a matrix, and each tile is 17 of its rows. The
/// panels of all `planes` follow each other, as they do in the workspace.
ir::Tensor packed_tiles(const std::string& name, const ir::Expr& planes, const ir::Expr& n = ir::Expr::symbol("n"),
                        const ir::Expr& k = ir::Expr::symbol("k"));

/// The same for a caller's batch, whose members lie `stride` bytes apart and have their panels as heads.
ir::Tensor packed_tiles_apart(ir::Tensor of_one, const ir::Expr& members, const ir::Expr& stride);

/// Whether a batch of packed tiles came from that.
inline bool lie_apart(const ir::Tensor& tiles) { return !tiles.heads.same_as(1); }

/// Packed weights in each stage of a ring. The methods are those of `BoxTiles`.
class Tiles {
 public:
  /// `may_overhang`: a whole tile may lie past N, as those of a cluster's last blocks do.
  Tiles(ir::Builder& b, const tile::MatrixOperand& operand, tile::BoxTiles::Shape shape, bool may_overhang);

  static constexpr int kMostDepth = 960;  // A box has 256 rows at most.

  [[nodiscard]] ir::Expr stage_bytes() const { return int64_t{panels_} * panel_bytes_; }
  void prefetch_map() const { b_.map_prefetch(map_); }

  // As BoxTiles has them, but no other block shares these tiles.
  void prefetch(const tile::TileCorner& corner, const tile::BoxTiles::Share& alone) const;
  void load(ir::Value stage, const tile::TileCorner& corner, ir::Barriers landed,
            const tile::BoxTiles::Share& alone) const;

  /// For a whole warpgroup: a thread's four words of codes, and its scales. `panel` and `along` count tiles within the
  /// stage.
  [[nodiscard]] ir::Values read(ir::Value stage, ir::Value panel, ir::Value along) const;

  /// Turns those into wgmma's fragments.
  static ir::Values decode(const ir::Values& read, bool narrow_scales);

 private:
  [[nodiscard]] ir::Values box_corner(const tile::TileCorner& corner, int panel) const;

  ir::Builder& b_;
  bool batched_;
  bool apart_;
  bool may_overhang_;
  std::string panels_name_;
  ir::Expr all_panels_;  // Of a matrix.
  int panels_;
  int run_;  // Panels that follow each other.
  int panel_bytes_;
  ir::Map map_;
  ir::Shared buffer_;
};

}  // namespace kw::recipe::mxfp4
