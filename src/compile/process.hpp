// Child processes, started without a shell, and a folder for their files.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace kw::compile {

/// A name with a slash stands for itself; any other is looked up in PATH. Nothing unless it can be executed.
std::optional<std::string> find_program(const std::string& name);

struct Finished {
  bool succeeded;
  std::string output;  // Both streams.
};

/// Waits for the program at the path `command[0]`. A system error if it does not start or a signal ends it.
Finished run_program(const std::vector<std::string>& command);

/// A private folder under TMPDIR that goes, with all in it, when this does.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] std::string file(const char* name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace kw::compile
