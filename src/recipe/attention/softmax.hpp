// The online softmax: weights are taken relative to the highest score so far, and what has been summed shrinks when
// that rises.
#pragma once

#include "ir/builder.hpp"

namespace kw::recipe {

/// The highest score of a row that has seen nothing. It is finite, so that a hidden key's weight is 0 and not NaN.
constexpr float kNoScore = -3.40282347e38F;

/// e^(score - top), times 2^`lift`. The difference comes first, which keeps it exact for scores of any size.
ir::Value weight_of(ir::Value score, ir::Value top, float lift = 0);

/// What every weight is lifted by before it is rounded to `type`. Without that, f16 would lose the small ones.
constexpr float lift_for(DataType type) { return type == DataType::f16 ? 14 : 0; }

/// 1 / sum, or anything finite for a row that saw nothing. Any other row has a weight of at least 1.
ir::Value normaliser(ir::Value sum);

/// Minus infinity for a row that saw nothing.
ir::Value log_sum_exp(ir::Value top, ir::Value sum, float lift);

/// Combines the values of the lanes that share a row of scores: four neighbours, or on wavefronts every 16th.
ir::Value over_row(ir::Builder& b, ir::Value mine, ir::Value (*combine)(const ir::Operand&, const ir::Operand&));

/// Merges the results over several sets of keys, in order. Each is its highest score, its sum of weights, and then any
/// number of weighted sums; so is the result.
ir::Values blend(const std::vector<ir::Values>& parts);

}  // namespace kw::recipe
