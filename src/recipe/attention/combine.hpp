// The second kernel of a split of the keys.
#pragma once

#include "recipe/attention/task.hpp"

namespace kw::recipe {

/// Combines the parts, in order, into O and the LSE.
ir::Launch combine_launch(const AttentionTask& task);

/// That launch takes so many parts at a time.
constexpr int kPartsTogether = 32;

/// Gives the bits that it would, in one lane, for no more parts than those. Each is as `blend` takes it.
ir::Values blend_in_its_order(ir::Builder& b, const std::vector<ir::Values>& parts);

}  // namespace kw::recipe
