// rocMLIR's problem lines, with rocMLIR's meanings. docs/files.md has the rules.
#pragma once

#include "import/tally.hpp"

namespace kw::import::rocmlir {

/// Whether it starts with a flag, and has one of those that rocMLIR's problems are made of.
bool is_line(std::string_view line);

/// Every problem that the line stands for.
Reading read_line(std::string_view line);

}  // namespace kw::import::rocmlir
