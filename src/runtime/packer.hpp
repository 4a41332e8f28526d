// Gathers what a server needs to run the layers of some tables, at any size, without a compiler.
#pragma once

#include "runtime/bundle.hpp"
#include "runtime/table.hpp"

namespace kw::runtime {

struct Packed {
  Bundle bundle;  // Without `packed_by`.
  size_t layers = 0;
  std::vector<std::string> gaps;  // Rows and sizes that have no kernel, each with its reason.
};

/// Verifies and compiles each row's kernels, and those of the cost model where no row suits a size.
Packed pack(const Table& table);

}  // namespace kw::runtime
