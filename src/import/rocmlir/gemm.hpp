// rocMLIR's GEMM lines.
#pragma once

#include "import/flag_line.hpp"
#include "import/tally.hpp"

namespace kw::import::rocmlir {

/// Those that `read_gemm` knows.
std::span<const std::string_view> gemm_flags();

Reading read_gemm(const FlagLine& flags);

}  // namespace kw::import::rocmlir
