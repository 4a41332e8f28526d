#include "tune/check/device_types.hpp"

#include <algorithm>
#include <cctype>

#include "base/data_type.hpp"
#include "base/error.hpp"

namespace kw::tune {
namespace {

// AMD's two functions for fp8 come from portable_math.inc.
constexpr const char* kConversions = R"(
__device__ float not_a_number() { return __uint_as_float(~0u); }
#ifdef __AMDGCN__
__device__ unsigned to_f16(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
__device__ unsigned to_bf16(float x) { return __builtin_bit_cast(unsigned short, (__bf16)x); }
__device__ float from_f16(unsigned bits) { return __builtin_bit_cast(_Float16, (unsigned short)bits); }
#else
__device__ unsigned to_f16(float x) { unsigned short r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }
__device__ unsigned to_bf16(float x) { unsigned short r; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }
__device__ float from_f16(unsigned bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
  return x;
}
// No chip of NVIDIA's takes the FNUZ flavour, so that is NaN both ways.
__device__ unsigned encode_fp8(float x, bool e4m3, bool fnuz) {
  unsigned short pair;
  if (e4m3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return fnuz ? 0x80 : pair & 0xff;
}
__device__ float decode_fnuz(unsigned, bool) { return not_a_number(); }
#endif
// A narrow format's fields go to the same fields of an f32, and a factor makes up for the bias of the exponent.
__device__ float from_e4m3(unsigned bits) {
  return (bits & 0x7f) == 0x7f ? not_a_number() : __uint_as_float((bits & 0x80) << 24 | (bits & 0x7f) << 20) * 0x1p120f;
}
__device__ float from_e2m1(unsigned bits) { return __uint_as_float((bits & 8) << 28 | (bits & 7) << 22) * 0x1p126f; }
__device__ float from_e8m0(unsigned bits) {
  return bits == 0xff ? not_a_number() : __uint_as_float(bits == 0 ? 1 << 22 : bits << 23);
}
__device__ float normal(unsigned long long x) {
  return sqrtf(-2 * logf(((x >> 40) + 0.5f) * 0x1p-24f)) * cospif((x & 0xffffff) * 0x1p-23f);
}
)";

// What a type is never asked for. These bits are the poison of the outputs, so a check that did ask would fail.
constexpr std::string_view kNever = "~0u";
constexpr std::string_view kNormal = "encode(type, normal(x))";
constexpr std::string_view kAnyByte = "x & 0xff";
constexpr std::string_view kShortScale = "encode(type, 0.5f + (x >> 57) * 0x1p-7f)";

// Expressions in `bits`, in a float `x`, and the last two in a random `x`.
struct Codec {
  std::string_view decode;
  std::string_view encode;
  std::string_view element;
  std::string_view scale;
};

Codec codec_of(DataType type) {
  switch (type) {
    case DataType::f32:
      return {"__uint_as_float(bits)", "__float_as_uint(x)", kNormal, "__float_as_uint(0.5f + (x >> 41) * 0x1p-23f)"};
    case DataType::f16: return {"from_f16(bits)", "to_f16(x)", kNormal, kShortScale};
    case DataType::bf16: return {"__uint_as_float(bits << 16)", "to_bf16(x)", kNormal, kShortScale};
    case DataType::e4m3:
    case DataType::mxfp8: return {"from_e4m3(bits)", "encode_fp8(x, true, false)", kNormal, kNever};
    case DataType::e5m2:
    case DataType::mxfp8_e5m2: return {"from_f16(bits << 8)", "encode_fp8(x, false, false)", kNormal, kNever};
    case DataType::e4m3fnuz: return {"decode_fnuz(bits, true)", "encode_fp8(x, true, true)", kNormal, kNever};
    case DataType::e5m2fnuz: return {"decode_fnuz(bits, false)", "encode_fp8(x, false, true)", kNormal, kNever};
    case DataType::i8: return {"(signed char)bits", kNever, kAnyByte, kNever};
    case DataType::i32: return {"(int)bits", kNever, kNever, kNever};
    case DataType::mxfp4:
    case DataType::nvfp4: return {"from_e2m1(bits)", kNever, kAnyByte, kNever};
    case DataType::int4: return {"bits & 15", kNever, kAnyByte, kNever};
    case DataType::e8m0: return {"from_e8m0(bits)", kNever, kNever, "124 + (unsigned)x % 5"};
  }
  internal_error("unknown data type");
}

template <typename Expression>
std::string function_of_type(std::string_view head, const Expression& expression_for) {
  std::string text = fmt::format("__device__ {} {{\n  switch (type) {{\n", head);
  for (const DataType type : kDataTypes)
    text += fmt::format("    case {}: return {};\n", static_cast<int>(type), expression_for(type));
  return text + "  }\n  return 0;\n}\n";
}

}  // namespace

std::string constants_source(std::span<const std::string_view> names) {
  std::string list = join(names, ", ");
  std::ranges::transform(list, list.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return fmt::format("enum {{ {} }};\n", list);
}

std::string device_types_source() {
  const auto of = [](std::string_view Codec::* part) { return [part](DataType type) { return codec_of(type).*part; }; };
  return constants_source(spellings(DataType{})) + kConversions + function_of_type("int bytes_of(int type)", bytes_of) +
         function_of_type("int elements_in_unit(int type)", elements_in_unit) +
         function_of_type("double decode(int type, unsigned bits)", of(&Codec::decode)) +
         function_of_type("unsigned encode(int type, float x)", of(&Codec::encode)) +
         function_of_type("unsigned element_bits(int type, unsigned long long x)", of(&Codec::element)) +
         function_of_type("unsigned scale_bits(int type, unsigned long long x)", of(&Codec::scale));
}

}  // namespace kw::tune
