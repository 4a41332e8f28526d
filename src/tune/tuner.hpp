// Finds the best configs for one problem: by racing them on a GPU, or without one by the cost model.
#pragma once

#include <map>

#include "runtime/selection.hpp"

namespace kw::tune {

struct TuneOptions {
  recipe::Pins pins;
  int top_k = 1;
  int candidates = 24;  // How many of the cost model's best are raced before the winners' neighbours are.
  std::vector<recipe::Candidate> only;  // If there are any, they stand in for the search, and have no neighbours.
};

struct Trial {
  recipe::Config config;
  double estimated_us;
  std::optional<double> us;  // Missing without a GPU.
};

struct Outcome {
  runtime::Table rows;  // Best first. Empty if nothing survived.
  std::optional<double> peer_us;
  std::vector<Trial> trials;              // Everything that passed its checks.
  std::map<std::string, int> rejections;  // Counted by code.
  std::vector<std::string> failures;      // Emulator findings, wrong results and compile errors: all of them bugs.
  std::optional<std::string> refusal;     // Why there are no rows, if every candidate was rejected.
};

/// Emulates and compiles what `tune` will first ask for. Threads may do this ahead while the GPU is busy.
void prepare_ahead(const Problem& problem, const runtime::Platform& platform, const TuneOptions& options);

Outcome tune(const Problem& problem, const runtime::Platform& platform, const TuneOptions& options);

}  // namespace kw::tune
