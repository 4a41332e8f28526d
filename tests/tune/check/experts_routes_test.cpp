#include "tune/check/experts_routes.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "problem/moe/text.hpp"

namespace kw::tune {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::Ge;
using testing::IsSupersetOf;
using testing::Le;
using testing::SizeIs;

MoeProblem layer(const std::string& keys) { return parse_moe("hidden=64 inner=64 " + keys); }

Words routes_of_each(const Words& ids, int experts) {
  Words counts(experts);
  for (int expert = 0; expert < experts; ++expert)
    counts[expert] = static_cast<int32_t>(std::ranges::count(ids, expert));
  return counts;
}

Words sizes_of(Words offsets) {
  std::adjacent_difference(offsets.begin(), offsets.end(), offsets.begin());
  return offsets;
}

TEST(ExpertsRoutes, TimedOnesAreEvenAndDistinctAndDifferWithTheSeed) {
  const MoeProblem problem = layer("tokens=1000 experts=20 top_k=4");
  const Words ids = uniform_routes(problem, 1);
  EXPECT_THAT(routes_of_each(ids, 20), Each(AllOf(Ge(150), Le(250))));
  for (auto own = ids.begin(); own != ids.end(); own += 4) ASSERT_THAT(std::set(own, own + 4), SizeIs(4));
  EXPECT_NE(ids, uniform_routes(problem, 2));
  EXPECT_THAT(uniform_routes(layer("tokens=1 experts=1 top_k=3"), 1), Each(0));

  const Words offsets = uniform_routes(parse_grouped("m=4000 n=8 k=8 groups=20"), 1);
  EXPECT_EQ(offsets.back(), 4000);
  EXPECT_THAT(sizes_of(offsets), Each(AllOf(Ge(150), Le(250))));
}

TEST(ExpertsRoutes, HardOnesAreSkewedAndHaveGapsAndRepeats) {
  const Words ids = hard_routes(layer("tokens=1000 experts=20 top_k=4"));
  const Words counts = routes_of_each(ids, 20);
  EXPECT_GT(counts[18] + counts[19], 1700);
  EXPECT_THAT(counts, Contains(0));
  EXPECT_EQ(ids[2], ids[3]);
  EXPECT_THAT(std::span(ids).subspan(24, 4), Each(-1));
  EXPECT_EQ(hard_routes(layer("tokens=1 experts=20 top_k=1")), Words{19});

  const Words offsets = hard_routes(parse_grouped("m=4000 n=8 k=8 groups=20"));
  EXPECT_EQ(offsets.back(), 3500);
  EXPECT_THAT(sizes_of(offsets), AllOf(Contains(0), Contains(Ge(800))));
  EXPECT_EQ(hard_routes(parse_grouped("m=1 n=8 k=8 groups=2")), (Words{0, 1}));
}

TEST(ExpertsRoutes, HardOnesStayWithinAMapOfAnySizeAndReachTheLastExpert) {
  for (const int global : {3, 8, 30}) {
    const MoeProblem problem = layer(fmt::format("tokens=100 experts=8 top_k=2 global_experts={}", global));
    const Words ids = hard_routes(problem);
    EXPECT_THAT(ids, Each(AllOf(Ge(-1), Le(global - 1))));
    const Words experts = sample_of(problem, ids).experts;
    EXPECT_THAT(experts, IsSupersetOf({-1, 6, 7}));
    EXPECT_EQ(std::ranges::count(experts, -1) > std::ranges::count(ids, -1), global > 8);
  }
}

TEST(ExpertsRoutes, OnlyALargeProblemIsSampledAndThenAtItsEndsAndWhereGroupsMeet) {
  const auto tokens_of = [](const char* keys) { return sample_of(parse_moe(keys), hard_routes(parse_moe(keys))).rows; };
  EXPECT_THAT(tokens_of("tokens=128 experts=128 top_k=8 hidden=2048 inner=768"), SizeIs(128));
  EXPECT_THAT(tokens_of("tokens=8192 experts=8 top_k=2 hidden=4096 inner=7168"),
              AllOf(SizeIs(AllOf(Ge(64), Le(256))), IsSupersetOf({0, 8191})));

  const GroupedProblem grouped = parse_grouped("m=65536 n=4096 k=4096 groups=4");
  const Sample sample = sample_of(grouped, {100, 100, 30000, 60000});
  EXPECT_THAT(sample.rows, AllOf(SizeIs(Le(2000)), IsSupersetOf({0, 99, 100, 29999, 30000, 59999})));
  EXPECT_EQ(sample.experts[std::ranges::find(sample.rows, 100) - sample.rows.begin()], 2);
  EXPECT_EQ(sample.used_rows, 60000);
}

}  // namespace
}  // namespace kw::tune
