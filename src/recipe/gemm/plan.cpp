#include "recipe/gemm/plan.hpp"

#include "problem/gemm/packed_header.hpp"
#include "recipe/common/search.hpp"
#include "recipe/gemm/lane_loads.hpp"
#include "recipe/gemm/plan_builder.hpp"

namespace kw::recipe {

ir::Sizes sizes_for(const GemmProblem& problem, const Config& config, const Target& target) {
  ir::Sizes sizes = problem.sizes();
  if (problem.w.shuffle == Shuffle::packed) sizes[kPackedTag] = PackedHeader::of(problem, target.name).tag;
  return with_run_time_arguments(std::move(sizes), config, target);
}

Packing packing_of(const Target& target) { return target.can.buffer_loads ? Packing::bands : Packing::tiles; }

std::string objection_to_types(const GemmProblem& problem, const Target& target) {
  const auto lacks = [&](std::string_view way_out) {
    return fmt::format("{} has no kernels for {} activations with {} weights. {}", target.name,
                       problem.w.type == DataType::mxfp4 ? "f16" : "16-bit", name_of(problem.w.type), way_out);
  };
  if (problem.weight_only() && is_4_bit(problem.w.type)) {
    const bool rounds_mxfp4 = problem.w.type == DataType::mxfp4 && problem.rounds_weights();
    return rounds_mxfp4 && packing_of(target) == Packing::tiles ? lacks("Give a in bf16.") : "";
  }
  for (const DataType type : {problem.a.type, problem.w.type}) {
    if (std::string objection = target.objection_to(type); !objection.empty()) return objection;
  }
  return (problem.weight_only() || problem.quantised_from) && !target.can.tensor_copy ? lacks("Quantise A first.") : "";
}

Screening screen(const GemmProblem& problem, const Config& config, const Target& target,
                 const WorkspaceLimit& workspace) {
  if (std::string objection = objection_to_types(problem, target); !objection.empty())
    return {ir::Rejection{"target", 1, 0, std::move(objection)}};
  const GemmBackend& backend = backend_for(problem, target);
  if (auto objection = backend.objection(problem, config, target)) return {std::move(objection)};

  const GemmKernel& kernel = backend.kernel(config);
  const PlanBuilder builder(problem, config, target, kernel, dense_scheduler);
  ShapeRules rules;
  Config common = config;  // Without the keys that a family has only for some operations or weights.
  if (builder.task().arithmetic.skinny_has_bands()) common.group_m = Config().group_m;
  if (config.family == Family::specialised) common.stream_k = 0;
  if (config.family == Family::skinny && !config.on_wavefronts()) common.persistent = 0;
  if (has_loaders(config)) common.copy = Config().copy;
  if (const std::string_view key = foreign_key(common); !key.empty())
    rules.require(false, fmt::format("the {} has no use for {}. Leave it out.", kernel.name, key));
  rules.require(config.ahead == 0, "a GEMM has no use for ahead. Leave it out.");
  rules.require(!problem.batch_invariant || !config.uses_partials() || backend.sum_order != nullptr,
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
