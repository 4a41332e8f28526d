// Which problems a run of `tune` takes, and in what order.
#pragma once

#include "cli/job.hpp"
#include "cli/tune/settings.hpp"

namespace kw::cli {

/// What a row must have been tuned with, to stand for this run's result: "top_k=1 candidates=24", and any pins.
std::string search_of(const Options& options, const import::ListedProblem& listed);

struct Agenda {
  /// `tuned` is what the tables hold already.
  Agenda(const Options& options, const TuneSettings& settings, const Job& job,
         std::span<const runtime::Platform> platforms, const runtime::Table& tuned);

  std::vector<const import::ListedProblem*> waiting;
  double effort = 1;    // For the problems that reach the power limit.
  size_t resumed = 0;   // Problems that need no tuning,
  runtime::Table kept;  // and their rows.
  std::vector<std::string> notices;
};

}  // namespace kw::cli
