// What `run_hazards` keeps besides the machine. It feeds the race library, and puts its complaints in the recipe's
// terms.
#pragma once

#include <map>

#include "emulator/machine.hpp"

namespace kw::emulator {

class Hazards {
 public:
  void begin_launch(const Machine& machine);
  void begin_cluster(int64_t number);

  /// After the last launch.
  [[nodiscard]] std::optional<Finding> unwritten_output() const;

  [[nodiscard]] race::Ordering& ordering() { return ordering_; }
  [[nodiscard]] size_t global_accesses() const { return global_history_.accesses(); }
  [[nodiscard]] race::Shadow& shared(int rank) { return shared_[rank]; }

  /// Completes a place in global memory, which must not be touched while the previous kernel may be running.
  void find_shadow(const Step& step, Place& place, int64_t row_of_batch, int64_t column);

  /// The number holds until the cluster ends.
  race::Site note(const Step& step);
  [[nodiscard]] const Site& site(race::Site number) const { return number < 0 ? kept_sites_[~number] : sites_[number]; }
  race::Actor actor(const Step& step, LaneMask lanes);

  /// Notes where a value became undefined, and gives the taint that names that.
  race::Taint origin(const Step& step, Spot spot, const char* why);
  [[nodiscard]] Fault undefined(race::Taint origin, std::string_view what) const;

  [[nodiscard]] Fault translate(const race::Hazard& hazard, std::optional<Spot> spot = {}) const;

 private:
  friend class Probe;

  // The tensors that the plan writes. Shadows go by logical position, so that C can share that of D.
  struct Tracked {
    ir::BoundTensor tensor;
    int64_t pitch;
    race::Shadow shadow;
    const ir::Op* writer;
  };

  struct Origin {
    Site site;
    Spot spot;
    const char* why;
  };

  [[nodiscard]] Spot spot_of(int space, int64_t address) const;

  const Machine* machine_ = nullptr;
  int launch_ = 0;
  int64_t cluster_ = 0;
  race::Ordering ordering_{{}};
  std::vector<race::Shadow> shared_;
  std::map<std::string, Tracked> tracked_;
  std::vector<Tracked*> by_index_;  // In the launch.

  // What only concerns shared memory and registers is forgotten with its cluster. That is nearly everything.
  race::History shared_history_;
  race::History global_history_;
  std::vector<Site> sites_{1};
  std::vector<Site> kept_sites_;  // Of accesses to global memory. Their numbers are negative.
  std::vector<Origin> origins_{1};
  size_t kept_origins_ = 1;  // The workspace may hold taints that name the first so many.
};

/// Which 16-bit halves of up to 16 bytes are undefined.
struct Undefined {
  unsigned halves = 0;
  race::Taint origin = 0;
};

/// One operation's access to one kind of memory. It does nothing unless hazards are looked for.
class Probe {
 public:
  enum Direction : uint8_t { reads, writes };

  /// An access that ends at the next time of one of the warp's own tracks.
  Probe(const Step& step, Direction direction, race::Track track, LaneMask lanes);

  /// One by the copy engine or the tensor cores, or from another block.
  Probe(const Step& step, Direction direction, race::Epoch end, bool async_proxy);

  [[nodiscard]] bool active() const { return access_.has_value(); }

  Undefined read(const Place& from, int64_t bytes, int lane) {
    if (!access_ || from.shadow == nullptr) return {};
    const int64_t units = from.unit_bytes == 1 ? bytes : bytes / from.unit_bytes;
    const race::Taint taint = touch(from).by(lane)(*from.shadow, from.address, units);
    return taint == 0 ? Undefined{} : examine(from, bytes, taint);
  }

  void write(const Place& to, int64_t bytes, int lane, Undefined undefined = {}) {
    if (!access_ || to.shadow == nullptr) return;
    if (undefined.halves != 0) return write_halves(to, bytes, lane, undefined);
    touch(to).by(lane)(*to.shadow, to.address, to.unit_bytes == 1 ? bytes : bytes / to.unit_bytes);
  }

 private:
  void begin(Direction direction, race::Epoch end, race::Site site, bool async_proxy, bool queued = false);
  race::Touch& touch(const Place& place) { return touch_ ? *touch_ : first_touch(place); }
  race::Touch& first_touch(const Place& place);
  Undefined examine(const Place& from, int64_t bytes, race::Taint taint);
  void write_halves(const Place& to, int64_t bytes, int lane, Undefined undefined);

  const Step& step_;
  std::optional<race::Access> access_;
  std::optional<race::Touch> touch_;
  race::Taint born_ = 0;
};

}  // namespace kw::emulator
