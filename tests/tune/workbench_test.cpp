#include "tune/workbench.hpp"

#include <gmock/gmock.h>

#include "problem/gemm_text.hpp"

namespace kw::tune {
namespace {

TEST(Workbench, PassesOnlyTheRightResultInTheRightPlace) {
  const runtime::Platform platform = runtime::Platform::detect(std::nullopt);
  if (platform.device == nullptr) GTEST_SKIP() << "needs a Hopper GPU";
  Workbench bench(*platform.device, parse_problem("gemm m=70 n=88 k=4096 ldd=96"));
  const auto verdict_on = [&](const char* line) {
    const GemmProblem problem = parse_problem(line);
    const recipe::GemmConfig config = recipe::search(problem, platform.space({})).front().config;
    return bench.check(
        Contender::of(std::make_shared<const runtime::Solution>(problem, config, platform.target), *platform.device));
  };
  EXPECT_TRUE(verdict_on("gemm m=70 n=88 k=4096 ldd=96").right());
  EXPECT_EQ(verdict_on("gemm m=69 n=88 k=4096 ldd=96").wrong_elements, 88U);  // A row is left out,
  EXPECT_GT(verdict_on("gemm m=70 n=88 k=4095 lda=4096 ldw=4096 ldd=96").wrong_elements,
            1000U);  // or one product of 4096.
  const Verdict overrun = verdict_on("gemm m=70 n=89 k=4096 ldd=96");
  EXPECT_EQ(overrun.wrong_elements, 0U);
  EXPECT_GT(overrun.stray_writes, 0U);
}

}  // namespace
}  // namespace kw::tune
