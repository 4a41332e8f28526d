// The names that hipBLASLt gives a call's settings. Its flags, its profile log and its result tables share them.
#pragma once

#include <string_view>

namespace kw::import::hipblaslt {

/// Whether `hipblaslt-bench` has a flag of this name, which comes without its dashes.
bool is_key(std::string_view name);

/// Whether the flag may stand without a value.
bool is_switch(std::string_view name);

}  // namespace kw::import::hipblaslt
