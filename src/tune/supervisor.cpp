#include "tune/supervisor.hpp"

#include "tune/worker.hpp"

namespace kw::tune {
namespace {

constexpr size_t kMostBans = 32;  // By then the fault is the machine's.
constexpr int kIdlePatience = 10;
constexpr auto kLeastSetUp = std::chrono::seconds(60);

std::string_view doing(Stage stage) {
  constexpr std::array<std::string_view, 4> kWords = {"set up", "built", "checked", "timed"};
  return kWords.at(static_cast<size_t>(stage));
}

}  // namespace

Supervisor::Supervisor(std::string target, int device, std::mutex& turn, std::chrono::duration<double> timeout)
    : target_(std::move(target)), device_(device), turn_(turn, std::defer_lock), timeout_(timeout) {}

Task Supervisor::with_bans(Task task) const {
  if (const auto found = banned_.find(to_text(task.problem)); found != banned_.end()) {
    for (const Failure& failure : found->second) task.banned.push_back(failure.config);
  }
  return task;
}

void Supervisor::send(const Task& task, std::span<const Task> ahead) {
  if (!worker_) {
    worker_ = std::make_unique<Child>(kWorkerCommand);
    worker_->channel().send(JsonObject().set("target", target_).set("device", device_));
    open_.clear();
    prepared_.clear();
  }
  worker_->channel().send(JsonObject().set("tune", with_bans(task).json()));
  for (const Task& later : ahead) {
    const std::string problem = to_text(later.problem);
    if (task.care == Care::none && !suspects_.contains(problem) && prepared_.insert(problem).second)
      worker_->channel().send(JsonObject().set("prepare", with_bans(later).json()));
  }
}

Supervisor::Fault Supervisor::stopped(std::optional<Step> step, const std::string& cause) {
  const std::string ending = worker_->stop();
  Fault fault{std::move(step), cause.empty() ? fmt::format("a crash ({})", ending) : cause, worker_->output()};
  if (fault.step) fault.cause = fmt::format("while being {}: {}", doing(fault.step->stage), fault.cause);
  worker_.reset();
  end_turn();
  return fault;
}

void Supervisor::end_turn() {
  wants_turn_ = false;
  if (turn_.owns_lock()) turn_.unlock();
}

// While the worker waits for its turn, its other threads still report their steps.
std::optional<JsonObject> Supervisor::receive(Clock::time_point deadline) {
  Channel& channel = worker_->channel();
  while (wants_turn_) {
    if (turn_.try_lock()) {
      wants_turn_ = false;
      return JsonObject().set("granted", 1);
    }
    std::optional<JsonObject> message = channel.receive(Clock::now() + std::chrono::milliseconds(1));
    const bool late = !open_.empty() && Clock::now() > deadline;  // Waiting is no hang, however long it takes.
    if (message || late || channel.closed()) return message;
  }
  return channel.receive(deadline);
}

std::variant<Outcome, Supervisor::Fault> Supervisor::await_outcome(Care care) {
  const auto after = [&](int patience, Clock::duration least) {
    return Clock::now() + std::max(std::chrono::duration_cast<Clock::duration>(timeout_ * patience), least);
  };
  for (;;) {
    const auto urgent = std::ranges::min_element(open_, {}, [](const auto& entry) { return entry.second.deadline; });
    const bool idle = urgent == open_.end();
    const std::optional<JsonObject> message =
        receive(idle ? after(kIdlePatience, kLeastSetUp) : urgent->second.deadline);
    if (!message) {
      std::optional<Step> step = idle ? std::nullopt : std::optional(urgent->second.step);
      // Any thread may have crashed, or somebody may have killed the worker, so a crash must happen again in isolation.
      if (worker_->channel().closed()) return stopped(care == Care::none ? std::nullopt : std::move(step), "");
      return stopped(std::move(step), fmt::format("a hang (--timeout is {:g} s)", timeout_.count()));
    }
    if (const auto outcome = message->find_object("outcome")) return Outcome::from(*outcome);
    if (const auto begun = message->find_object("step")) {
      const Step step = Step::from(*begun);
      const Clock::duration least = step.stage == Stage::set_up ? kLeastSetUp : Clock::duration();
      open_[message->integer("number")] = {step, after(step.patience, least)};
    } else if (message->find_number("granted")) {
      worker_->channel().send(JsonObject().set("turn", 1));
    } else if (const auto wanted = message->find_number("turn")) {
      end_turn();
      wants_turn_ = *wanted != 0;
    } else if (message->find_number("failed")) {
      return stopped(open_.at(message->integer("failed")).step, message->string("cause"));
    } else {
      open_.erase(message->integer("ended"));
    }
  }
}

Outcome Supervisor::tune(Task task, std::span<const Task> ahead) {
  const std::string problem = to_text(task.problem);
  std::optional<Failure> unexplained;
  std::optional<Outcome> outcome;
  if (suspects_.erase(problem) > 0) task.care = Care::build_alone;
  while (!outcome) {
    send(task, ahead);
    std::variant<Outcome, Fault> result = await_outcome(task.care);
    if (Outcome* finished = std::get_if<Outcome>(&result)) {
      outcome = std::move(*finished);
      break;
    }
    const auto& [step, cause, detail] = std::get<Fault>(result);
    if (step && !step->config.empty()) {
      banned_[step->problem].push_back({step->name, step->config, cause, detail});
      unexplained.reset();
      if (banned_[step->problem].size() < kMostBans || step->problem != problem) continue;
      outcome = {.error = Error(ErrorKind::system,
                                fmt::format("{} candidates have ended their worker. Check the GPU and the compiler, or "
                                            "raise --timeout.",
                                            kMostBans))};
    } else if (task.care == Care::time_alone || (step && step->stage == Stage::set_up)) {
      outcome = {.error = Error(ErrorKind::system, fmt::format("no candidate is to blame, but its worker ended {}{}",
                                                               step ? "" : "with ", cause))};
      unexplained.reset();
    } else {
      task.care = step || task.care == Care::build_alone ? Care::time_alone : Care::build_alone;
      bool ahead_too = false;
      for (const auto& [number, open] : open_) {
        if (step || open.step.problem == problem) continue;
        suspects_.insert(open.step.problem);
        ahead_too = true;
      }
      if (!ahead_too) unexplained = {"a worker", "", cause + ", which did not happen again", detail};
    }
  }
  if (outcome->error && outcome->error->kind() == ErrorKind::system) worker_.reset();  // Its GPU may be unusable.
  end_turn();
  const std::vector<Failure> banned = std::move(banned_[problem]);
  banned_.erase(problem);
  outcome->failures.insert(outcome->failures.begin(), banned.begin(), banned.end());
  if (unexplained) outcome->failures.push_back(*unexplained);
  return std::move(*outcome);
}

}  // namespace kw::tune
