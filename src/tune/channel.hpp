// Lines of JSON between two processes, and the child process at the far end.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <mutex>

#include "base/json.hpp"

namespace kw::tune {

using Clock = std::chrono::steady_clock;

/// One thread may receive while any number send.
class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// If the other end is gone, the next `receive` says so.
  void send(const JsonObject& message);

  /// Nothing if the deadline passes, or if the other end is gone.
  std::optional<JsonObject> receive(Clock::time_point deadline = Clock::time_point::max());
  [[nodiscard]] bool closed() const { return closed_; }

 private:
  int socket_;
  std::mutex sending_;
  std::string unread_;
  bool closed_ = false;
};

/// This program again, with one argument, in a process group of its own. Its standard input is the channel.
class Child {
 public:
  explicit Child(const char* argument);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] Channel& channel() { return *channel_; }

  /// Ends it and all that it has started, and says how it ended: "signal 11, Segmentation fault".
  std::string stop();

  /// The end of what it has printed.
  [[nodiscard]] std::string output() const;

 private:
  std::unique_ptr<Channel> channel_;
  int output_ = -1;
  pid_t process_ = 0;
};

}  // namespace kw::tune
