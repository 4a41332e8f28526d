#include "tune/channel.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "base/error.hpp"

namespace kw::tune {
namespace {

using std::chrono::milliseconds;

// A process that is stuck in a GPU's driver may never end, so this gives up.
std::optional<int> reap(pid_t process, milliseconds patience) {
  for (const auto end = Clock::now() + patience; Clock::now() < end; std::this_thread::sleep_for(milliseconds(2))) {
    int status = 0;
    const pid_t ended = waitpid(process, &status, WNOHANG);
    if (ended != 0) return ended > 0 ? std::optional(status) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

Channel::~Channel() { close(socket_); }

void Channel::send(const JsonObject& message) {
  const std::string line = message.text() + "\n";
  const std::scoped_lock lock(sending_);
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::optional<JsonObject> Channel::receive(Clock::time_point deadline) {
  size_t end = unread_.find('\n');
  while (end == std::string::npos) {
    const int64_t left = std::chrono::ceil<milliseconds>(deadline - Clock::now()).count();
    pollfd wanted{.fd = socket_, .events = POLLIN, .revents = 0};
    if (poll(&wanted, 1, static_cast<int>(std::clamp<int64_t>(left, 0, 60000))) <= 0) {
      if (left <= 0) return std::nullopt;
      continue;
    }
    std::array<char, 1 << 14> chunk{};
    const ssize_t count = read(socket_, chunk.data(), chunk.size());
    closed_ = count == 0 || (count < 0 && errno != EINTR);
    if (closed_) return std::nullopt;
    const size_t searched = unread_.size();
    unread_.append(chunk.data(), std::max<ssize_t>(count, 0));
    end = unread_.find('\n', searched);
  }
  JsonObject message = JsonObject::parse(std::string_view(unread_).substr(0, end));
  unread_.erase(0, end + 1);
  return message;
}

Child::Child(const char* argument) {
  const auto refuse = [](int code) {
    fail(ErrorKind::system, "cannot start a worker process: {}.", std::generic_category().message(code));
  };
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) refuse(errno);
  channel_ = std::make_unique<Channel>(ends[0]);
  const Channel far_end(ends[1]);
  output_ = memfd_create("kernwright", MFD_CLOEXEC);
  if (output_ < 0) refuse(errno);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, output_, stream);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::array<std::string, 2> words = {"kernwright", argument};
  const std::array<char*, 3> arguments = {words[0].data(), words[1].data(), nullptr};
  // This path still gives the running version when the program has since been rebuilt.
  const int failure = posix_spawn(&process_, "/proc/self/exe", &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure == 0) return;
  close(output_);
  refuse(failure);
}

Child::~Child() {
  if (process_ != 0) {
    kill(-process_, SIGKILL);
    reap(process_, milliseconds(10000));
  }
  close(output_);
}

std::string Child::stop() {
  kill(-process_, SIGKILL);  // One that is already on its way out keeps its own status.
  const std::optional<int> status = reap(std::exchange(process_, 0), milliseconds(10000));
  if (!status) return "an unknown cause";
  if (!WIFSIGNALED(*status)) return fmt::format("exit status {}", WEXITSTATUS(*status));
  return fmt::format("signal {}, {}", WTERMSIG(*status), strsignal(WTERMSIG(*status)));
}

std::string Child::output() const {
  constexpr off_t kMost = 1 << 14;
  const off_t size = std::max<off_t>(lseek(output_, 0, SEEK_END), 0);
  std::string text(std::min(size, kMost), '\0');
  text.resize(std::max<ssize_t>(pread(output_, text.data(), text.size(), size - std::ssize(text)), 0));
  return text;
}

}  // namespace kw::tune
