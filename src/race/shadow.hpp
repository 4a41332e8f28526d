// Shadow memory: for every unit of a memory, its last write and the reads since.
#pragma once

#include <unordered_map>

#include "race/ordering.hpp"

namespace kw::race {

/// Why data is undefined: 0 if it is not, one of these, or a positive number that came with its write.
using Taint = int;
constexpr Taint kUnwritten = -1;
constexpr Taint kStale = -2;

constexpr int kManyLanes = -1;

struct Access {
  Epoch epoch;
  int warp = 0;
  Site site = kNoSite;
  int launch = 0;  // Only a flag orders two clusters of one launch; everything in an earlier launch has ended.
  int64_t cluster = 0;
  bool write = false;
  bool async_proxy = false;  // By the copy engine or the tensor cores.
  bool queued = false;       // A wave's access to shared memory. A lane's own run in order.
  uint8_t atomic = 0;        // Its kind, from 1 on. An atomic is not a `write`: it is listed with the reads.
};

/// The accesses to some shadows. Units with the same past share one node, so a box or a wgmma costs little more than a
/// comparison for each 16 units.
class History {
 public:
  /// Only once no shadow refers to it any more.
  void clear();

  [[nodiscard]] size_t accesses() const { return accesses_.size(); }

 private:
  friend class Shadow;
  friend class Touch;

  using Id = uint32_t;
  struct Node {
    Id access = 0;
    Id earlier = 0;  // The node before this read.
    Id write = 0;
    Taint taint = kUnwritten;
    int lane = kManyLanes;
  };

  std::vector<Access> accesses_;
  std::vector<Node> nodes_{1};

  // Where there are atomics: for a read or an atomic, the node before the run of its like that it ends.
  std::unordered_map<Id, Id> before_run_;
};

/// What may happen to a unit that this launch has already written. `freely` does not let a defined and an undefined
/// value race.
enum class Rewrites : uint8_t { ordered, never, freely };

class Shadow {
 public:
  /// `space` comes back in hazards.
  Shadow(int space, int64_t units) : space_(space), cells_(units / kCell + 1) {}

  [[nodiscard]] int space() const { return space_; }
  [[nodiscard]] Taint taint(const History& history, int64_t address) const;

  /// Whether the units from `address` on are known to share one past.
  [[nodiscard]] bool uniform(int64_t address, int64_t units) const {
    return cells_[address / kCell] < kSplit && address % kCell + units <= kCell;
  }

  Rewrites rewrites = Rewrites::ordered;

 private:
  friend class Touch;

  static constexpr int kCell = 16;
  static constexpr History::Id kSplit = 1U << 31;  // The rest of the cell is then an index into `split_`.

  int space_;
  bool has_atomics_ = false;
  std::vector<History::Id> cells_;
  std::vector<std::array<History::Id, kCell>> split_;
};

/// One access as it goes through memory. It throws a `Hazard` at the first unit where it races.
class Touch {
 public:
  Touch(History& history, const Ordering& ordering, const Access& access);

  /// The lane that makes the calls that follow, and the taint of what it writes.
  Touch& by(int lane, Taint taint = 0) {
    if (lane != lane_ || taint != taint_) from_ = kNoStep;
    lane_ = lane;
    taint_ = taint;
    return *this;
  }

  /// Returns the taint of what was there.
  Taint operator()(Shadow& shadow, int64_t address, int64_t units) {
    History::Id& cell = shadow.cells_[address / Shadow::kCell];
    if (cell != from_ || units != Shadow::kCell || address % Shadow::kCell != 0)
      return touch_slowly(shadow, address, units);
    cell = to_;
    return found_;
  }

 private:
  Taint touch_slowly(Shadow& shadow, int64_t address, int64_t units);
  Taint advance(History::Id& node, const Shadow& shadow, int64_t address);
  void require_after_other_kinds(History::Id node);
  void require_after(const History::Node& earlier, Rewrites rewrites) const;

  History& history_;
  const Ordering& ordering_;
  Access access_;
  History::Id id_;
  int lane_ = kManyLanes;
  Taint taint_ = 0;

  // The latest step from node to node, which the next unit most likely repeats.
  static constexpr History::Id kNoStep = ~History::Id{0};
  History::Id from_ = kNoStep;
  History::Id to_ = 0;
  Taint found_ = 0;
};

}  // namespace kw::race
