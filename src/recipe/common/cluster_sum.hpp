// Adds up sums that the blocks of a cluster hold parts of, in a fixed order and without global memory.
#pragma once

#include "ir/builder.hpp"

namespace kw::recipe {

/// Each warp's sums have one owner among the blocks. The others send theirs to the owner's inbox.
class ClusterSum {
 public:
  struct Shape {
    int parts;
    int warps;
    int floats;           // In each lane.
    int rank_stride = 1;  // Between blocks that hold parts of the same sums.
  };

  /// Declares the barriers. With one part there are none, and `add_up` has nothing to add.
  ClusterSum(ir::Builder& b, Shape shape);

  /// Declares the inbox at a byte offset of shared memory.
  void place_inbox(int64_t offset);

  /// For one lane. A cluster barrier must come between this and any block's `add_up`.
  void initialise() const;

  /// Runs `finish` in the one block where `sums` then hold the totals. `warp` counts from 0.
  void add_up(ir::Value warp, ir::Value rank, const std::vector<ir::Registers>& sums,
              const ir::Builder::Body& finish) const;

 private:
  [[nodiscard]] int share_bytes() const { return shape_.floats * 4 * b_.declared().warp_size; }
  [[nodiscard]] int owned_warps() const { return ceil_div(shape_.warps, shape_.parts); }

  ir::Builder& b_;
  Shape shape_;
  ir::Barriers gathered_;
  ir::Shared inbox_;
};

}  // namespace kw::recipe
