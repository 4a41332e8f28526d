// Happens-before within one cluster, from its synchronising events.
//
// One schedule of the warps stands for all of them as long as arrivals and waits cannot pair up differently. So each
// barrier event also checks that, and throws a `Hazard` if they could.
#pragma once

#include <array>
#include <optional>

#include "race/clock.hpp"
#include "race/hazard.hpp"

namespace kw::race {

using LaneMask = uint64_t;

struct Actor {
  int warp = 0;  // Counted through the cluster.
  LaneMask lanes = 0;
  bool whole_warp = false;
  Site site = kNoSite;
};

/// The lines that each warp has. An asynchronous access lies on one whose time is its group's number, and that time
/// only becomes known by a wait. So the access lasts from its issue until someone observes its end.
enum class Track : uint8_t {
  lanes,         // Ordinary loads and stores.
  copies,        // Asynchronous copies by lanes.
  fenced_lanes,  // How much of those two a proxy fence has shown to the copy engine and the tensor cores.
  fenced_copies,
  published,  // How much of `lanes` a fence has published the barrier initialisations of.
  stores,     // The copy engine's reads of shared memory.
  queued,     // wgmma's, or a wavefront's loads from and stores to shared memory. No chip has both.
  signals,    // Arrivals and waits.
};

/// A warp of an earlier cluster set a flag when so many accesses to global memory had been made.
struct Release {
  int64_t cluster = 0;
  int warp = 0;
  size_t accesses = 0;
};

class Ordering {
 public:
  struct Shape {
    int blocks;
    int warps;     // Of each block, as is the next.
    int barriers;  // Barriers are numbered through the cluster, like warps.
  };
  explicit Ordering(Shape shape);

  // ---- Within a warp.
  void converge(int warp);
  Epoch issue(const Actor& actor, Track track);
  void commit(const Actor& actor, Track track);
  void await_groups(const Actor& actor, Track track, int pending);
  void proxy_fence(const Actor& actor);
  void publish(const Actor& actor);
  void await_previous_kernel(int warp);

  // ---- Barriers that count arrivals in phases. Those in hardware need no `initialise`.
  void initialise(const Actor& actor, int barrier, bool single_arrival);
  void arrive(const Actor& actor, int barrier);

  /// The warp's copies by lanes so far will have ended when the barrier's phase does. An arrival must follow.
  void attach_copies(const Actor& actor, int barrier);

  /// A copy's bytes count towards the barrier's phase. Returns when the copy ends.
  Epoch deliver(const Actor& actor, int barrier);
  void end_phase(int barrier);

  /// A wait by parity, which the latest phase to end lets pass.
  void await_parity(const Actor& actor, int barrier);
  void await_phase(int warp, int barrier, int64_t phase);

  /// The cluster's barrier is relaxed: it orders what has been observed or published, but no ordinary access.
  void cluster_arrive(int warp, int64_t round);
  void cluster_wait(int warp, int64_t round);

  // ---- Flags, which are all that orders two clusters.
  void acquire(int warp, const Release& release) { warps_[warp].acquired.push_back(release); }
  [[nodiscard]] const std::vector<Release>& acquired_by(int warp) const { return warps_[warp].acquired; }

  // ---- Exits.
  void must_end_before_exit(int block, Epoch epoch, Site site);

  struct LooseEnd {
    int block;
    Site site;
  };

  /// Once all warps have exited: something whose end none of the block's warps has seen.
  [[nodiscard]] std::optional<LooseEnd> outlives_its_block() const;

  // ---- Questions.
  [[nodiscard]] bool previous_kernel_has_ended(int warp) const { return warps_[warp].known[kPreviousKernel] > 0; }

  /// `same_lane`: the asking lane is the very one that made the access.
  [[nodiscard]] bool has_ended(int warp, Epoch epoch, bool same_lane) const;

  /// The moment when the copy engine and the tensor cores can see a write that ends at `epoch`.
  [[nodiscard]] Epoch fenced(Epoch epoch) const;
  [[nodiscard]] bool is_asynchronous(Epoch epoch) const;

  /// Whether the copy came by a barrier whose next phase the warp has seen too: its stage has been recycled.
  [[nodiscard]] bool is_stale(int warp, Epoch epoch) const;

 private:
  static constexpr int kTracks = 8;
  static constexpr int kPreviousKernel = 0;

  struct Warp {
    Clock known;                      // To every lane.
    std::array<Time, kTracks> own{};  // What each lane knows of its own part.
    std::array<Time, kTracks> committed{};
    LaneMask unsynchronised = 0;  // Lanes that have touched memory since the warp last converged.
    std::vector<Release> acquired;
  };

  struct Event {
    Epoch epoch;
    Site site = kNoSite;
  };

  struct Barrier {
    Event initialised;
    bool single_arrival = false;
    bool awaits_bytes = false;
    Time phases = 0;  // That have ended.
    Clock gathering;
    std::array<Clock, 2> released;  // By the phase's parity.
    Actor latest;                   // To arrive.
    Site ended_by = kNoSite;
    std::vector<Event> waits;  // That the latest phase let pass.
  };

  [[nodiscard]] static int line(int warp, Track track) { return 1 + warp * kTracks + static_cast<int>(track); }
  [[nodiscard]] int barrier_line(int barrier) const { return first_barrier_line_ + barrier; }
  [[nodiscard]] Track track_of(int line) const;
  Time& own(int warp, Track track) { return warps_[warp].own[static_cast<int>(track)]; }

  Epoch signal(int warp);
  void release(const Actor& actor, Clock& to);
  void require_initialised(const Actor& actor, int barrier, bool by_engine) const;
  void count_towards_phase(const Actor& actor, int barrier, bool by_engine);

  Shape shape_;
  int first_barrier_line_;
  std::vector<Warp> warps_;
  std::vector<Barrier> barriers_;
  std::array<Clock, 2> cluster_rounds_;
  std::vector<std::vector<Event>> before_exit_;  // By block and line.
};

}  // namespace kw::race
