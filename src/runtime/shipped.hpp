// The table that is built into the program: tables/h100.jsonl.
#pragma once

#include "runtime/platform.hpp"
#include "runtime/table.hpp"

namespace kw::runtime {

/// Those of `load_tables`, then the shipped one, if it was tuned on a GPU like this and is not turned off.
std::vector<std::shared_ptr<const Table>> tables_for(const Platform& platform, const std::optional<std::string>& list);

}  // namespace kw::runtime
