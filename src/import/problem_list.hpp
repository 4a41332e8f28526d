// Reading the problems that a user names: problem lines, files of them, and other tools' files.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "import/aiter_family.hpp"
#include "import/yaml.hpp"
#include "problem/problem.hpp"
#include "target/target.hpp"

namespace kw::import {

/// These concern CSV files. A problem line says all there is to say about itself.
struct ReadOptions {
  std::optional<AiterFamily> family;   // In place of the one that a file's name tells.
  bool fnuz = false;                   // The flavour that fp8 is read in, whichever a file names.
  std::optional<int> tensor_parallel;  // How many GPUs share a model.
};

/// The texts of configs, which many problems share.
using ConfigList = std::shared_ptr<const std::vector<std::string>>;

struct ListedProblem {
  Problem problem;
  std::string text;
  int64_t count = 0;
  std::vector<ConfigList> configs;  // If files pin any, the problem gets one of them.
};

struct ProblemList {
  std::vector<ListedProblem> problems;  // Distinct, in order of first appearance.
  std::vector<std::string> refusals;    // Rows that make sense but have no kernels, each with its place and reason.
  std::vector<std::string> notices;

  /// Adds what `read` gives, or notes its refusal. Any other error is thrown on, with `place` in front.
  void add(const std::string& place, const std::function<Problem()>& read);

  /// The same for a line that stands for several problems.
  void add_all(const std::string& place, const std::function<std::vector<Problem>()>& read);

  ListedProblem& insert(const Problem& problem, int64_t count = 1);

  /// The entry of a problem that is in the list.
  [[nodiscard]] const ListedProblem& at(const Problem& problem) const;

 private:
  std::map<std::string, size_t> positions_;
};

/// Validates, but only refuses: a row that is well formed and breaks a rule must not lose the others.
void require_valid(const GemmProblem& problem);

/// Each argument is a problem line or a file. A file's format is told by its content.
class Inputs {
 public:
  /// Reads each file once, since it may be a pipe.
  explicit Inputs(const std::vector<std::string>& arguments);

  /// The target that Tensile files name, if any does. An error if they differ.
  [[nodiscard]] std::optional<std::string> target() const;

  [[nodiscard]] ProblemList problems(const Target& target, std::optional<AiterFamily> family,
                                     std::optional<int> tensor_parallel) const;

 private:
  struct Input {
    std::string argument;
    std::optional<std::string> text;  // Of a file.
    std::optional<Yaml> benchmark;
  };

  std::vector<Input> inputs_;
};

}  // namespace kw::import
