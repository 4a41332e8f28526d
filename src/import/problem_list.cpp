#include "import/problem_list.hpp"

namespace kw::import {

ListedProblem& ProblemList::insert(const Problem& problem, int64_t count) {
  std::string text = to_text(problem);
  auto entry = positions_.find(text);
  if (entry == positions_.end()) {
    require_room();
    entry = positions_.emplace(text, problems.size()).first;
    problems.push_back({problem, std::move(text)});
  }
  ListedProblem& listed = problems[entry->second];
  listed.count = checked_add(listed.count, count);
  return listed;
}

void ProblemList::refuse(std::string place_and_reason) {
  require_room();
  refusals.push_back(std::move(place_and_reason));
}

void ProblemList::require_room() const {
  constexpr size_t kMostEntries = 1 << 18;
  if (problems.size() + refusals.size() < kMostEntries) return;
  bad_input("there are more distinct problems and refused rows than the limit, {}. Give the input in parts.",
            kMostEntries);
}

const ListedProblem& ProblemList::at(const Problem& problem) const { return problems[positions_.at(to_text(problem))]; }

void require_valid(const Problem& problem) try {
  problem.visit([](const auto& operation) { validate(operation); });
} catch (const Error& error) {
  throw Error(error.kind() == ErrorKind::input ? ErrorKind::unsupported : error.kind(), error.what());
}

}  // namespace kw::import
