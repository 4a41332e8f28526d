#include "ir/builder.hpp"

#include "errors.hpp"

namespace kw::ir {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string complaint(const std::function<void(Builder&, Shared)>& recipe) {
  return error_of(ErrorKind::internal, [&] {
    Builder b(32, 1);
    recipe(b, b.shared("buffer", 1024, 16));
    b.finish();
  });
}

TEST(Builder, ABranchMustBeTheSameInEveryLane) {
  EXPECT_THAT(complaint([](Builder& b, Shared) { b.when(b.lane() < 4, [] {}); }),
              AllOf(HasSubstr("builder_test.cpp:"), HasSubstr("uniform")));
}

TEST(Builder, TypesDoNotMix) {
  EXPECT_THAT(complaint([](Builder& b, Shared to) { b.store(to, 0, 4, {b.lane() + b.real(1)}); }),
              HasSubstr("mixes types"));
}

TEST(Builder, ATensorsNameHasOneShape) {
  const auto recipe = [](Builder& b, Shared) {
    for (const int rows : {64, 1}) b.global({.name = "in", .columns = 64, .rows = rows, .leading = 64});
  };
  EXPECT_THAT(complaint(recipe), HasSubstr("the tensor in already has another type or shape"));
}

TEST(Builder, AParametersNameHasOneMeaning) {
  const Expr m = Expr::symbol("m");
  Builder once(32, 1);
  once.parameter("size", m + 1);
  EXPECT_NO_THROW(once.parameter("size", Expr::symbol("m") + 1));
  for (const Expr& other : {m + 2, m * 1, Expr::symbol("n") + 1, m, Expr(0)}) {
    const auto recipe = [&](Builder& b, Shared) {
      b.parameter("size", m + 1);
      b.parameter("size", other);
    };
    EXPECT_THAT(complaint(recipe), HasSubstr("already has another meaning")) << other.text();
  }
}

TEST(Builder, AValueStaysInItsScope) {
  const auto recipe = [](Builder& b, Shared to) {
    Value escaped;
    b.loop(4, [&](Value step) { escaped = step; });
    b.store(to, 0, 4, {escaped});
  };
  EXPECT_THAT(complaint(recipe), HasSubstr("outside the scope"));
}

TEST(Builder, AWarpWideOperationCannotStandInOneLane) {
  EXPECT_THAT(complaint([](Builder& b, Shared) { b.one_lane([&] { b.sync_block(); }); }), HasSubstr("whole warp"));
}

TEST(Builder, TheOrderOfHostExpressionsDoesNotChangeTheKernel) {
  const auto built = [](bool swapped) {
    Builder b(32, 1);
    std::array<Value, 2> terms;
    for (const int i : {swapped ? 1 : 0, swapped ? 0 : 1}) terms[i] = b.parameter(i == 0 ? "x" : "y", i) * b.lane();
    b.store(b.shared("buffer", 4, 4), 0, 4, {terms[0] - terms[1]});
    return dump(b.finish());
  };
  EXPECT_EQ(built(false), built(true));
}

TEST(Expr, FractionsOfRunTimeSizesRoundAsTheySay) {
  const Expr k = Expr::symbol("k");
  const Expr blocks = min(floor_divide(k, 32), max(ceil_divide(k, 256), 2));
  EXPECT_EQ(blocks.evaluate({{"k", 32}}), 1);
  EXPECT_EQ(blocks.evaluate({{"k", 96}}), 2);
  EXPECT_EQ(blocks.evaluate({{"k", 513}}), 3);
  EXPECT_EQ(floor_divide(k - 1, 8).evaluate({{"k", 0}}), -1);
}

TEST(Expr, OverflowIsAnError) {
  const Expr k = Expr::symbol("k");
  EXPECT_THAT(error_of(ErrorKind::input, [&] { std::ignore = (k * k * k).evaluate({{"k", 1 << 30}}); }),
              HasSubstr("overflows"));
}

}  // namespace
}  // namespace kw::ir
