// The problems that a user's files and lines come to, with all that could not be taken as it was written.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "import/aiter_family.hpp"
#include "problem/problem.hpp"

namespace kw::import {

/// These concern other tools' files. A problem line says all there is to say about itself.
struct ReadOptions {
  std::optional<AiterFamily> family;  // In place of the one that a CSV's name tells.
  bool fnuz = false;                  // The flavour that fp8 is read in, whichever a file names.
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

  // Each is an input error once the list is full.
  ListedProblem& insert(const Problem& problem, int64_t count = 1);
  void refuse(std::string place_and_reason);

  /// The entry of a problem that is in the list.
  [[nodiscard]] const ListedProblem& at(const Problem& problem) const;

 private:
  void require_room() const;

  std::unordered_map<std::string, size_t> positions_;
};

/// Validates, but only refuses: a row that is well formed and breaks a rule must not lose the others.
void require_valid(const Problem& problem);

}  // namespace kw::import
