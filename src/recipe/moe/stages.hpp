// The ring of a grouped product, and the warps that fill it. W comes by TMA. Hopper's TMA cannot gather, so A's rows
// and their scales are copied by lanes.
#pragma once

#include <variant>

#include "recipe/gemm/decode/code_rows.hpp"
#include "recipe/gemm/decode/packed_tiles.hpp"
#include "recipe/moe/scheduler.hpp"
#include "tile/ring.hpp"
#include "tile/scale_tiles.hpp"

namespace kw::recipe {

class GroupedStages {
 public:
  using WeightTiles = std::variant<tile::BoxTiles, PackedTiles, CodeBoxes>;

  /// The producers are the block's last warps. The very last relays what the others copy.
  GroupedStages(ir::Builder& b, const GroupedTask& task);
  static int producers(const Config& config);

  [[nodiscard]] const tile::Ring& ring() const { return ring_; }
  [[nodiscard]] const tile::SwizzledTiles& a() const { return a_; }
  [[nodiscard]] const WeightTiles& w() const { return w_; }
  [[nodiscard]] const tile::ScaleTiles* a_scales() const { return a_scales_ ? &*a_scales_ : nullptr; }
  [[nodiscard]] const tile::ScaleTiles* w_scales() const { return w_scales_ ? &*w_scales_ : nullptr; }

  [[nodiscard]] ir::Value steps() const;
  [[nodiscard]] tile::TileCorner corner_of(const GroupedTile& tile, ir::Value step) const;

  /// For one lane, before anyone else touches the ring.
  void initialise() const;

  /// For the producers.
  void fill(const GroupedScheduler& scheduler) const;

 private:
  // The rows of a tile that a lane copies from.
  struct Rows {
    ir::Values in_tile;
    ir::Value count;  // The tile's. Rows past it are left as they are, since their sums are never stored.
    ir::Registers sources;
  };

  [[nodiscard]] ir::Value thread() const;  // Among the copiers.
  [[nodiscard]] Rows rows_of(const GroupedTile& tile, int lanes_of_a_row) const;
  [[nodiscard]] std::optional<tile::ScaleTiles::Source> aim_at_weight_scales(const GroupedTile& tile) const;
  void load_weights(const GroupedTile& tile, ir::Value stage, ir::Value step) const;
  [[nodiscard]] const char* without_partial_steps() const;
  void copy_rows(const Rows& rows, ir::Value stage, ir::Value step, bool whole) const;
  void copy(const GroupedScheduler& scheduler) const;
  void prefetch_next(const GroupedScheduler& scheduler) const;
  void relay(const GroupedScheduler& scheduler) const;

  ir::Builder& b_;
  const GroupedTask& task_;
  const Config& config_;
  int threads_;  // That copy.

  // Shared memory is laid out in this order. The small buffers come first, in the padding before the first stage.
  tile::Ring ring_;
  std::optional<tile::ScaleTiles> a_scales_;
  std::optional<tile::ScaleTiles> w_scales_;
  tile::SwizzledTiles a_;
  WeightTiles w_;
  std::optional<WeightTiles> next_w_;  // With no stages: they only go as far as L2.
};

}  // namespace kw::recipe
