#include "problem/gemm/activation.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.hpp"

namespace kw {

std::span<const std::string_view> spellings(Activation /*tag*/) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"none", "relu", "gelu", "gelu_tanh", "silu", "relu2", "swiglu", "geglu", "geglu_tanh", "swiglu_oai"});
  return kNames;
}

double activate(Activation activation, double value) {
  switch (activation) {
    case Activation::none: return value;
    case Activation::relu: return value < 0 ? 0 : value;
    case Activation::gelu: return 0.5 * value * std::erfc(-value / std::numbers::sqrt2);
    case Activation::gelu_tanh:
      return 0.5 * value *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (value + 0.044715 * value * value * value)));
    case Activation::silu: return value / (1 + std::exp(-value));
    case Activation::relu2: return value < 0 ? 0 : value * value;
    case Activation::swiglu:
    case Activation::geglu:
    case Activation::geglu_tanh:
    case Activation::swiglu_oai: break;
  }
  internal_error("{} takes two inputs", name_of(activation));
}

double activate(Activation gated, double gate, double up) {
  if (gates_by_halves(gated)) return activate(gate_function(gated), gate) * up;
  gate = std::min<double>(gate, kOaiLimit);
  return gate / (1 + std::exp(-kOaiSlope * gate)) * (std::clamp<double>(up, -kOaiLimit, kOaiLimit) + 1);
}

double activation_error(Activation activation) {
  const bool exact =
      activation == Activation::none || activation == Activation::relu || activation == Activation::relu2;
  return exact ? 0 : 0x1p-20;
}

}  // namespace kw
