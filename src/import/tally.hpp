// Accounts for the rows of one file: each becomes problems or a refusal, and whatever is changed gets a notice.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "import/problem_list.hpp"

namespace kw::import {

/// What a reader makes of one row.
struct Reading {
  std::vector<Problem> problems;
  int64_t count = 1;
  std::vector<std::string> notices;  // A file gives each of them once.
};

/// Whose row it is.
enum class Source : uint8_t {
  ours,  // A problem line, whose fp8 stays as it is written.
  list,  // Its fp8 is read in the target's flavour.
  log,   // The same, and the repeats of a refused call share one message.
};

class Tally {
 public:
  Tally(std::string name, bool fnuz, ProblemList& list) : name_(std::move(name)), fnuz_(fnuz), list_(list) {}

  /// Counts the row on `line`, which is 0 where there are no lines. Rows of one `text` must read the same, so that
  /// `read` need not run for a repeat. If it throws `unsupported` the row is refused; other errors go on with the
  /// place.
  void add(int64_t line, Source source, std::string_view text, const std::function<Reading()>& read);

  /// Adds what can only be said when all rows are in.
  void finish();

  [[nodiscard]] std::string place(int64_t line) const;

 private:
  struct Outcome {
    std::vector<size_t> positions;  // In the list.
    int64_t count = 0;
    std::set<DataType> retargeted;
    std::string reason;  // If it is refused.
    size_t refusal = 0;
  };

  struct TextHash {
    using is_transparent = void;
    size_t operator()(std::string_view text) const { return std::hash<std::string_view>{}(text); }
  };

  Outcome first_time(int64_t line, Source source, const std::function<Reading()>& read);
  void again(int64_t line, Source source, const Outcome& outcome);
  void notice(int64_t line, const std::string& message);

  std::string name_;
  bool fnuz_;
  ProblemList& list_;
  std::unordered_map<std::string, Outcome, TextHash, std::equal_to<>> seen_;
  size_t seen_bytes_ = 0;
  std::set<std::string> noticed_;
  std::map<DataType, int64_t> retargeted_rows_;
  std::map<size_t, int64_t> repeats_of_refusal_;
};

}  // namespace kw::import
