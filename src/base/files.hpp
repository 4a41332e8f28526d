// Whole-file reading and writing, and the environment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kw {

constexpr int64_t kMostFileBytes = int64_t{256} << 20;

/// An input error, with the system's reason, if the file cannot be read or is over that limit.
std::string read_file(const std::string& path);

/// Up to `most` bytes. Empty if it is no regular file, or cannot be read.
std::string start_of_file(const std::string& path, size_t most);

/// Writes a temporary file beside `path` and renames it, so that readers see the old content or the new, whole.
/// An existing file keeps its permissions, and a symbolic link is followed.
void replace_file(const std::string& path, std::string_view content);

/// Adds to the end, creating the file if need be, and waits for the disk. If that fails, the file is as it was.
void append_to_file(const std::string& path, std::string_view content);

/// An input error unless `replace_file(path)` can be expected to work.
void require_writable(const std::string& path);

bool file_exists(const std::string& path);
bool same_file(const std::string& first, const std::string& second);
void make_folders(const std::string& path);

/// Keeps other processes that lock the folder of `path` waiting while it lives. It leaves no file behind.
class FolderLock {
 public:
  explicit FolderLock(const std::string& path);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  /// Waits until the folder's list of files, and so any rename in it, is on the disk.
  void flush() const;

 private:
  int descriptor_;
};

/// Nothing if the variable is unset or empty.
std::optional<std::string> environment(const char* name);

}  // namespace kw
