// Packed 4-bit weights on their way through shared memory. problem/gemm/tiles.hpp describes them.
#pragma once

#include "problem/gemm/tiles.hpp"
#include "recipe/gemm/decode/decoder.hpp"
#include "tile/box_tiles.hpp"

namespace kw::recipe {

/// Packed weights as the copy engine sees them: each panel of 64 rows is a matrix, whose rows are lines of the cache.
/// The panels of all `planes` follow each other, as they do in the workspace.
ir::Tensor packed_tiles(const std::string& name, DataType type, const Cell& cell, const ir::Expr& planes,
                        const ir::Expr& n = ir::Expr::symbol("n"), const ir::Expr& k = ir::Expr::symbol("k"));

/// The same for a caller's batch, whose members lie `stride` bytes apart and have their panels as heads.
ir::Tensor packed_tiles_apart(ir::Tensor of_one, const ir::Expr& members, const ir::Expr& stride);

/// Whether a batch of packed tiles came from that.
inline bool lie_apart(const ir::Tensor& tiles) { return !tiles.heads.same_as(1); }

/// What a 4-bit format has to say for itself.
struct TileFormat {
  int quad_bytes = 4;  // Of scales, that lie together.

  /// From a thread's four words of codes, and its words of scales and zero points, to its 16 pairs.
  std::function<ir::Values(const ir::Values& codes, const ir::Values& scales)> decode;

  float shortfall = 1;  // As a `Decoder`'s.
};

/// Packed weights in each stage of a ring. The methods are those of `BoxTiles`. A stage is whole cells deep, or one
/// tile. If that is half of a cell, its scales come in a box of their own.
class PackedTiles {
 public:
  /// `may_overhang`: a whole tile may lie past N, as those of a cluster's last blocks do.
  PackedTiles(ir::Builder& b, const tile::MatrixOperand& operand, const Cell& cell, tile::BoxTiles::Shape shape,
              bool may_overhang);

  [[nodiscard]] ir::Expr stage_bytes() const { return int64_t{panels_} * panel_bytes_; }
  void prefetch_map() const;

  // As BoxTiles has them, but no other block shares these tiles.
  void prefetch(const tile::TileCorner& corner, const tile::BoxTiles::Share& alone) const;
  void load(ir::Value stage, const tile::TileCorner& corner, ir::Barriers landed,
            const tile::BoxTiles::Share& alone) const;

  [[nodiscard]] Decoder decoder(const TileFormat& format) const;

 private:
  using Visit = std::function<void(ir::Map map, int offset, const ir::Values& corner)>;
  void for_each_box(const tile::TileCorner& corner, const Visit& visit) const;

  ir::Builder& b_;
  Cell stored_;
  Cell cell_;  // As it lies in a stage.
  bool batched_;
  bool apart_;
  bool may_overhang_;
  std::string panels_name_;
  ir::Expr all_panels_;  // Of a matrix.
  int panels_;
  int run_;  // Panels that follow each other.
  int panel_bytes_;
  ir::Map map_;
  std::optional<ir::Map> scales_map_;
  ir::Shared buffer_;
};

}  // namespace kw::recipe
