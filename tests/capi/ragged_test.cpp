#include <algorithm>
#include <memory>
#include <set>
#include <vector>

#include "base/error.hpp"
#include "errors.hpp"
#include "kernwright/kernwright.h"

namespace {

using testing::Each;
using testing::HasSubstr;
using Plan = std::unique_ptr<kw_plan, decltype(&kw_destroy)>;

constexpr kw_options kEmulator = {.size = sizeof(kw_options), .device = KW_DEVICE_EMULATOR};
constexpr const char* kLayer = "attention batch=1 tokens=1 seq_kv=1 heads_q=4 heads_kv=2 head_dim=64 causal=1 ";

Plan layer(const std::string& more) {
  kw_plan* plan = nullptr;
  EXPECT_EQ(kw_prepare_layer((kLayer + more).c_str(), &kEmulator, &plan), KW_OK) << kw_last_error();
  return {plan, kw_destroy};
}

Plan resized(const Plan& plan, const std::string& sizes) {
  kw_plan* other = nullptr;
  EXPECT_EQ(kw_resize(plan.get(), sizes.c_str(), &other), KW_OK) << kw_last_error();
  return {other, kw_destroy};
}

// The names of the kernels that steps of all sizes get. None may need more workspace than was said.
std::set<std::string> kernels_of(const Plan& plan) {
  size_t most = 0;
  EXPECT_EQ(kw_prepare_sizes(plan.get(), "batch=200 tokens=5000 seq_kv=70000", &most), KW_OK) << kw_last_error();
  std::set<std::string> names;
  for (const int batch : {1, 4, 5, 63, 200}) {
    for (int tokens = 1; tokens <= 5000; tokens += 1 + tokens / 3) {
      for (const int keys : {1, 4096, 70000}) {
        const Plan sized = resized(plan, fmt::format("batch={} tokens={} seq_kv={}", batch, tokens, keys));
        size_t workspace = 0;
        size_t schedule = 0;
        kw_workspace_bytes(sized.get(), &workspace);
        kw_schedule_bytes(sized.get(), &schedule);
        EXPECT_TRUE(0 < schedule && schedule <= workspace && workspace <= most) << batch << " " << tokens;
        names.insert(kw_plan_name(sized.get()));
      }
    }
  }
  return names;
}

TEST(CRagged, AllStepsNeedFewKernels) { EXPECT_LE(kernels_of(layer("")).size(), 4); }

TEST(CRagged, BatchInvarianceGivesStepsTheirOwnTilesWithOneNumberOfKeys) {
  const std::set<std::string> names = kernels_of(layer("batch_invariant=1"));
  EXPECT_GT(names.size(), 1);
  EXPECT_THAT(names, testing::Each(testing::ContainsRegex("specialised_[0-9]+x128x")));
}

TEST(CRagged, TokensTakeThePlaceOfQueries) {
  kw_plan* other = nullptr;
  EXPECT_EQ(kw_resize(layer("").get(), "seq_q=2", &other), KW_ERROR_INPUT);
  EXPECT_THAT(kw_last_error(), HasSubstr("tokens"));
}

// Two sequences of one token and of two, and a row that pads the step. Each sequence's values are all equal.
class CRaggedStep : public testing::Test {
 protected:
  static constexpr ptrdiff_t kRow = 4 * 64;
  static constexpr ptrdiff_t kKey = 2 * 64;
  static constexpr uint16_t kOne = 0x3f80;
  static constexpr uint16_t kTwo = 0x4000;

  void SetUp() override { std::fill_n(values.begin(), 3 * kKey, kOne); }

  [[nodiscard]] std::vector<uint16_t> expected() const {
    std::vector<uint16_t> rows(o.size());
    std::fill_n(std::fill_n(rows.begin(), kRow, kOne), 2 * kRow, kTwo);
    return rows;
  }

  Plan plan = layer("");
  std::vector<uint16_t> zeros = std::vector<uint16_t>(4 * kRow);
  std::vector<uint16_t> values = std::vector<uint16_t>(5 * kKey, kTwo);
  std::vector<uint16_t> o = std::vector<uint16_t>(4 * kRow, 0xffff);
  std::vector<int32_t> query_offsets = {0, 1, 3};
  std::vector<int32_t> key_offsets = {0, 3, 5};
  std::vector<std::byte> workspace = std::vector<std::byte>(size_t{1} << 26);
  kw_attention_arguments good{.size = sizeof(kw_attention_arguments),
                              .q = zeros.data(),
                              .k = zeros.data(),
                              .v = values.data(),
                              .o = o.data(),
                              .workspace = workspace.data(),
                              .workspace_bytes = workspace.size(),
                              .sizes = "batch=2 tokens=4 seq_kv=5",
                              .cu_seqlens_q = query_offsets.data(),
                              .cu_seqlens_k = key_offsets.data()};
};

TEST_F(CRaggedStep, RunsWithItsOwnSchedule) {
  ASSERT_EQ(kw_run_attention(plan.get(), &good, nullptr), KW_OK) << kw_last_error();
  EXPECT_EQ(o, expected());
  good.cu_seqlens_k = nullptr;
  EXPECT_EQ(kw_run_attention(plan.get(), &good, nullptr), KW_ERROR_INPUT);
  EXPECT_THAT(kw_last_error(), HasSubstr("cu_seqlens_k is null"));
}

TEST_F(CRaggedStep, AScheduleNeedsOnlyTheOffsets) {
  ASSERT_EQ(kw_schedule_bytes(resized(plan, good.sizes).get(), &good.schedule_bytes), KW_OK);
  std::vector<std::byte> schedule(good.schedule_bytes);
  kw_attention_arguments bare{.size = sizeof bare,
                              .sizes = good.sizes,
                              .cu_seqlens_q = good.cu_seqlens_q,
                              .cu_seqlens_k = good.cu_seqlens_k,
                              .schedule_bytes = schedule.size()};
  EXPECT_EQ(kw_schedule_attention(plan.get(), &bare, nullptr), KW_ERROR_INPUT);
  EXPECT_THAT(kw_last_error(), HasSubstr("schedule is null"));
  good.schedule = bare.schedule = schedule.data();
  ASSERT_EQ(kw_schedule_attention(plan.get(), &bare, nullptr), KW_OK) << kw_last_error();

  --good.schedule_bytes;
  EXPECT_EQ(kw_run_attention(plan.get(), &good, nullptr), KW_ERROR_INPUT);
  EXPECT_THAT(kw_last_error(), HasSubstr(fmt::format("need {}", schedule.size())));
  EXPECT_THAT(o, Each(0xffff));
  ++good.schedule_bytes;
  ASSERT_EQ(kw_run_attention(plan.get(), &good, nullptr), KW_OK) << kw_last_error();
  EXPECT_EQ(o, expected());
}

}  // namespace
