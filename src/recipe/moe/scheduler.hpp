// The tile scheduler of a grouped product. Its blocks are persistent.
#pragma once

#include "recipe/moe/task.hpp"
#include "recipe/moe/tile_list.hpp"
#include "tile/divisor.hpp"

namespace kw::recipe {

/// The same in all lanes.
struct GroupedTile {
  ir::Value matrix;
  ir::Value first_row;
  ir::Value rows;    // From 1 to the tile's M.
  ir::Value number;  // Along N.
};

class GroupedScheduler {
 public:
  /// The kernel must have declared its shared memory.
  GroupedScheduler(ir::Builder& b, const GroupedTask& task);

  using Body = std::function<void(const GroupedTile&)>;

  /// Each of this block's tiles. Warps ask separately, once the previous kernel has ended. The next tile is asked for
  /// between the two bodies, so that the second hides the wait for it, and the first has one more register.
  void for_each_tile(const Body& first, const Body& second) const;
  void for_each_tile(const Body& body) const {
    for_each_tile([](const GroupedTile& /*tile*/) {}, body);
  }

  /// The tile that the block with this one's number starts the next product with, if there is one.
  void with_first_of_next(const Body& body) const;

  [[nodiscard]] ir::Value blocks() const { return b_.parameter("blocks", grid()); }

  /// Finishes the kernel.
  [[nodiscard]] ir::Launch launch() const;

 private:
  [[nodiscard]] ir::Expr most_entries() const;
  [[nodiscard]] ir::Expr grid() const;
  [[nodiscard]] ir::Value band_of(ir::Value entry, ir::Value wanted) const;
  [[nodiscard]] TileList::Band unpacked(ir::Value entry, ir::Value words) const;
  [[nodiscard]] GroupedTile locate(ir::Value tile, ir::Value across, const TileList::Band& band) const;
  [[nodiscard]] ir::Value entries() const;

  ir::Builder& b_;
  const GroupedTask& task_;
  ir::Expr across_;  // Tiles along N.
  int resident_;
};

/// How many blocks a compute unit runs at once.
int resident_blocks(const Config& config, int64_t shared_bytes, const Target& target);

}  // namespace kw::recipe
