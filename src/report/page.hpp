// One HTML page about a table. It loads nothing, and shows everything without its script, which only sorts.
#pragma once

#include "runtime/table.hpp"

namespace kw::report {

constexpr std::string_view kPageStart = "<!DOCTYPE html>\n<!-- kernwright report -->\n";

/// `sources` are the names of the files that the rows come from.
std::string page(const runtime::Table& table, std::span<const std::string> sources);

}  // namespace kw::report
