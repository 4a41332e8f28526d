// Vector clocks. Each line counts the progress of one thing: a warp's accesses, its copies, a barrier's phases.
#pragma once

#include <cstdint>
#include <vector>

namespace kw::race {

using Time = uint32_t;

/// A moment on one line.
struct Epoch {
  int line = 0;
  Time time = 0;
};

/// No clock ever covers this.
constexpr Epoch kEndOfKernel{1, ~Time{0}};

/// How far each line is known to have come.
class Clock {
 public:
  explicit Clock(int lines = 0) : times_(lines) {}

  [[nodiscard]] Time operator[](int line) const { return times_[line]; }
  [[nodiscard]] bool covers(Epoch epoch) const { return times_[epoch.line] >= epoch.time; }
  void raise(Epoch epoch) { times_[epoch.line] = covers(epoch) ? times_[epoch.line] : epoch.time; }
  void forget(int line) { times_[line] = 0; }

  /// A clock with no lines yet takes those of `other`.
  void join(const Clock& other) {
    if (times_.empty()) times_.resize(other.times_.size());
    Time* ours = times_.data();
    const Time* theirs = other.times_.data();
    for (size_t line = 0, count = other.times_.size(); line < count; ++line) {
      ours[line] = ours[line] > theirs[line] ? ours[line] : theirs[line];
    }
  }

 private:
  std::vector<Time> times_;
};

}  // namespace kw::race
