#include "base/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <random>

#include "base/error.hpp"
#include "base/text.hpp"

namespace kw {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

std::string system_reason() { return std::generic_category().message(errno); }

fs::path resolved(const std::string& path) {
  std::error_code failure;
  const fs::path real = fs::weakly_canonical(fs::absolute(path, failure), failure);
  return failure ? fs::path(path) : real;
}

}  // namespace

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) bad_input("cannot read {}: {}.", path, system_reason());
  std::string content;
  std::array<char, 1 << 16> chunk{};
  while (std::feof(file.get()) == 0) {
    content.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
    if (std::ferror(file.get()) != 0) bad_input("cannot read {}: {}.", path, system_reason());
    if (std::ssize(content) > kMostFileBytes)
      bad_input("{} is over the limit of {}. Split it.", path, describe_bytes(kMostFileBytes));
  }
  return content;
}

std::string start_of_file(const std::string& path, size_t most) {
  std::error_code ignored;
  const File file(fs::is_regular_file(path, ignored) ? std::fopen(path.c_str(), "rbe") : nullptr);
  std::string start(most, '\0');
  start.resize(file ? std::fread(start.data(), 1, most, file.get()) : 0);
  return start;
}

void replace_file(const std::string& path, std::string_view content) {
  const fs::path destination = resolved(path);
  const std::string temporary =
      destination.parent_path() / fmt::format(".kernwright-{}-{:08x}", getpid(), std::random_device{}());
  const File file(std::fopen(temporary.c_str(), "wbxe"));
  if (!file) fail(ErrorKind::system, "cannot write {}: {}.", path, system_reason());
  struct stat old{};
  if (stat(destination.c_str(), &old) == 0) fchmod(fileno(file.get()), old.st_mode);
  if (std::fwrite(content.data(), 1, content.size(), file.get()) != content.size() || std::fflush(file.get()) != 0 ||
      fsync(fileno(file.get())) != 0 || std::rename(temporary.c_str(), destination.c_str()) != 0) {
    const std::string reason = system_reason();
    unlink(temporary.c_str());
    fail(ErrorKind::system, "cannot write {}: {}. What it held before is unchanged.", path, reason);
  }
}

void append_to_file(const std::string& path, std::string_view content) {
  const File file(std::fopen(path.c_str(), "abe"));
  if (!file) fail(ErrorKind::system, "cannot write {}: {}.", path, system_reason());
  const int descriptor = fileno(file.get());
  const off_t before = lseek(descriptor, 0, SEEK_END);
  ssize_t written = 0;
  while (!content.empty() && (written = write(descriptor, content.data(), content.size())) >= 0)
    content.remove_prefix(written);
  if (content.empty() && (fsync(descriptor) == 0 || errno == EINVAL)) return;  // A pipe has no disk to wait for.
  const std::string reason = system_reason();
  const bool undone = ftruncate(descriptor, before) == 0;
  fail(ErrorKind::system, "cannot write {}: {}.{}", path, reason, undone ? " What it held before is unchanged." : "");
}

void require_writable(const std::string& path) {
  const fs::path destination = resolved(path);
  std::error_code ignored;
  const bool exists = fs::exists(destination, ignored);
  if (path.empty() || (exists && !fs::is_regular_file(destination, ignored))) {
    bad_input("cannot write {}: it is not a regular file. Give the name of a file.", quote(path));
  }
  if (access(destination.parent_path().c_str(), W_OK | X_OK) != 0 ||
      (exists && access(destination.c_str(), W_OK) != 0)) {
    bad_input("cannot write {}: {}. Choose a folder that exists and is writable.", path, system_reason());
  }
}

bool file_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool same_file(const std::string& first, const std::string& second) { return resolved(first) == resolved(second); }

void make_folders(const std::string& path) {
  std::error_code failure;
  fs::create_directories(path, failure);
  if (failure) bad_input("cannot create the folder {}: {}.", path, failure.message());
}

FolderLock::FolderLock(const std::string& path)
    : descriptor_(open(resolved(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  // Some network file systems have no locks. The rename is still atomic there, so carry on.
  if (descriptor_ >= 0) flock(descriptor_, LOCK_EX);
}

FolderLock::~FolderLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

void FolderLock::flush() const {
  if (descriptor_ >= 0) fsync(descriptor_);
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace kw
