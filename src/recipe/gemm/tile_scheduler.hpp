// Which tile of a GEMM comes next. A kernel learns its tiles and its launch only from a scheduler, which the plan
// supplies, so work that is not one dense grid needs another scheduler and no other main loop.
#pragma once

#include <functional>
#include <memory>

#include "ir/builder.hpp"
#include "ir/plan.hpp"

namespace kw::recipe {

struct GemmTask;

/// The share of a task that one block does in one go.
struct Work {
  ir::Value matrix;  // Of the batch.
  ir::Value plane;   // Of the destination.
  ir::Value row;
  ir::Value column;
  ir::Value first_step;
  ir::Value steps;  // Of `tile.k` each. May be 0.

  // With stream-K. Work that does not hand its sums on ends its tile, and takes them over unless it begins it too.
  ir::Value hands_on;
  ir::Value slot;
};

/// A block's place in its cluster: along M first, then N, then K.
struct ClusterRank {
  ir::Value whole;
  ir::Value m;
  ir::Value n;
  ir::Value k;
};

/// What a kernel asks of its scheduler.
struct TileWalk {
  bool in_clusters = false;   // Its blocks may form clusters, which then take their tiles together.
  bool persistent = false;    // A cluster loops over tiles. Otherwise it takes only the first.
  bool in_bands = true;       // Rows of tiles are walked `group_m` at a time, and not all together.
  int fixed_band = 0;         // Or so many at a time, if the kernel has no `group_m`.
  bool stays_inside = false;  // The last tile of a row or column should move back inside the matrix, if it may.
};

class TileScheduler {
 public:
  TileScheduler() = default;
  TileScheduler(const TileScheduler&) = delete;
  TileScheduler& operator=(const TileScheduler&) = delete;
  virtual ~TileScheduler() = default;

  [[nodiscard]] virtual const ClusterRank& rank() const = 0;

  /// This cluster's tiles have the numbers from `first` up to `end`, `stride` apart. There is at least one.
  [[nodiscard]] virtual ir::Value first() const = 0;
  [[nodiscard]] virtual ir::Value end() const = 0;
  [[nodiscard]] virtual ir::Value stride() const = 0;

  /// This block's share of a tile. Warps ask separately, and some before they wait for the previous kernel.
  [[nodiscard]] virtual Work locate(ir::Value tile) const = 0;

  /// Finishes the kernel, and gives its grid and the blocks that take the corner tiles.
  [[nodiscard]] virtual ir::Launch launch() const = 0;
};

/// Makes the scheduler of a kernel that is being built.
using TileSchedulerMaker = std::function<std::unique_ptr<TileScheduler>(ir::Builder&, const GemmTask&, TileWalk)>;

/// Every tile of M x N, in each matrix of the batch and each part of K.
std::unique_ptr<TileScheduler> dense_scheduler(ir::Builder& b, const GemmTask& task, TileWalk walk);

}  // namespace kw::recipe
