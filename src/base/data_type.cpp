#include "base/data_type.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.hpp"

namespace kw {
namespace {

constexpr uint32_t kNan16 = 0x7fff;  // What the hardware's conversions give, for both 16-bit formats.

uint32_t shift_right_to_even(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

uint32_t float_to_f16(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520.0F) return sign | 0x7c00;
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  return sign | shift_right_to_even(std::bit_cast<uint32_t>(magnitude) - (112U << 23), 13);
}

// A sign, an exponent and a mantissa, with subnormals. The caller deals with infinities and NaNs.
float small_float(uint32_t bits, int exponent_bits, int mantissa_bits, int bias) {
  const auto exponent = static_cast<int>(bits >> mantissa_bits & ((1U << exponent_bits) - 1));
  const uint32_t digits = (bits & ((1U << mantissa_bits) - 1)) | (exponent > 0 ? 1U << mantissa_bits : 0);
  const float magnitude = std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - bias - mantissa_bits);
  return (bits >> (exponent_bits + mantissa_bits) & 1) != 0 ? -magnitude : magnitude;
}

float decode_byte(DataType type, uint32_t code) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  switch (element_type(type)) {
    case DataType::e4m3: return (code & 0x7f) == 0x7f ? kNan : small_float(code, 4, 3, 7);
    case DataType::e5m2: return f16_to_float(static_cast<uint16_t>(code << 8));
    case DataType::e4m3fnuz: return code == 0x80 ? kNan : small_float(code, 4, 3, 8);
    case DataType::e5m2fnuz: return code == 0x80 ? kNan : small_float(code, 5, 2, 16);
    case DataType::mxfp4: return small_float(code, 2, 1, 1);
    case DataType::e8m0: return code == 0xff ? kNan : std::ldexp(1.0F, static_cast<int>(code) - 127);
    default: return static_cast<int8_t>(code);
  }
}

uint32_t exact_code(DataType type, float value) {
  for (uint32_t code = 0; code < 256; ++code) {
    if (decode(type, code) == value) return code;
  }
  internal_error("{} has no code for {}", name_of(type), value);
}

}  // namespace

std::span<const std::string_view> spellings(DataType /*tag*/) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"f32", "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "i8", "i32",
                                       "mxfp8", "mxfp8_e5m2", "mxfp4", "e8m0"});
  return kNames;
}

DataType parse_data_type(std::string_view what, std::string_view text) {
  const std::span<const std::string_view> all = spellings(DataType{});
  const auto of_tensors = all.first(static_cast<size_t>(DataType::e8m0));
  return static_cast<DataType>(parse_choice(fmt::format("type for {}:", what), text, of_tensors));
}

DataType in_flavour(DataType fp8, bool fnuz) {
  if (fp8 == DataType::e4m3 || fp8 == DataType::e4m3fnuz) return fnuz ? DataType::e4m3fnuz : DataType::e4m3;
  return fnuz ? DataType::e5m2fnuz : DataType::e5m2;
}

uint32_t encode(DataType type, float value) {
  if (type == DataType::f32) return std::bit_cast<uint32_t>(value);
  if (!is_16_bit(type)) return exact_code(type, value);
  if (std::isnan(value)) return kNan16;
  return type == DataType::f16 ? float_to_f16(value) : shift_right_to_even(std::bit_cast<uint32_t>(value), 16);
}

float decode(DataType type, uint32_t bits) {
  if (type == DataType::f32) return std::bit_cast<float>(bits);
  if (type == DataType::i32) return static_cast<float>(static_cast<int32_t>(bits));
  if (type == DataType::bf16) return bf16_to_float(static_cast<uint16_t>(bits));
  if (type == DataType::f16) return f16_to_float(static_cast<uint16_t>(bits));
  static const auto kBytes = [] {
    std::array<std::array<float, 256>, static_cast<size_t>(DataType::e8m0) + 1> table{};
    for (size_t each = 0; each < table.size(); ++each) {
      for (uint32_t code = 0; code < 256; ++code) table[each][code] = decode_byte(static_cast<DataType>(each), code);
    }
    return table;
  }();
  return kBytes[static_cast<size_t>(type)][bits & 0xff];
}

double load_element(DataType type, const std::byte* data, int64_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, data + index * bytes_of(type), bytes_of(type));
  if (type == DataType::i32) return static_cast<int32_t>(bits);
  return decode(type, bits);
}

}  // namespace kw
