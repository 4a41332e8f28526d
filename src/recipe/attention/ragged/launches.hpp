// The three launches of ragged attention. schedule.hpp says how they fit together.
#pragma once

#include "recipe/attention/task.hpp"
#include "recipe/common/kernel_recipe.hpp"

namespace kw::recipe {

ir::Launch schedule_launch(const AttentionTask& task);

extern const KernelRecipe<AttentionTask> kRaggedAttentionRecipe;

/// Combines the pieces of the tiles that were cut, and fills the rows that no sequence has.
ir::Launch finishing_launch(const AttentionTask& task);

/// Of V. Two warpgroups that share them take whole panels each.
int columns_of_a_tile(const AttentionProblem& problem);

/// Of a step, in a batch-invariant ragged layer. Nothing else in a config changes a row's bits.
int invariant_keys(const AttentionProblem& problem);

/// So many `blocks`, but none if the output is empty.
ir::Launch ragged_launch(ir::Builder& b, const char* role, const ir::Expr& blocks);

}  // namespace kw::recipe
