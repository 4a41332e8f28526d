#include "base/data_type.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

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

float value_of(DataType type, uint32_t code) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  switch (type) {
    case DataType::f32: return std::bit_cast<float>(code);
    case DataType::f16: return f16_to_float(static_cast<uint16_t>(code));
    case DataType::bf16: return bf16_to_float(static_cast<uint16_t>(code));
    case DataType::e4m3:
    case DataType::mxfp8: return (code & 0x7f) == 0x7f ? kNan : small_float(code, 4, 3, 7);
    case DataType::e5m2:
    case DataType::mxfp8_e5m2: return f16_to_float(static_cast<uint16_t>(code << 8));
    case DataType::e4m3fnuz: return code == 0x80 ? kNan : small_float(code, 4, 3, 8);
    case DataType::e5m2fnuz: return code == 0x80 ? kNan : small_float(code, 5, 2, 16);
    case DataType::i8: return static_cast<int8_t>(code);
    case DataType::i32: return static_cast<float>(static_cast<int32_t>(code));
    case DataType::mxfp4:
    case DataType::nvfp4: return small_float(code, 2, 1, 1);
    case DataType::int4: return static_cast<float>(code & 0xf);
    case DataType::e8m0: return code == 0xff ? kNan : std::ldexp(1.0F, static_cast<int>(code) - 127);
  }
  internal_error("unknown data type");
}

// The values of the codes 0 to 255.
const std::array<float, 256>& byte_values(DataType type) {
  static const auto kTables = table_by_data_type([](DataType each) {
    std::array<float, 256> values{};
    for (uint32_t code = 0; code < values.size(); ++code) values[code] = value_of(each, code);
    return values;
  });
  return kTables[static_cast<size_t>(type)];
}

uint32_t exact_code(DataType type, float value) {
  const std::array<float, 256>& values = byte_values(type);
  const auto* found = std::ranges::find(values, value);
  if (found == values.end()) internal_error("{} has no code for {}", name_of(type), value);
  return static_cast<uint32_t>(found - values.begin());
}

uint32_t exact_i32(float value) {
  if (value != std::trunc(value) || value < -0x1p31F || value >= 0x1p31F)
    internal_error("i32 has no code for {}", value);
  return static_cast<uint32_t>(static_cast<int32_t>(value));
}

}  // namespace

std::span<const std::string_view> spellings(DataType /*tag*/) {
  static constexpr auto kNames = table_by_data_type([](DataType type) { return traits_of(type).name; });
  return kNames;
}

DataType parse_data_type(std::string_view what, std::string_view text) {
  std::vector<DataType> types;
  std::vector<std::string_view> names;
  for (const DataType type : kDataTypes) {
    if (traits_of(type).family == DataTypeTraits::scale) continue;
    types.push_back(type);
    names.push_back(name_of(type));
  }
  return types[parse_choice(fmt::format("type for {}:", what), text, names)];
}

DataType in_flavour(DataType fp8, bool fnuz) {
  if (fp8 == DataType::e4m3 || fp8 == DataType::e4m3fnuz) return fnuz ? DataType::e4m3fnuz : DataType::e4m3;
  return fnuz ? DataType::e5m2fnuz : DataType::e5m2;
}

uint32_t encode(DataType type, float value) {
  switch (type) {
    case DataType::f32: return std::bit_cast<uint32_t>(value);
    case DataType::f16: return std::isnan(value) ? kNan16 : float_to_f16(value);
    case DataType::bf16: return std::isnan(value) ? kNan16 : shift_right_to_even(std::bit_cast<uint32_t>(value), 16);
    case DataType::i32: return exact_i32(value);
    case DataType::e4m3:
    case DataType::e5m2:
    case DataType::e4m3fnuz:
    case DataType::e5m2fnuz:
    case DataType::i8:
    case DataType::mxfp8:
    case DataType::mxfp8_e5m2:
    case DataType::mxfp4:
    case DataType::int4:
    case DataType::nvfp4:
    case DataType::e8m0: return exact_code(type, value);
  }
  internal_error("unknown data type");
}

uint32_t round_to_fp8(DataType fp8, float value) {
  constexpr uint32_t kSign = 0x80;
  if (!is_fp8(fp8)) internal_error("{} is not an fp8 type", name_of(fp8));
  if (std::isnan(value)) return is_fnuz(fp8) ? kSign : 0x7f;

  // Codes rise with their magnitudes, and infinities and NaNs come last.
  const float* first = byte_values(fp8).data();
  const float* largest = std::partition_point(first, first + kSign, [](float x) { return std::isfinite(x); }) - 1;
  const float magnitude = std::min(std::fabs(value), *largest);
  const float* above = std::lower_bound(first + 1, largest, magnitude);
  const float middle = (above[-1] + above[0]) / 2;
  auto code = static_cast<uint32_t>(above - first);
  if (magnitude < middle || (magnitude == middle && code % 2 != 0)) --code;
  return std::signbit(value) && (code != 0 || !is_fnuz(fp8)) ? code | kSign : code;
}

float decode(DataType type, uint32_t bits) {
  return bytes_of(type) == 1 ? byte_values(type)[bits & 0xff] : value_of(type, bits);
}

double load_element(DataType type, const std::byte* data, int64_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, data + index * bytes_of(type), bytes_of(type));
  if (type == DataType::i32) return static_cast<int32_t>(bits);
  return decode(type, bits);
}

}  // namespace kw
