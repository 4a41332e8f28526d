// Choosing among the configs that files pin for a problem.
#pragma once

#include "import/problem_list.hpp"
#include "runtime/selection.hpp"

namespace kw::cli {

class PinnedConfigs {
 public:
  /// The keys of `overrides`, a config's text, win over the files'.
  PinnedConfigs(const import::ListedProblem& listed, const runtime::Platform& platform, std::string_view overrides);

  /// The search's best for each config: the accepted ones by their estimates, and then the rejected.
  [[nodiscard]] std::vector<recipe::Candidate> candidates() const;

  /// As `runtime::select`, but a table's row counts only if it has the keys of one of the configs.
  [[nodiscard]] runtime::Selection select(const runtime::SelectionRequest& request) const;

 private:
  struct Entry {
    recipe::Pins pins;
    recipe::Candidate best;
  };

  [[nodiscard]] std::optional<runtime::Selection> from_tables(runtime::SelectionRequest request) const;

  const Problem& problem_;
  std::vector<Entry> entries_;
};

}  // namespace kw::cli
