// Adds up sums that several teams of warps in one block hold parts of, in a fixed order.
#pragma once

#include "ir/builder.hpp"

namespace kw::recipe {

/// Each warp of the first team receives from the warps that have its place in the others.
class GroupSum {
 public:
  struct Shape {
    int teams;
    int warps;  // Of each team that hold sums. Each takes a hardware barrier, from 1 on.
    int words;  // In each lane.
  };

  GroupSum(ir::Builder& b, Shape shape);

  /// Runs `finish` in the first team, where `sums` then hold the totals. `warp` counts within a team.
  void add_up(ir::Value team, ir::Value warp, const std::vector<ir::Registers>& sums,
              const ir::Builder::Body& finish) const;

 private:
  ir::Builder& b_;
  Shape shape_;
  int share_bytes_;
  ir::Shared shares_;
};

}  // namespace kw::recipe
