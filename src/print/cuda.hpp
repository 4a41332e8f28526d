#pragma once

#include <string>

#include "ir/kernel.hpp"

namespace kw::print {

/// Every kernel has this entry name, so that a readable name never changes a kernel's key.
constexpr const char* kEntryName = "kernwright_kernel";

/// CUDA C++ that needs no headers: one statement for each operation, with inline PTX for those that have effects.
std::string cuda_source(const ir::Kernel& kernel);

}  // namespace kw::print
