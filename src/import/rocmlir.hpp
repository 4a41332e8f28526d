// rocMLIR's problem lines, with rocMLIR's meanings. docs/problems.md has the rules.
#pragma once

#include <set>

#include "import/problem_list.hpp"

namespace kw::import {

/// Whether it starts with a flag, and has one of those that rocMLIR's problems are made of.
bool is_rocmlir_line(std::string_view line);

/// Reads the lines of one file or argument, and gives each of its notices once.
class RocmlirReader {
 public:
  explicit RocmlirReader(ProblemList& list) : list_(list) {}

  /// Adds every problem that the line stands for, or one refusal.
  void read(const std::string& place, std::string_view line);

 private:
  void notice(const std::string& place, const std::string& message);

  ProblemList& list_;
  std::set<std::string> noticed_;
};

}  // namespace kw::import
