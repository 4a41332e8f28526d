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

Value over_row(ir::Builder& b, Value mine, Value (*combine)(const ir::Operand&, const ir::Operand&)) {
  const ir::Kernel& kernel = b.declared();
  const int end = kernel.wavefronts ? kernel.warp_size : 4;
  for (int mask = kernel.wavefronts ? 16 : 1; mask < end; mask *= 2) mine = combine(mine, b.exchange(mine, mask));
  return mine;
}

ir::Values blend(const std::vector<ir::Values>& parts) {
  ir::Values all = parts.front();
  for (size_t part = 1; part < parts.size(); ++part) all[0] = max(all[0], parts[part][0]);
  for (size_t part = 0; part < parts.size(); ++part) {
    const Value factor = weight_of(parts[part][0], all[0]);
    for (size_t i = 1; i < all.size(); ++i)
      all[i] = part == 0 ? all[i] * factor : multiply_add(parts[part][i], factor, all[i]);
  }
  return all;
}

}  // namespace kw::recipe
