// One config built for one problem: its plan, its printed sources and their binaries.
#pragma once

#include "compile/audit.hpp"
#include "compile/cache.hpp"
#include "runtime/platform.hpp"

namespace kw::runtime {

struct CompiledKernel {
  const std::string* binary;  // Lives as long as the process.
  compile::Audit audit;
};

class Solution {
 public:
  /// The config must have been accepted by the search or by `assess`.
  Solution(const Problem& problem, const recipe::Config& config, const Target& target);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const recipe::Config& config() const { return config_; }
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const ir::Plan& plan() const { return plan_; }
  [[nodiscard]] std::string name() const { return recipe::readable_name(problem_, config_); }
  [[nodiscard]] ir::Sizes sizes() const { return recipe::sizes_for(problem_, config_, target_); }

  /// It points into this object's plan.
  [[nodiscard]] ir::BoundPlan bind() const;

  /// One for each launch of the plan.
  [[nodiscard]] const std::vector<compile::Source>& sources() const { return sources_; }

  /// The position in those of one of the plan's kernels.
  [[nodiscard]] size_t index_of(const ir::Kernel& kernel) const;

  /// The kernel's key, or a hash of the keys if the plan has several kernels.
  [[nodiscard]] std::string key() const;

  /// Whether all its binaries can be had without the compiler.
  [[nodiscard]] bool is_at_hand() const;

  [[nodiscard]] std::vector<CompiledKernel> compile() const;

  /// Compiles, and gives the audit's first objection.
  [[nodiscard]] std::optional<ir::Rejection> audit() const;

 private:
  Problem problem_;
  recipe::Config config_;
  Target target_;
  ir::Plan plan_;
  std::vector<compile::Source> sources_;
};

using SolutionPointer = std::shared_ptr<const Solution>;

}  // namespace kw::runtime
