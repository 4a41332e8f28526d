// The kernels that an attention plan is made of.
#pragma once

#include "recipe/attention/task.hpp"
#include "recipe/common/shape_rules.hpp"

namespace kw::recipe {

void check_staged(const AttentionTask& task, ShapeRules& rules);

/// The kernel's declarations alone, which is enough for `check_limits`.
ir::Kernel declare_staged(const AttentionTask& task);
ir::Launch staged_launch(const AttentionTask& task);

/// Combines the parts of a split, in order, into O and the LSE.
ir::Launch combine_launch(const AttentionTask& task);

}  // namespace kw::recipe
