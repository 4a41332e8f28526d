#include "tune/worker.hpp"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <semaphore>
#include <thread>

#include "tune/channel.hpp"
#include "tune/tuner.hpp"

namespace kw::tune {
namespace {

constexpr int kThreadsAhead = 2;

class Inbox {
 public:
  void put(JsonObject task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    filled_.notify_one();
  }

  JsonObject take() {
    std::unique_lock lock(mutex_);
    filled_.wait(lock, [&] { return !tasks_.empty(); });
    JsonObject task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<JsonObject> tasks_;
};

class Worker {
 public:
  explicit Worker(Channel& channel, JsonObject place) : channel_(channel), place_(std::move(place)) {}

  // With the supervisor gone, nobody wants the result of a compiler or a kernel that is still running.
  [[noreturn]] void run() {
    std::thread([this] { tune_all(); }).detach();
    for (int i = 0; i < kThreadsAhead; ++i) std::thread([this] { prepare_all(); }).detach();
    while (const std::optional<JsonObject> message = channel_.receive()) {
      if (const auto task = message->find_object("tune")) to_tune_.put(*task);
      if (const auto task = message->find_object("prepare")) to_prepare_.put(*task);
      if (message->find_number("turn")) granted_.release();
    }
    if (getpgrp() == getpid()) kill(0, SIGKILL);
    _exit(0);
  }

 private:
  [[nodiscard]] runtime::Platform platform() const {
    const std::string target = place_.string("target");
    const auto device = static_cast<int>(place_.integer("device"));
    return device < 0 ? runtime::Platform::emulated(target) : runtime::Platform::on_device(device, target);
  }

  void watch(const Step& step, const std::function<void()>& body) {
    const int64_t number = ++steps_;
    channel_.send(JsonObject().set("step", step.json()).set("number", number));
    try {
      body();
    } catch (const std::exception& error) {
      const bool ran_a_candidate = step.stage == Stage::check || step.stage == Stage::race;
      channel_.send(JsonObject().set(ran_a_candidate ? "failed" : "ended", number).set("cause", error.what()));
      throw;
    }
    channel_.send(JsonObject().set("ended", number));
  }

  void take_turn() {
    channel_.send(JsonObject().set("turn", 1));
    granted_.acquire();
  }

  void pass_turn() { channel_.send(JsonObject().set("turn", 0)); }

  [[noreturn]] void tune_all() {
    for (;;) {
      const JsonObject task = to_tune_.take();
      Outcome outcome;
      try {
        outcome = tune(Task::from(task), platform(), watch_, turns_);
      } catch (const Error& error) {
        outcome.error = error;
      } catch (const std::exception& error) {
        outcome.error = Error(ErrorKind::system, error.what());
      }
      channel_.send(JsonObject().set("outcome", outcome.json()));
    }
  }

  [[noreturn]] void prepare_all() {
    for (;;) {
      try {
        const Task task = Task::from(to_prepare_.take());
        prepare_ahead(task, platform(), watch_);
      } catch (const std::exception&) {
        continue;  // The problem's own turn meets the same error, and reports it.
      }
    }
  }

  Channel& channel_;
  JsonObject place_;
  Inbox to_tune_;
  Inbox to_prepare_;
  std::atomic<int64_t> steps_ = 0;
  std::binary_semaphore granted_{0};
  Watch watch_ = std::bind_front(&Worker::watch, this);
  Turns turns_{std::bind_front(&Worker::take_turn, this), std::bind_front(&Worker::pass_turn, this)};
};

}  // namespace

void work() {
  Channel channel(STDIN_FILENO);
  const std::optional<JsonObject> place = channel.receive();
  if (!place) bad_input("{} is what tune starts for itself. Run kernwright tune.", kWorkerCommand);
  Worker(channel, *place).run();
}

}  // namespace kw::tune
