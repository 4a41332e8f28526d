// Blocks are dealt to a chip's chiplets in turn, and each chiplet has its own L2. This renumbers them so that each
// chiplet gets a run of neighbouring tiles, which share their inputs. The few blocks of the last turn keep their
// numbers.
#pragma once

#include "recipe/common/launch.hpp"

namespace kw::recipe {

class ChipletOrder {
 public:
  ChipletOrder(ir::Builder& b, const Target& target, const TileOrder& order);

  /// The number, in the tile order, that this block takes.
  [[nodiscard]] ir::Value tile() const;

  /// Turns a launch's corners from tiles into the blocks that take them.
  void move_corners(ir::Launch& launch) const;

 private:
  ir::Builder& b_;
  bool renumbers_;
  ir::Expr chiplets_;
  ir::Expr run_;  // Of each chiplet.
};

}  // namespace kw::recipe
