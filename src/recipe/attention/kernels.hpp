// The kernels that an attention plan is made of.
#pragma once

#include "recipe/attention/task.hpp"
#include "recipe/common/shape_rules.hpp"

namespace kw::recipe {

struct AttentionRecipe {
  void (*check)(const AttentionTask&, ShapeRules&);
  ir::Kernel (*declare)(const AttentionTask&);  // The declarations alone, which is enough for `check_limits`.
  ir::Launch (*launch)(const AttentionTask&);
};

extern const AttentionRecipe kSpecialisedAttention;
extern const AttentionRecipe kSkinnyAttention;
extern const AttentionRecipe kStagedAttention;

/// Why the family cannot serve the problem with any config. Empty if it can.
std::string_view objection_of_specialised(const AttentionProblem& problem, const Target& target);
std::string_view objection_of_skinny(const AttentionProblem& problem, const Target& target);

/// Combines the parts of a split, in order, into O and the LSE.
ir::Launch combine_launch(const AttentionTask& task);

}  // namespace kw::recipe
