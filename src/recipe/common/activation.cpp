#include "recipe/common/activation.hpp"

#include <numbers>

namespace kw::recipe {
namespace {

using ir::Value;

constexpr float kLog2E = std::numbers::log2e_v<float>;

Value sigmoid(Value x) { return reciprocal(exp2(x * -kLog2E) + 1.0F); }

// The normal distribution function, from formula 7.1.26 of Abramowitz and Stegun: within 1e-7 everywhere.
Value normal_below(Value x) {
  const Value t = reciprocal(multiply_add(max(x, x * -1.0F), 0.3275911F / std::numbers::sqrt2_v<float>, 1.0F));
  Value series = multiply_add(t, 1.061405429F / 2, -1.453152027F / 2);
  for (const float coefficient : {1.421413741F, -0.284496736F, 0.254829592F}) {
    series = multiply_add(series, t, coefficient / 2);
  }
  const Value tail = series * t * exp2(x * x * (-kLog2E / 2));
  return select(x < 0.0F, tail, 1.0F - tail);
}

}  // namespace

Value apply_activation(Activation activation, Value x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), and this is 2 * sqrt(2 / pi).
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  switch (activation) {
    case Activation::none: return x;
    case Activation::relu: return max(x, 0.0F);
    case Activation::gelu: return x * normal_below(x);
    case Activation::gelu_tanh: return x * sigmoid(x * multiply_add(x * x, 0.044715F * kSlope, kSlope));
    case Activation::silu: return x * sigmoid(x);
    case Activation::relu2: return max(x, 0.0F) * max(x, 0.0F);
    case Activation::swiglu:
    case Activation::geglu:
    case Activation::geglu_tanh:
    case Activation::swiglu_oai: break;
  }
  internal_error("{} takes two inputs", name_of(activation));
}

Value apply_gate(Activation activation, Value gate, Value up) {
  if (gates_by_halves(activation)) return apply_activation(gate_function(activation), gate) * up;
  const auto at_most_limit = [](Value x) { return select(x > kOaiLimit, kOaiLimit, x); };
  const Value clamped = at_most_limit(gate);
  return clamped * sigmoid(clamped * kOaiSlope) * (max(at_most_limit(up), -kOaiLimit) + 1.0F);
}

}  // namespace kw::recipe
