#include <array>

#include "errors.hpp"
#include "kernwright/kernwright.h"

namespace {

using testing::HasSubstr;

constexpr kw_options kEmulator = {.size = sizeof(kw_options), .device = KW_DEVICE_EMULATOR};

TEST(CApi, PreparingFailsWithACodeAMessageAndNoPlan) {
  const auto fails = [](const char* problem, const kw_options& options, kw_status status, const char* cause) {
    int not_a_plan = 0;
    auto* plan = reinterpret_cast<kw_plan*>(&not_a_plan);
    EXPECT_EQ(kw_prepare(problem, &options, &plan), status) << cause;
    EXPECT_THAT(kw_last_error(), HasSubstr(cause));
    EXPECT_EQ(plan, nullptr);
  };
  const char* good = "gemm m=8 n=8 k=8";
  fails(nullptr, kEmulator, KW_ERROR_INPUT, "problem is NULL");
  fails("gemm m=-8 n=8 k=8", kEmulator, KW_ERROR_INPUT, "-8");
  fails("gemm m=8 n=8 k=8 a=i8", kEmulator, KW_ERROR_UNSUPPORTED, "i8");
  fails(good, {.size = 4}, KW_ERROR_INPUT, "size member");
  fails(good, {sizeof(kw_options), KW_DEVICE_EMULATOR, "sm_5"}, KW_ERROR_INPUT, "sm_5");
  fails(good, {sizeof(kw_options), KW_DEVICE_EMULATOR, nullptr, "tile=256x256x64 stages=9"}, KW_ERROR_UNSUPPORTED,
        "no kernel");
  fails(good, {sizeof(kw_options), KW_DEVICE_EMULATOR, nullptr, nullptr, "absent"}, KW_ERROR_INPUT, "absent");
  EXPECT_EQ(kw_prepare(good, &kEmulator, nullptr), KW_ERROR_INPUT);
}

TEST(CApi, ARunWithBadArgumentsIsRefusedBeforeAnythingIsWritten) {
  kw_options options = kEmulator;
  options.config = "split_k=2 reduce=workspace";
  kw_plan* plan = nullptr;
  ASSERT_EQ(kw_prepare("gemm m=8 n=8 k=128 out=f32", &options, &plan), KW_OK);
  alignas(16) const std::array<uint16_t, 1024> zeros{};
  alignas(16) std::array<float, 1024> workspace{};
  alignas(16) std::array<float, 64> d{1};
  kw_gemm_arguments good{sizeof good, zeros.data(), zeros.data(), nullptr, nullptr, d.data(), workspace.data()};
  ASSERT_EQ(kw_workspace_bytes(plan, &good.workspace_bytes), KW_OK);

  const auto fails = [&](auto member, auto value, const char* cause) {
    kw_gemm_arguments bad = good;
    bad.*member = value;
    EXPECT_EQ(kw_run_gemm(plan, &bad, nullptr), KW_ERROR_INPUT) << cause;
    EXPECT_THAT(kw_last_error(), HasSubstr(cause));
  };
  const float one = 1;
  fails(&kw_gemm_arguments::w, nullptr, "w is null");
  fails(&kw_gemm_arguments::a, &zeros[1], "multiple of 16");
  fails(&kw_gemm_arguments::workspace, nullptr, "workspace is null");
  fails(&kw_gemm_arguments::workspace_bytes, 511U, "needs 512");
  fails(&kw_gemm_arguments::beta, &one, "beta");
  EXPECT_EQ(kw_run_gemm(nullptr, &good, nullptr), KW_ERROR_INPUT);
  EXPECT_EQ(kw_run_gemm(plan, nullptr, nullptr), KW_ERROR_INPUT);
  EXPECT_EQ(d[0], 1);
  EXPECT_EQ(kw_run_gemm(plan, &good, nullptr), KW_OK);
  EXPECT_EQ(d[0], 0);
  kw_destroy(plan);
  kw_destroy(nullptr);
}

}  // namespace
