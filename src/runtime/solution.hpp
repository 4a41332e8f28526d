// One config built for one problem: its plan and printed sources, and the checks that it has to pass.
#pragma once

#include "compile/audit.hpp"
#include "runtime/platform.hpp"
#include "verify/verify.hpp"

namespace kw::runtime {

struct CompiledKernel {
  const std::string* binary;  // Lives as long as the process.
  compile::Audit audit;
};

class Solution {
 public:
  /// The config must have been accepted by the search or by `assess`.
  Solution(const GemmProblem& problem, const recipe::GemmConfig& config, const Target& target);

  [[nodiscard]] const GemmProblem& problem() const { return problem_; }
  [[nodiscard]] const recipe::GemmConfig& config() const { return config_; }
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const ir::Plan& plan() const { return plan_; }
  [[nodiscard]] std::string name() const { return short_name(config_); }

  /// It points into this object's plan.
  [[nodiscard]] ir::BoundPlan bind() const;

  // One for each launch of the plan.
  [[nodiscard]] const std::vector<std::string>& sources() const { return sources_; }
  [[nodiscard]] const std::vector<std::string>& kernel_keys() const { return keys_; }

  /// The position in those of one of the plan's kernels.
  [[nodiscard]] size_t index_of(const ir::Kernel& kernel) const;

  /// The kernel's key, or a hash of the keys if the plan has several kernels.
  [[nodiscard]] std::string key() const;

  /// Emulates the witness shapes, once in a process for each plan, and the corners of the real shape.
  [[nodiscard]] std::optional<verify::Finding> verify() const;

  /// The same, but a finding is an internal error.
  void require_verified() const;

  [[nodiscard]] std::vector<CompiledKernel> compile() const;

  /// Compiles, and gives the audit's first objection.
  [[nodiscard]] std::optional<ir::Rejection> audit() const;

 private:
  GemmProblem problem_;
  recipe::GemmConfig config_;
  Target target_;
  ir::Plan plan_;
  std::vector<std::string> sources_;
  std::vector<std::string> keys_;
};

using SolutionPointer = std::shared_ptr<const Solution>;

}  // namespace kw::runtime
