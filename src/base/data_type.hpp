// The number formats of tensors, and exact conversions between them on the host.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/names.hpp"

namespace kw {

enum class DataType : uint8_t { f32, f16, bf16 };
std::span<const std::string_view> spellings(DataType tag);

/// Tells a type that has no kernels (unsupported) from a word that is no type at all (bad input).
DataType parse_data_type(std::string_view what, std::string_view text);

constexpr int bytes_of(DataType type) { return type == DataType::f32 ? 4 : 2; }

/// The largest relative error of rounding a normal number to `type`.
double rounding_error(DataType type);

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float f16_to_float(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t magnitude = uint32_t{bits & 0x7fffU} << 13;
  if (magnitude >= 0x7c00U << 13) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);
  if (magnitude >= 0x400U << 13) return std::bit_cast<float>(sign | (magnitude + (112U << 23)));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(bits & 0x3ffU) * 0x1p-24F));
}

/// The bits of `value` in `type`, rounded to nearest even.
uint32_t encode(DataType type, float value);
float decode(DataType type, uint32_t bits);

float load_element(DataType type, const std::byte* data, int64_t index);
void store_element(DataType type, std::byte* data, int64_t index, float value);

}  // namespace kw
