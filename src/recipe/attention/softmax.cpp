#include "recipe/attention/softmax.hpp"

#include <cmath>
#include <numbers>

namespace kw::recipe {

using ir::Value;

Value weight_of(Value score, Value top, float lift) {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  return exp2(lift == 0 ? (score - top) * kLog2E : multiply_add(score - top, kLog2E, lift));
}

Value normaliser(Value sum) { return reciprocal(max(sum, 1.0F)); }

Value log_sum_exp(Value top, Value sum, float lift) {
  return multiply_add(log2(lift == 0 ? sum : sum * std::exp2(-lift)), std::numbers::ln2_v<float>, top);
}

}  // namespace kw::recipe
