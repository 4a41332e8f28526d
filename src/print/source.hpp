#pragma once

#include "print/cuda.hpp"
#include "print/hip.hpp"

namespace kw::print {

inline std::string source_of(const ir::Kernel& kernel) {
  return kernel.wavefronts ? hip_source(kernel) : cuda_source(kernel);
}

}  // namespace kw::print
