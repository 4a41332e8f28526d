// Tunes problems in a worker process. When the worker crashes, faults or hangs, it finds the candidate that did it, and
// starts the problem again in a new worker without that one. What was compiled by then comes from the cache.
#pragma once

#include <mutex>
#include <set>
#include <span>
#include <variant>

#include "tune/channel.hpp"
#include "tune/messages.hpp"

namespace kw::tune {

class Supervisor {
 public:
  /// A `device` of -1 is none. Its worker uses the device only while this holds `turn`.
  Supervisor(std::string target, int device, std::mutex& turn, std::chrono::duration<double> timeout);

  /// The candidates of the tasks `ahead` are built meanwhile.
  Outcome tune(Task task, std::span<const Task> ahead);

 private:
  struct OpenStep {
    Step step;
    Clock::time_point deadline;
  };

  struct Fault {
    std::optional<Step> step;  // If it is known which one.
    std::string cause;
    std::string detail;
  };

  [[nodiscard]] Task with_bans(Task task) const;
  void send(const Task& task, std::span<const Task> ahead);
  std::optional<JsonObject> receive(Clock::time_point deadline);
  void end_turn();
  std::variant<Outcome, Fault> await_outcome(Care care);
  Fault stopped(std::optional<Step> step, const std::string& cause);

  std::string target_;
  int device_;
  std::unique_lock<std::mutex> turn_;
  bool wants_turn_ = false;
  std::chrono::duration<double> timeout_;
  std::unique_ptr<Child> worker_;
  std::map<int64_t, OpenStep> open_;
  std::set<std::string> prepared_;  // The problems that this worker has been told of.
  std::set<std::string> suspects_;  // Those that were being built when a worker crashed. They wait for their turn.
  std::map<std::string, std::vector<Failure>> banned_;  // By problem.
};

}  // namespace kw::tune
