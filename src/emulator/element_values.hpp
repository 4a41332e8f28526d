// What the matrix instructions of both vendors share.
#pragma once

#include <array>
#include <vector>

#include "base/data_type.hpp"

// Their loops are most of the emulator's time. Products of the inputs are exact in f32, so the result does not depend
// on whether the processor fuses them with the additions.
#ifdef __x86_64__
#define KW_VECTORISED __attribute__((target_clones("arch=haswell", "default")))
#else
#define KW_VECTORISED
#endif

namespace kw::emulator {

/// By code, for a type of up to 16 bits.
inline const std::vector<float>& element_values(DataType type) {
  static const auto kTables = [] {
    std::array<std::vector<float>, static_cast<size_t>(DataType::e8m0) + 1> tables;
    for (size_t number = 0; number < tables.size(); ++number) {
      const auto each = static_cast<DataType>(number);
      for (uint32_t code = 0; bytes_of(each) < 4 && code < 1U << 8 * bytes_of(each) / elements_in_unit(each); ++code)
        tables[number].push_back(decode(each, code));
    }
    return tables;
  }();
  return kTables[static_cast<size_t>(type)];
}

}  // namespace kw::emulator
