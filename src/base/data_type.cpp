#include "base/data_type.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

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

}  // namespace

std::span<const std::string_view> spellings(DataType /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"f32", "f16", "bf16"};
  return kNames;
}

DataType parse_data_type(std::string_view what, std::string_view text) {
  constexpr std::array<std::string_view, 8> kQuantised = {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz",
                                                          "i8",   "i32",  "mxfp8",    "mxfp4"};
  if (std::ranges::find(kQuantised, text) != kQuantised.end()) {
    fail(ErrorKind::unsupported, "{}={}: there are no kernels for this type. Use bf16 or f16.", what, text);
  }
  return parse_name<DataType>(fmt::format("type for {}:", what), text);
}

double rounding_error(DataType type) {
  switch (type) {
    case DataType::f32: return 0x1p-24;
    case DataType::f16: return 0x1p-11;
    case DataType::bf16: return 0x1p-8;
  }
  internal_error("unknown data type");
}

uint32_t encode(DataType type, float value) {
  if (type == DataType::f32) return std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return kNan16;
  return type == DataType::f16 ? float_to_f16(value) : shift_right_to_even(std::bit_cast<uint32_t>(value), 16);
}

float decode(DataType type, uint32_t bits) {
  if (type == DataType::f32) return std::bit_cast<float>(bits);
  const auto half = static_cast<uint16_t>(bits);
  return type == DataType::f16 ? f16_to_float(half) : bf16_to_float(half);
}

float load_element(DataType type, const std::byte* data, int64_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, data + index * bytes_of(type), bytes_of(type));
  return decode(type, bits);
}

void store_element(DataType type, std::byte* data, int64_t index, float value) {
  const uint32_t bits = encode(type, value);
  std::memcpy(data + index * bytes_of(type), &bits, bytes_of(type));
}

}  // namespace kw
