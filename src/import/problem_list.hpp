// Reading the problems that a user names: problem lines, files of them, and other tools' files.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "import/aiter_family.hpp"
#include "problem/problem.hpp"

namespace kw::import {

/// These concern CSV files. A problem line says all there is to say about itself.
struct ReadOptions {
  std::optional<AiterFamily> family;  // In place of the one that a file's name tells.
  bool fnuz = false;                  // The flavour that fp8 is read in, whichever a file names.
};

struct ListedProblem {
  Problem problem;
  std::string text;
  int64_t count = 0;
};

struct ProblemList {
  std::vector<ListedProblem> problems;  // Distinct, in order of first appearance.
  std::vector<std::string> refusals;    // Rows that make sense but have no kernels, each with its place and reason.
  std::vector<std::string> notices;

  /// Adds what `read` gives, or notes its refusal. Any other error is thrown on, with `place` in front.
  void add(const std::string& place, const std::function<Problem()>& read);

  /// The same for a line that stands for several problems.
  void add_all(const std::string& place, const std::function<std::vector<Problem>()>& read);

 private:
  std::map<std::string, size_t> positions_;
};

/// Each argument is a problem line or a file. A file's format is told by its content.
ProblemList read_problems(const std::vector<std::string>& arguments, const ReadOptions& options);

}  // namespace kw::import
