// One file of table rows, binaries and verdicts. docs/serving.md describes the format.
#pragma once

#include <vector>

#include "compile/cache.hpp"

namespace kw::runtime {

constexpr int kBundleFormat = 1;

struct Bundle {
  std::string packed_by;  // The version of Kernwright.
  std::string rows;       // A table's text.
  std::string spares;     // The same: the cost model's choices for the sizes between those rows.
  std::vector<compile::CacheEntry> entries;
};

/// Whether the bytes start as a bundle does.
bool is_bundle(std::string_view bytes);

std::string to_bytes(const Bundle& bundle);

/// An input error if any byte has changed, or the format is newer than ours.
Bundle parse_bundle(std::string_view bytes);

}  // namespace kw::runtime
