// What hipBLASLt's settings mean, with the defaults of hipblaslt-bench.
#pragma once

#include "import/tally.hpp"

namespace kw::import::hipblaslt {

/// A switch that stands alone has an empty value.
Reading read_call(const std::vector<Setting>& settings);

}  // namespace kw::import::hipblaslt
