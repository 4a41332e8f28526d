// The activations, in double precision.
#pragma once

#include <cstdint>

#include "base/names.hpp"

namespace kw {

enum class Activation : uint8_t {
  none,
  relu,
  gelu,
  gelu_tanh,
  silu,
  relu2,

  // These are gated: two rows of W give one column of D. The gates are the first half of the rows.
  swiglu,
  geglu,
  geglu_tanh,
  swiglu_oai,  // gpt-oss's. Its gates are the even rows.
};
std::span<const std::string_view> spellings(Activation tag);

constexpr float kOaiLimit = 7;
constexpr float kOaiSlope = 1.702F;

/// What the gate goes through, if it is the first half. Otherwise `none`.
constexpr Activation gate_function(Activation activation) {
  if (activation == Activation::swiglu) return Activation::silu;
  if (activation == Activation::geglu) return Activation::gelu;
  return activation == Activation::geglu_tanh ? Activation::gelu_tanh : Activation::none;
}

constexpr bool gates_by_halves(Activation activation) { return gate_function(activation) != Activation::none; }
constexpr bool is_gated(Activation activation) {
  return gates_by_halves(activation) || activation == Activation::swiglu_oai;
}

double activate(Activation activation, double value);
double activate(Activation gated, double gate, double up);

/// How far a kernel's activation, which uses approximate instructions, may be from `activate`, over |input|. For a
/// gated one that is over |gate| (|up| + 1).
double activation_error(Activation activation);

}  // namespace kw
