// Where each lane has addresses of its own, a kernel can take layouts that others need a copy of.
#pragma once

#include "recipe/gemm/arithmetic.hpp"

namespace kw::recipe {

/// Whether the kernel reads an input ("a" or "w") where it lies, even if `conversion_of` asks for a copy.
bool lanes_load_in_place(const GemmProblem& problem, const std::string& input, const Config& config);

/// Whether loader warps bring W to Hopper's skinny family, in place of the copy engine.
bool has_loaders(const Config& config);

/// The bytes that each of their loads takes. W's rows start on a multiple of it, and are one.
int loaded_piece_bytes(const GemmProblem& problem);

/// Whether every call takes an input through the workspace.
bool is_converted(const GemmProblem& problem, const std::string& input, const Config& config);

/// The same for W, if it has any elements.
bool copies_w(const GemmProblem& problem, const Config& config);

/// Whether pins shape the kernel, or say how it loads. A search then keeps the plans that copy W, which may be what is
/// meant.
bool pins_allow_a_copy(const Pins& pins);

/// Whether the staged family on wavefronts reads a W in place whose rows, as stored, end within 16 bytes.
bool has_ragged_w(const GemmProblem& problem, const Config& config);

/// Whether the skinny family on wavefronts has a *tail*: elements of K past the last whole 16 bytes of A.
bool has_tail(const GemmProblem& problem, const Config& config);

}  // namespace kw::recipe
