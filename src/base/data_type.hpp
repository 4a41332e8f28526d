// The number formats of tensors, and exact conversions between them on the host.
#pragma once

#include <array>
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
  int4,   // Codes from 0 to 15, paired as MXFP4's are. A group of them shares a zero point and a 16-bit scale.
  nvfp4,  // Of e2m1, paired likewise. Each 16 share an e4m3 scale.
  e8m0,
};
std::span<const std::string_view> spellings(DataType tag);

/// What the rest of the program asks about a type. Nothing may depend on the order of the enumeration.
struct DataTypeTraits {
  enum Family : uint8_t { single, half, ocp_fp8, fnuz_fp8, integer, microscaled, weights, scale };

  std::string_view name;
  Family family = single;
  int bits = 0;                      // Of one element.
  DataType element = DataType::f32;  // The type whose codes its elements have.
};

namespace detail {

// The compiler demands a case for each type, here and wherever else a `switch` over them has no `default`.
constexpr DataTypeTraits describe(DataType type) {
  using enum DataTypeTraits::Family;
  switch (type) {
    case DataType::f32: return {"f32", single, 32, type};
    case DataType::f16: return {"f16", half, 16, type};
    case DataType::bf16: return {"bf16", half, 16, type};
    case DataType::e4m3: return {"e4m3", ocp_fp8, 8, type};
    case DataType::e5m2: return {"e5m2", ocp_fp8, 8, type};
    case DataType::e4m3fnuz: return {"e4m3fnuz", fnuz_fp8, 8, type};
    case DataType::e5m2fnuz: return {"e5m2fnuz", fnuz_fp8, 8, type};
    case DataType::i8: return {"i8", integer, 8, type};
    case DataType::i32: return {"i32", integer, 32, type};
    case DataType::mxfp8: return {"mxfp8", microscaled, 8, DataType::e4m3};
    case DataType::mxfp8_e5m2: return {"mxfp8_e5m2", microscaled, 8, DataType::e5m2};
    case DataType::mxfp4: return {"mxfp4", microscaled, 4, type};
    case DataType::int4: return {"int4", weights, 4, type};
    case DataType::nvfp4: return {"nvfp4", weights, 4, type};
    case DataType::e8m0: return {"e8m0", scale, 8, type};
  }
  return {};
}

constexpr size_t count_data_types() {
  size_t count = 0;
  while (describe(static_cast<DataType>(count)).bits != 0) ++count;
  return count;
}

}  // namespace detail

/// What `entry` gives for every type, indexed by the type's number.
template <typename Entry>
constexpr auto table_by_data_type(const Entry& entry) {
  std::array<decltype(entry(DataType{})), detail::count_data_types()> table{};
  for (size_t number = 0; number < table.size(); ++number) table[number] = entry(static_cast<DataType>(number));
  return table;
}

inline constexpr auto kDataTypes = table_by_data_type([](DataType type) { return type; });
inline constexpr auto kDataTypeTraits = table_by_data_type(detail::describe);

constexpr const DataTypeTraits& traits_of(DataType type) { return kDataTypeTraits[static_cast<size_t>(type)]; }

/// Takes any type but those that only scales have.
DataType parse_data_type(std::string_view what, std::string_view text);

constexpr bool is_16_bit(DataType type) { return traits_of(type).family == DataTypeTraits::half; }
constexpr bool is_fnuz(DataType type) { return traits_of(type).family == DataTypeTraits::fnuz_fp8; }
constexpr bool is_fp8(DataType type) { return traits_of(type).family == DataTypeTraits::ocp_fp8 || is_fnuz(type); }
constexpr bool is_integer(DataType type) { return traits_of(type).family == DataTypeTraits::integer; }
constexpr bool is_mx(DataType type) { return traits_of(type).family == DataTypeTraits::microscaled; }
constexpr bool is_4_bit(DataType type) { return traits_of(type).bits == 4; }

/// Only weights have such a type, and kernels only read them packed.
constexpr bool is_always_packed(DataType type) { return traits_of(type).family == DataTypeTraits::weights; }

/// Of one unit of storage: an element, or a byte of narrower ones.
constexpr int bytes_of(DataType type) { return (traits_of(type).bits + 7) / 8; }
constexpr int elements_in_unit(DataType type) { return 8 * bytes_of(type) / traits_of(type).bits; }

/// What an MXFP8 type's elements are without their scales. Any other type is its own.
constexpr DataType element_type(DataType type) { return traits_of(type).element; }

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

/// The bits of `value` in f32 or a 16-bit type, rounded to nearest even. Any other type must hold it exactly.
uint32_t encode(DataType type, float value);

/// The code of the nearest fp8, with ties to even. What is too large, even an infinity, gives the largest finite code.
uint32_t round_to_fp8(DataType fp8, float value);

/// An element comes without its scale, and without its zero point.
float decode(DataType type, uint32_t bits);

/// `index` counts units of storage. Of a pair, this gives the low one.
double load_element(DataType type, const std::byte* data, int64_t index);

}  // namespace kw
