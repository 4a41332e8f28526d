#include "race/ordering.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace kw::race {

Ordering::Ordering(Shape shape)
    : shape_(shape),
      first_barrier_line_(1 + shape.blocks * shape.warps * kTracks),
      barriers_(shape.blocks * shape.barriers) {
  const int lines = barrier_line(shape.blocks * shape.barriers);
  warps_.assign(shape.blocks * shape.warps, {.known = Clock(lines), .own = {1}});
  before_exit_.assign(shape.blocks, std::vector<Event>(lines));
}

Track Ordering::track_of(int line) const {
  return line < first_barrier_line_ ? static_cast<Track>((line - 1) % kTracks) : Track::signals;
}

void Ordering::converge(int warp) {
  Warp& state = warps_[warp];
  for (int track = 0; track < kTracks; ++track) state.known.raise({line(warp, Track(track)), state.own[track]});
  ++own(warp, Track::lanes);
  state.unsynchronised = 0;
}

Epoch Ordering::issue(const Actor& actor, Track track) {
  Warp& state = warps_[actor.warp];
  if (track != Track::queued) state.unsynchronised |= actor.lanes;
  const Time time = track == Track::lanes ? own(actor.warp, track) : state.committed[static_cast<int>(track)] + 1;
  return {line(actor.warp, track), time};
}

// Every lane has groups of copies of its own, so one lane alone cannot commit or await the warp's.
void Ordering::commit(const Actor& actor, Track track) {
  if (actor.whole_warp || track != Track::copies) ++warps_[actor.warp].committed[static_cast<int>(track)];
}

void Ordering::await_groups(const Actor& actor, Track track, int pending) {
  Warp& state = warps_[actor.warp];
  const int64_t ended = int64_t{state.committed[static_cast<int>(track)]} - pending;
  if (std::cmp_less_equal(ended, own(actor.warp, track)) || (track == Track::copies && !actor.whole_warp)) return;
  own(actor.warp, track) = static_cast<Time>(ended);
  if (track == Track::copies) state.unsynchronised |= actor.lanes;
  if (track == Track::queued) state.known.raise({line(actor.warp, track), static_cast<Time>(ended)});
}

void Ordering::proxy_fence(const Actor& actor) {
  Warp& state = warps_[actor.warp];
  for (int warp = 0; warp < std::ssize(warps_); ++warp) {
    for (const Track track : {Track::lanes, Track::copies}) {
      state.known.raise(fenced({line(warp, track), state.known[line(warp, track)]}));
    }
  }
  if ((state.unsynchronised & ~actor.lanes) != 0) return;
  own(actor.warp, Track::fenced_lanes) = own(actor.warp, Track::lanes)++;
  own(actor.warp, Track::fenced_copies) = own(actor.warp, Track::copies);
}

void Ordering::publish(const Actor& actor) { own(actor.warp, Track::published) = own(actor.warp, Track::lanes)++; }

void Ordering::await_previous_kernel(int warp) { warps_[warp].known.raise({kPreviousKernel, 1}); }

Epoch Ordering::signal(int warp) {
  const Epoch epoch{line(warp, Track::signals), ++own(warp, Track::signals)};
  warps_[warp].known.raise(epoch);
  return epoch;
}

// Some lanes can vouch for what the others did only up to the warp's last convergence.
void Ordering::release(const Actor& actor, Clock& to) {
  const Warp& state = warps_[actor.warp];
  to.join(state.known);
  if ((state.unsynchronised & ~actor.lanes) != 0) return;
  for (int track = 0; track < kTracks; ++track) to.raise({line(actor.warp, Track(track)), state.own[track]});
  ++own(actor.warp, Track::lanes);
}

void Ordering::initialise(const Actor& actor, int barrier, bool single_arrival) {
  Barrier& state = barriers_[barrier];
  if (state.initialised.site != kNoSite)
    throw Hazard("barrier", "initialises a barrier again after", state.initialised.site);
  state.initialised = {issue(actor, Track::lanes), actor.site};
  state.single_arrival = single_arrival;
}

void Ordering::require_initialised(const Actor& actor, int barrier, bool by_engine) const {
  const auto& [epoch, site] = barriers_[barrier].initialised;
  if (site == kNoSite) return;
  const int initialiser = (epoch.line - 1) / kTracks;
  const auto knows = [&](Track track) {
    return has_ended(actor.warp, {line(initialiser, track), epoch.time}, initialiser == actor.warp && actor.lanes == 1);
  };
  if (knows(Track::published)) return;
  if (!knows(Track::lanes))
    throw Hazard("barrier", "may use a barrier before it is initialised and published by", site);
  const bool remote = actor.warp / shape_.warps != barrier / shape_.barriers;
  if (remote || (by_engine && !knows(Track::fenced_lanes))) {
    throw Hazard("missing_fence", "uses a barrier that no fence has published since", site);
  }
}

void Ordering::count_towards_phase(const Actor& actor, int barrier, bool by_engine) {
  require_initialised(actor, barrier, by_engine);
  Barrier& state = barriers_[barrier];
  if (warps_[actor.warp].known[barrier_line(barrier)] < state.phases) {
    const Time ended = state.phases - 1;
    if (by_engine) {
      throw Hazard(
          "byte_count",
          fmt::format("brings bytes that may count towards phase {}, which has all that it expects with", ended),
          state.ended_by);
    }
    throw Hazard("phase_alias",
                 fmt::format("may arrive in phase {} or in phase {}, since nothing orders it after", ended, ended + 1),
                 state.ended_by);
  }
  state.awaits_bytes = state.awaits_bytes || by_engine;
  state.latest = actor;
  release(actor, state.gathering);
}

void Ordering::arrive(const Actor& actor, int barrier) {
  must_end_before_exit(barrier / shape_.barriers, signal(actor.warp), actor.site);
  count_towards_phase(actor, barrier, false);
}

void Ordering::attach_copies(const Actor& actor, int barrier) {
  Clock& gathering = barriers_[barrier].gathering;
  gathering.join(warps_[actor.warp].known);
  gathering.raise(issue(actor, Track::copies));
  commit(actor, Track::copies);
}

Epoch Ordering::deliver(const Actor& actor, int barrier) {
  count_towards_phase(actor, barrier, true);
  const Epoch end{barrier_line(barrier), barriers_[barrier].phases + 1};
  must_end_before_exit(barrier / shape_.barriers, end, actor.site);
  return end;
}

void Ordering::end_phase(int barrier) {
  Barrier& state = barriers_[barrier];
  for (const auto& [epoch, site] : state.waits) {
    if (state.gathering.covers(epoch)) continue;
    throw Hazard("phase_alias",
                 fmt::format("may end phase {} before the phase ahead of it has been seen by", state.phases), site);
  }
  state.waits.clear();
  state.ended_by = state.latest.site;
  const Epoch end{barrier_line(barrier), state.phases + 1};
  Clock& released = state.released[state.phases++ % 2] = state.gathering;
  released.raise(end);
  if (state.single_arrival && !state.awaits_bytes) warps_[state.latest.warp].known.raise(end);  // It knows what it did.
  state.awaits_bytes = false;
}

void Ordering::await_parity(const Actor& actor, int barrier) {
  require_initialised(actor, barrier, false);
  Barrier& state = barriers_[barrier];
  if (warps_[actor.warp].known[barrier_line(barrier)] + 1 < state.phases) {
    throw Hazard("phase_alias",
                 fmt::format("may pass two phases early: it has not seen phase {} end, and waits for the one ended by",
                             state.phases - 2),
                 state.ended_by);
  }
  state.waits.push_back({signal(actor.warp), actor.site});
  if (state.phases > 0) await_phase(actor.warp, barrier, state.phases - 1);
}

void Ordering::await_phase(int warp, int barrier, int64_t phase) {
  warps_[warp].known.join(barriers_[barrier].released[phase % 2]);
}

void Ordering::cluster_arrive(int warp, int64_t round) {
  Clock& gathering = cluster_rounds_[round % 2];
  gathering.join(warps_[warp].known);
  gathering.raise({line(warp, Track::published), own(warp, Track::published)});
  for (int other = 0; other < std::ssize(warps_); ++other) {
    for (const Track track : {Track::lanes, Track::copies, Track::fenced_lanes, Track::fenced_copies}) {
      gathering.forget(line(other, track));
    }
  }
}

void Ordering::cluster_wait(int warp, int64_t round) { warps_[warp].known.join(cluster_rounds_[round % 2]); }

void Ordering::must_end_before_exit(int block, Epoch epoch, Site site) {
  Event& latest = before_exit_[block][epoch.line];
  if (epoch.time > latest.epoch.time) latest = {epoch, site};
}

std::optional<Ordering::LooseEnd> Ordering::outlives_its_block() const {
  for (int block = 0; block < shape_.blocks; ++block) {
    for (const auto& [epoch, site] : before_exit_[block]) {
      bool seen = site == kNoSite;
      for (int warp = block * shape_.warps; !seen && warp < (block + 1) * shape_.warps; ++warp) {
        seen = has_ended(warp, epoch, epoch.line < first_barrier_line_ && (epoch.line - 1) / kTracks == warp);
      }
      if (!seen) return LooseEnd{block, site};
    }
  }
  return std::nullopt;
}

bool Ordering::has_ended(int warp, Epoch epoch, bool same_lane) const {
  const Warp& state = warps_[warp];
  if (state.known.covers(epoch)) return true;
  return same_lane && epoch.line < first_barrier_line_ && state.own[(epoch.line - 1) % kTracks] >= epoch.time;
}

Epoch Ordering::fenced(Epoch epoch) const {
  const Track track = track_of(epoch.line);
  if (track == Track::lanes || track == Track::copies) epoch.line += static_cast<int>(Track::fenced_lanes);
  return epoch;
}

bool Ordering::is_asynchronous(Epoch epoch) const { return track_of(epoch.line) != Track::lanes; }

bool Ordering::is_stale(int warp, Epoch epoch) const {
  return epoch.line >= first_barrier_line_ && warps_[warp].known[epoch.line] > epoch.time;
}

}  // namespace kw::race
