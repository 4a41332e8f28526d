#include <cmath>
#include <limits>

#include "base/data_type.hpp"
#include "base/hash.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "errors.hpp"

namespace kw {
namespace {

using testing::HasSubstr;

TEST(NumberFormats, EveryCodeSurvivesARoundTrip) {
  for (const DataType type : {DataType::f16, DataType::bf16}) {
    for (uint32_t code = 0; code < 1 << 16; ++code) {
      const float value = decode(type, code);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(decode(type, encode(type, value))) : encode(type, value) == code)
          << code;
    }
  }
}

TEST(NumberFormats, RoundingGoesToTheNearestAndTiesToEven) {
  for (const auto& [type, infinity] : {std::pair(DataType::f16, 0x7c00U), std::pair(DataType::bf16, 0x7f80U)}) {
    for (uint32_t code = 0; code + 1 < infinity; ++code) {
      const auto tie = static_cast<float>((double{decode(type, code)} + decode(type, code + 1)) / 2);
      ASSERT_EQ(encode(type, tie), code + code % 2);
      ASSERT_EQ(encode(type, std::nextafter(tie, 0.0F)), code);
      ASSERT_EQ(encode(type, std::nextafter(tie, std::numeric_limits<float>::infinity())), code + 1);
    }
  }
  EXPECT_EQ(decode(DataType::f16, 0x3c00), 1);
  EXPECT_EQ(encode(DataType::f16, 65519), 0x7bffU);
  EXPECT_EQ(encode(DataType::f16, 65520), 0x7c00U);
}

TEST(Hash, IsSha256) { EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"); }

TEST(Text, AnIntegerIsAllOfItsText) {
  EXPECT_EQ(parse_integer("m", "12", 0, 12), 12);
  for (const char* text : {"13", "-1", "", "1x", "1e1", "0x1", "99999999999999999999"}) {
    EXPECT_THAT(error_of(ErrorKind::input, [&] { parse_integer("depth", text, 0, 12); }), HasSubstr("depth")) << text;
  }
}

TEST(Text, AQuoteStaysOneShortLine) {
  const std::string quoted = quote("a\nb" + std::string(9999, 'c'));
  EXPECT_EQ(quoted.find('\n'), std::string::npos);
  EXPECT_LT(quoted.size(), 300U);
}

TEST(Parallel, AnErrorInAnyThreadReachesTheCaller) {
  const auto body = [](size_t index) {
    if (index == 77) bad_input("number {}", index);
  };
  EXPECT_EQ(error_of(ErrorKind::input, [&] { parallel_for(100, body); }), "number 77");
}

}  // namespace
}  // namespace kw
