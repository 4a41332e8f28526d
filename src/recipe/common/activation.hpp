#pragma once

#include "ir/value.hpp"
#include "problem/gemm/problem.hpp"

namespace kw::recipe {

/// Branch-free, and within `activation_error` of the exact function. A NaN stays a NaN.
ir::Value apply_activation(Activation activation, ir::Value x);

/// The same for a gated activation.
ir::Value apply_gate(Activation activation, ir::Value gate, ir::Value up);

}  // namespace kw::recipe
