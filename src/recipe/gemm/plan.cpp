#include "recipe/gemm/plan.hpp"

#include "problem/gemm/packed_header.hpp"
#include "recipe/common/search.hpp"
#include "recipe/gemm/plan_builder.hpp"

namespace kw::recipe {

ir::Sizes sizes_for(const GemmProblem& problem, const Config& config, const Target& target) {
  ir::Sizes sizes = problem.sizes();
  if (problem.w.shuffle == Shuffle::packed) sizes[kPackedTag] = PackedHeader::of(problem, target.name).tag;
  return with_run_time_arguments(std::move(sizes), config, target);
}

Screening screen(const GemmProblem& problem, const Config& config, const Target& target,
                 const WorkspaceLimit& workspace) {
  for (const DataType type : {problem.a.type, problem.w.type}) {
    if (std::string objection = target.objection_to(type); !objection.empty())
      return {ir::Rejection{"target", 1, 0, std::move(objection)}};
  }
  if (((problem.weight_only() && !is_mx(problem.w.type)) || problem.quantised_from) && !target.can.tensor_copy) {
    return {ir::Rejection{"target", 1, 0,
                          fmt::format("{} has no kernels for 16-bit activations with {} weights. Quantise A first.",
                                      target.name, name_of(problem.w.type))}};
  }
  const GemmBackend& backend = backend_for(problem, target);
  if (auto objection = backend.objection(problem, config, target)) return {std::move(objection)};

  const GemmKernel& kernel = backend.kernel(config);
  const PlanBuilder builder(problem, config, target, kernel, dense_scheduler);
  ShapeRules rules;
  Config without_bands = config;  // The skinny family has them for some weights.
  if (builder.task().arithmetic.skinny_has_bands()) without_bands.group_m = Config().group_m;
  if (const std::string_view key = foreign_key(without_bands); !key.empty())
    rules.require(false, fmt::format("the {} has no use for {}. Leave it out.", kernel.name, key));
  rules.require(config.ahead == 0, "a GEMM has no use for ahead. Leave it out.");
  rules.require(!problem.batch_invariant || !config.uses_partials(),
                "batch_invariant needs a config that serves every M, and a split through the workspace does not. "
                "Leave split_k out.");
  kernel.recipe.check(builder.task(), rules);
  if (rules.first_broken()) return {rules.first_broken()};
  return screen_outline(builder.outline(), sizes_for(problem, config, target), target, workspace);
}

ir::Plan make_plan(const GemmProblem& problem, const Config& config, const Target& target,
                   const TileSchedulerMaker& make_scheduler) {
  return PlanBuilder(problem, config, target, backend_for(problem, target).kernel(config), make_scheduler).build();
}

}  // namespace kw::recipe
