#include "compile/loop_audit.hpp"

#include <algorithm>
#include <deque>

namespace kw::compile {
namespace {

using ir::Rejection;

constexpr std::string_view kWayOut = "Use another schedule or copy.";

// A landmark, and all that lies between it and the one before.
struct Stretch {
  LoopEvents before;
  LoopEvent::Kind landmark;
};
using Stretches = std::vector<Stretch>;

Stretches stretches_of(const LoopEvents& events) {
  Stretches stretches;
  LoopEvents since;
  for (const LoopEvent& event : events) {
    if (event.is_landmark()) {
      stretches.push_back({std::exchange(since, {}), event.kind});
    } else {
      since.push_back(event);
    }
  }
  if (!stretches.empty()) stretches[0].before.insert(stretches[0].before.begin(), since.begin(), since.end());
  return stretches;
}

// `compiled` without the waits that the compiler added. Nothing if it lacks one of the plan's.
std::optional<Stretches> with_planned_waits(const Stretches& planned, Stretches compiled) {
  for (size_t i = 0; i < planned.size(); ++i) {
    LoopEvents wanted;
    std::ranges::copy_if(planned[i].before, std::back_inserter(wanted), &LoopEvent::is_wait);
    LoopEvents kept;
    size_t found = 0;
    for (const LoopEvent& event : compiled[i].before) {
      const bool is_planned = found < wanted.size() && event == wanted[found];
      found += is_planned ? 1 : 0;
      if (is_planned || !event.is_wait()) kept.push_back(event);
    }
    if (found < wanted.size()) return std::nullopt;
    compiled[i].before = std::move(kept);
  }
  return compiled;
}

// Whether the wave has awaited all its accesses to shared memory on reaching a landmark.
bool shared_awaited(const Stretches& loop, size_t landmark) {
  for (size_t back = 0; back < loop.size(); ++back) {
    const LoopEvents& events = loop[(landmark + loop.size() - back) % loop.size()].before;
    for (size_t i = events.size(); i-- > 0;) {
      if (events[i].kind == LoopEvent::await_shared) return true;
      if (events[i].kind == LoopEvent::shared_access) return false;
    }
  }
  return true;
}

// How many copies into shared memory may be in flight at each landmark, once the loop has filled its pipeline.
std::vector<int64_t> copies_in_flight(const Stretches& loop) {
  constexpr int kRounds = 65;  // No counter goes beyond 63.
  std::deque<LoopEvent::Kind> memory;
  int64_t tiles = 0;
  std::vector<int64_t> counts(loop.size());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < loop.size(); ++i) {
      for (const auto [kind, pending] : loop[i].before) {
        if (kind == LoopEvent::global_access) memory.push_back(kind);
        if (kind == LoopEvent::await_tiles) tiles = std::min<int64_t>(tiles, pending);
        while (kind == LoopEvent::await_memory && std::ssize(memory) > pending) memory.pop_front();
      }
      counts[i] = tiles + std::ranges::count(memory, LoopEvent::copy_window);
      const LoopEvent::Kind landmark = loop[i].landmark;
      if (landmark == LoopEvent::move_tile) ++tiles;
      if (landmark == LoopEvent::load_window || landmark == LoopEvent::copy_window) memory.push_back(landmark);
    }
  }
  return counts;
}

// The two have the same landmarks, and `bare` is `compiled` with only the plan's waits.
std::optional<Rejection> audit_additions(const Stretches& planned, const Stretches& compiled, const Stretches& bare) {
  for (size_t i = 0; i < planned.size(); ++i) {
    if (planned[i].landmark == LoopEvent::barrier && shared_awaited(planned, i) && !shared_awaited(compiled, i)) {
      return Rejection{
          "unawaited_shared", 1, 0,
          fmt::format("the compiler put an access to shared memory between the main loop's wait and its barrier. {}",
                      kWayOut)};
    }
  }
  const std::vector<int64_t> intended = copies_in_flight(bare);
  const std::vector<int64_t> actual = copies_in_flight(compiled);
  const auto [more, fewer] = std::ranges::mismatch(intended, actual);
  if (more == intended.end()) return std::nullopt;
  return Rejection{"drained_prefetch", *more, *fewer,
                   fmt::format("a wait that the compiler added to the main loop leaves {} copies in flight where the "
                               "plan leaves {}. {}",
                               *fewer, *more, kWayOut)};
}

}  // namespace

std::optional<Rejection> audit_loop(const LoopEvents& planned, const LoopEvents& compiled) {
  const auto differs = [&](const char* code, const char* what) {
    return Rejection{code, 1, 0,
                     fmt::format("the compiler changed the main loop's {}. The plan has {}; the binary has {}. {}",
                                 what, describe(planned), describe(compiled), kWayOut)};
  };
  const Stretches wanted = stretches_of(planned);
  Stretches found = stretches_of(compiled);
  if (wanted.empty() && found.empty()) return std::nullopt;

  // Several rotations may have the right landmarks. The objection is to the one that gets furthest.
  bool ordered = false;
  std::optional<Rejection> addition;
  for (size_t turn = 0; turn < found.size(); ++turn) {
    std::ranges::rotate(found, found.begin() + 1);
    if (!std::ranges::equal(wanted, found, {}, &Stretch::landmark, &Stretch::landmark)) continue;
    ordered = true;
    const std::optional<Stretches> bare = with_planned_waits(wanted, found);
    if (!bare) continue;
    addition = audit_additions(wanted, found, *bare);
    if (!addition) return std::nullopt;
  }
  if (addition) return addition;
  return ordered ? differs("loop_wait", "waits") : differs("loop_order", "copies or barriers");
}

}  // namespace kw::compile
