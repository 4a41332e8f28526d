#include "compile/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

namespace kw::compile {
namespace {

std::string reason(int code) { return std::generic_category().message(code); }

bool executable(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

// Gives 0, or the number of the error.
int start(pid_t& child, std::vector<std::string> command, int output) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  const int failure = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

std::string read_to_end(int descriptor) {
  std::string text;
  std::array<char, 1 << 14> chunk{};
  while (true) {
    const ssize_t count = read(descriptor, chunk.data(), chunk.size());
    if (count > 0) {
      text.append(chunk.data(), count);
    } else if (count == 0 || errno != EINTR) {
      return text;
    }
  }
}

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return executable(name) ? std::optional(name) : std::nullopt;
  const std::string folders = environment("PATH").value_or("/usr/bin");
  for (const std::string_view folder : split(folders, ':')) {
    if (std::string path = fmt::format("{}/{}", folder, name); !folder.empty() && executable(path)) return path;
  }
  return std::nullopt;
}

Finished run_program(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail(ErrorKind::system, "cannot start {}: {}.", command[0], reason(errno));
  pid_t child = 0;
  const int failure = start(child, command, ends[1]);
  close(ends[1]);
  std::string output = read_to_end(ends[0]);
  close(ends[0]);
  if (failure != 0) fail(ErrorKind::system, "cannot start {}: {}.", command[0], reason(failure));

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR)
      fail(ErrorKind::system, "cannot wait for {}: {}. Do not ignore SIGCHLD.", command[0], reason(errno));
  }
  if (WIFSIGNALED(status)) fail(ErrorKind::system, "signal {} ended {}.", WTERMSIG(status), command[0]);
  return {WEXITSTATUS(status) == 0, std::move(output)};
}

TemporaryFolder::TemporaryFolder() {
  const std::string parent = environment("TMPDIR").value_or("/tmp");
  path_ = parent + "/kernwright-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr)
    fail(ErrorKind::system, "cannot make a folder in {}: {}. Set TMPDIR to a writable one.", parent, reason(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace kw::compile
