#pragma once

#include "ir/kernel.hpp"

namespace kw::print {

/// HIP C++ that needs no headers and no device library. Its shared memory is static, so the compiler checks the size.
std::string hip_source(const ir::Kernel& kernel);

}  // namespace kw::print
