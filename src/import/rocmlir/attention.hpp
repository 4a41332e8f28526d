// rocMLIR's attention lines.
#pragma once

#include "import/flag_line.hpp"
#include "import/tally.hpp"

namespace kw::import::rocmlir {

/// Those that `read_attention` knows.
std::span<const std::string_view> attention_flags();

Reading read_attention(const FlagLine& flags);

}  // namespace kw::import::rocmlir
