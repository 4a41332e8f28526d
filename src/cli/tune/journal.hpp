// What `tune` keeps about candidates besides the winners: the profile, and the log of failures.
#pragma once

#include "import/problem_list.hpp"
#include "runtime/platform.hpp"
#include "tune/messages.hpp"

namespace kw::cli {

class Journal {
 public:
  /// An input error if the profile's file holds anything else.
  Journal(std::optional<std::string> profile, const std::string& table);

  /// Also gives each failure one line on stderr.
  void add(const import::ListedProblem& listed, const tune::Outcome& outcome, const runtime::Platform& platform);

  /// If anything has been written there.
  [[nodiscard]] std::optional<std::string> log() const { return logged_ ? std::optional(log_) : std::nullopt; }

 private:
  static void add_to_profile(const std::string& path, const import::ListedProblem& listed, const tune::Outcome& outcome,
                             const runtime::Platform& platform);

  std::optional<std::string> profile_;
  std::string log_;
  bool logged_ = false;
};

}  // namespace kw::cli
