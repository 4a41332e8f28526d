// What every command that takes problems has in common: reading them, going through them, and the exit status.
#pragma once

#include "cli/commands.hpp"
#include "import/inputs.hpp"
#include "runtime/selection.hpp"

namespace kw::cli {

/// One line on stderr.
void warn(std::string_view message);

/// Reads a table, and warns if its last line is torn.
std::shared_ptr<const runtime::Table> read_table(const std::string& path);

int exit_status_of(const Error& error);

class Job {
 public:
  /// Reads all the input, so that a mistake in it is reported before any work is done.
  explicit Job(const Options& options);

  [[nodiscard]] const runtime::Platform& platform() const { return platform_; }
  [[nodiscard]] const recipe::Pins& pins() const { return pins_; }
  [[nodiscard]] const std::vector<import::ListedProblem>& problems() const { return list_.problems; }
  [[nodiscard]] size_t refused() const { return list_.refusals.size(); }  // While they were read.
  [[nodiscard]] bool lone() const { return list_.problems.size() + list_.refusals.size() == 1; }

  /// A candidate for each config that files pin for the problem, best first. Empty if they pin none.
  [[nodiscard]] std::vector<recipe::Candidate> pinned(const Problem& problem) const;

  /// Those, or else what the search finds.
  [[nodiscard]] std::vector<recipe::Candidate> candidates(const Problem& problem) const;

  /// The kernel that a program would get for the problem, among the pinned ones if there are any.
  [[nodiscard]] runtime::Selection select(const Problem& problem, bool audited) const;

  /// Whether a choice can be audited here: there is a compiler, or the binaries are meant to be at hand.
  [[nodiscard]] bool audits() const;

  /// Runs `body` for each problem. Unless it is the only one, a problem's error is a warning and the rest go on.
  void for_each(const std::function<void(const import::ListedProblem&)>& body);

  /// What `for_each` does with an error.
  void note_error(const import::ListedProblem& listed, const Error& error);

  /// With --json the object, otherwise the text.
  void print(const JsonObject& object, std::string_view text) const;

  /// Text that --json leaves out.
  void say(std::string_view text) const;

  void note_failure() { status_ = kFailed; }
  [[nodiscard]] int status() const { return status_; }

 private:
  Job(const Options& options, const import::Inputs& inputs);

  const Options& options_;
  runtime::Platform platform_;
  recipe::Pins pins_;
  import::ProblemList list_;
  int status_ = kDone;
};

JsonObject json_of(const ir::Rejection& rejection);

/// Adds `name`, which is the solution's, `kernel_name` and `full_name`.
JsonObject& set_names(JsonObject& row, const Problem& problem, const recipe::Config& config);

/// Speed ratios, the peer's time over ours, summed up.
class Ratios {
 public:
  void add(const std::string& problem, double ratio);

  /// Empty if there are none.
  [[nodiscard]] std::string summary(const std::string& device) const;

 private:
  std::vector<std::pair<double, std::string>> ratios_;
};

}  // namespace kw::cli
