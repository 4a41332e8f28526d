#include "import/yaml.hpp"

#include "errors.hpp"

namespace kw::import {
namespace {

using testing::HasSubstr;

std::string error_in(const std::string& text) {
  return error_of(ErrorKind::input, [&] { Yaml::parse("in", text); });
}

TEST(Yaml, TheLastOfARepeatedKeyWinsAndOwnKeysBeatMergedOnes) {
  const Yaml root = Yaml::parse("in", "base: &b {x: 1, y: 2}\nuse: {y: 3, <<: *b, z: 4, z: yes}\n---\n");
  EXPECT_EQ(root["use"]["x"].integer("x", 0, 9), 1);
  EXPECT_EQ(root["use"]["y"].integer("y", 0, 9), 3);
  EXPECT_EQ(root["use"]["z"].integer("z", 0, 9), 1);
  EXPECT_TRUE(root["use"]["w"].null());
}

TEST(Yaml, AValueOfTheWrongKindIsNamedWithItsLine) {
  const Yaml root = Yaml::parse("in", "a: 010\nb: five\n");
  EXPECT_EQ(error_of(ErrorKind::input, [&] { (void)root["b"].list("b"); }), "in:2: b is 'five'. Give a list.");
  EXPECT_THAT(error_of(ErrorKind::input, [&] { (void)root["a"].integer("a", 0, 99); }), HasSubstr("octal"));
}

TEST(Yaml, MalformedTextIsAnInputError) {
  EXPECT_THAT(error_in("a: 1\nb: [1, 2}\n"), HasSubstr("in:2: this is not valid YAML"));
  EXPECT_THAT(error_in("a: 1\n---\nb: 2\n"), HasSubstr("in:3: a second document"));
  EXPECT_THAT(error_in(","), HasSubstr("stray comma"));
  EXPECT_THAT(error_in("a: &a [*a]"), HasSubstr("inside its own anchor"));
}

TEST(Yaml, SizeDepthAndAliasesAreBounded) {
  EXPECT_THAT(error_in(std::string((2 << 20) + 1, ' ')), HasSubstr("the limit is 2.0 MiB"));
  const auto nested = [](size_t depth, const std::string& inner) {
    return std::string(depth, '[') + inner + std::string(depth, ']');
  };
  EXPECT_EQ(error_in(nested(32, "")), "no error");
  EXPECT_THAT(error_in(nested(33, "")), HasSubstr("nest 33 deep; the limit is 32"));
  EXPECT_THAT(error_in("a: &a " + nested(20, "") + "\nb: " + nested(20, "*a")), HasSubstr("nest 41 deep"));
  std::string doubling = "a0: &a0 x\n";
  for (int i = 1; i < 30; ++i) doubling += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(error_in(doubling), HasSubstr("its aliases expand"));
}

}  // namespace
}  // namespace kw::import
