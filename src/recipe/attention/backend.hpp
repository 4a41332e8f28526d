// An attention backend is one record, which holds all that plans, searches and sweeps need to know of it. The code in
// this folder walks the list in backend.cpp, and each family has a folder of its own. Unlike a GEMM's, several backends
// may serve one problem: their configs then compete in one search.
#pragma once

#include <array>
#include <span>

#include "recipe/attention/sample.hpp"
#include "recipe/attention/task.hpp"
#include "recipe/common/candidate.hpp"
#include "recipe/common/kernel_recipe.hpp"

namespace kw::recipe {

/// Whether its sequences have one number of queries, its cache the type of Q, and its heads no latent part.
inline bool is_plain(const AttentionProblem& problem) {
  return !problem.ragged && !problem.quantised() && problem.head_dim <= kMaxHeadDim;
}

struct AttentionBackend {
  // ---- What it serves. A general one takes every plain problem. Unless its family is pinned, a backend takes part
  // only in the searches that it suits.
  Family family;
  bool (*runs_on)(const Target&);
  bool general = false;
  bool (*takes)(const AttentionProblem&) = is_plain;  // Its family's other backends, if any, take the rest.
  bool (*suits)(const AttentionProblem&, const SearchSpace&) = [](const AttentionProblem& /*problem*/,
                                                                  const SearchSpace& /*space*/) { return true; };

  // ---- Its configs and its kernel.
  std::array<std::string_view, 2> keys{};  // Of those that only some backends have a use for.
  bool has_serial_parts = false;           // It takes reduce=block.
  bool splits_keys = true;
  bool uses_windows = false;  // Where it can, it addresses tiles of K and V with 32-bit offsets.
  void (*check_copy)(const AttentionTask&, ShapeRules&);
  const KernelRecipe<AttentionTask>* recipe;

  // One that deals out its work on the device has workspace of its own, and launches around that kernel. Any other gets
  // the tiles of a ragged problem from a list.
  void (*allocate)(AttentionTask&, ir::Plan&) = nullptr;
  std::vector<ir::Launch> (*surround)(const AttentionTask&, ir::Launch product) = nullptr;

  // ---- Its search. The search applies the pins and splits the keys. Then `refine` may choose an accepted config's
  // run-time arguments. `neighbours` gives only those that differ in the backend's own keys.
  std::vector<Config> (*search_space)(const AttentionProblem&, const SearchSpace&);
  void (*refine)(const AttentionProblem&, const SearchSpace&, Candidate&) = nullptr;
  std::vector<Config> (*neighbours)(const Config&) = nullptr;
  double (*microseconds)(const AttentionProblem&, const Config&, int64_t shared_bytes, const Target&);

  // ---- Its part in sweeps, beside the weights of the others that run on the target. The keys are split afterwards.
  int sample_weight = 1;
  AttentionSample (*sample)(Rng&, const Target&);
};

std::span<const AttentionBackend* const> attention_backends();

/// The family's backend for the problem and the target. If it has none, another, whose configs `screen` rejects.
const AttentionBackend& attention_backend(const AttentionProblem& problem, Family family, const Target& target);

/// The `check_copy` of backends that do not run on wavefronts.
void check_copy_of_warps(const AttentionTask& task, ShapeRules& rules);

}  // namespace kw::recipe
