// Stream-K that keeps the bits of an unsplit sum. When the last wave of tiles leaves some clusters idle, those become
// *helpers*: before their own tiles, they do the first steps of the last wave's, and hand the sums on as they stand.
// The tiles' *owners* carry on from those sums a whole tile or more later, so they seldom wait.
//
// Unlike ranges of steps that are dealt out end to end, this leaves only two sets of clusters at different depths of K,
// so neighbours still find each other's inputs in L2. Helpers have the lowest numbers and wait for nobody.
#pragma once

#include "ir/plan.hpp"
#include "recipe/gemm/tile_scheduler.hpp"

namespace kw::recipe {

/// In the workspace: a slot for each block that may own a shared tile, with a flag for each of its warps.
struct Relay {
  ir::Tensor sums;
  ir::Tensor flags;

  static Relay allocate(ir::Plan& plan, const GemmTask& task);

  /// Must come before the kernel.
  [[nodiscard]] ir::Launch clearing_launch(const GemmTask& task) const;

  // For consumer warp `warp`. Work that begins its tile takes over zeros.
  void hand_on(ir::Builder& b, const Work& work, ir::Value warp, const std::vector<ir::Registers>& own) const;
  void take_over(ir::Builder& b, const Work& work, ir::Value warp, const std::vector<ir::Registers>& own) const;
};

/// Turns `tiles` of `steps` each, which `clusters` take in waves, into each cluster's turns.
class StreamK {
 public:
  StreamK(ir::Builder& b, const ir::Expr& tiles, const ir::Expr& clusters, const ir::Expr& steps);

  [[nodiscard]] ir::Value turns() const;
  [[nodiscard]] Work locate(ir::Value turn, const std::function<Work(ir::Value tile)>& of_whole_tile) const;

  /// Turns a launch's corners into the clusters that take them here.
  void move_corners(ir::Launch& launch) const;

 private:
  [[nodiscard]] ir::Value cluster() const { return b_.block() / b_.declared().cluster; }
  [[nodiscard]] ir::Value heads() const;  // Tiles that this cluster begins for others.

  ir::Builder& b_;
  ir::Expr clusters_;
  ir::Expr waves_;  // That are full.
  ir::Expr owners_;
  ir::Expr helpers_;
  ir::Expr head_steps_;
};

}  // namespace kw::recipe
