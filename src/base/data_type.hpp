// The number formats of tensors, and exact conversions between them on the host.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/names.hpp"

namespace kw {

/// The `mx` types are elements that share a power-of-two scale, an `e8m0`, with their neighbours along K.
enum class DataType : uint8_t {
  f32,
  f16,
  bf16,
  e4m3,
  e5m2,
  e4m3fnuz,  // No negative zero and no infinity, and half the OCP value of the same code.
  e5m2fnuz,
  i8,
  i32,
  mxfp8,  // Of e4m3.
  mxfp8_e5m2,
  mxfp4,  // Of e2m1, two to a byte, the even one in the low nibble.
  e8m0,
};
std::span<const std::string_view> spellings(DataType tag);

DataType parse_data_type(std::string_view what, std::string_view text);

constexpr bool is_16_bit(DataType type) { return type == DataType::f16 || type == DataType::bf16; }
constexpr bool is_fp8(DataType type) { return type >= DataType::e4m3 && type <= DataType::e5m2fnuz; }
constexpr bool is_fnuz(DataType type) { return type == DataType::e4m3fnuz || type == DataType::e5m2fnuz; }
constexpr bool is_mx(DataType type) { return type >= DataType::mxfp8 && type <= DataType::mxfp4; }

/// Of one unit of storage: an element, or a pair of `mxfp4`.
constexpr int bytes_of(DataType type) {
  return type == DataType::f32 || type == DataType::i32 ? 4 : (is_16_bit(type) ? 2 : 1);
}
constexpr int elements_in_unit(DataType type) { return type == DataType::mxfp4 ? 2 : 1; }

/// What an MXFP8 type's elements are without their scales. Any other type is its own.
constexpr DataType element_type(DataType type) {
  return type == DataType::mxfp8 ? DataType::e4m3 : (type == DataType::mxfp8_e5m2 ? DataType::e5m2 : type);
}

/// The fp8 type with the same fields in the FNUZ or in the OCP flavour.
DataType in_flavour(DataType fp8, bool fnuz);

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float f16_to_float(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t magnitude = uint32_t{bits & 0x7fffU} << 13;
  if (magnitude >= 0x7c00U << 13) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);
  if (magnitude >= 0x400U << 13) return std::bit_cast<float>(sign | (magnitude + (112U << 23)));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(bits & 0x3ffU) * 0x1p-24F));
}

/// The bits of `value` in f32 or a 16-bit type, rounded to nearest even. A narrower type must hold it exactly.
uint32_t encode(DataType type, float value);

/// An `mx` element comes without its scale.
float decode(DataType type, uint32_t bits);

/// `index` counts units of storage. Of a pair, this gives the low one.
double load_element(DataType type, const std::byte* data, int64_t index);

}  // namespace kw
