// The trace that cuBLASLt writes with CUBLASLT_LOG_LEVEL=2 or more: one line for each product.
#pragma once

#include "import/tally.hpp"

namespace kw::import {

/// What a trace line says of its product, in `scratch`. Each pointer is cut down to its alignment and the algorithm
/// is left out, so that repeats of a call are the same text.
std::optional<std::string_view> find_cublaslt_call(std::string_view line, std::string& scratch);

Reading read_cublaslt_call(std::string_view call);

/// Whether cuBLASLt wrote the line, at any level. Only its trace lines are products.
bool is_cublaslt_line(std::string_view line);

}  // namespace kw::import
