#include "import/reading.hpp"

namespace kw::import {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

constexpr std::string_view kSizes = "moe tokens=16 experts=8 top_k=2 hidden=512 inner=256 ";

// `cells` go from act_type to doweight_stage1, and on under `more` columns.
std::string table(std::string_view cells, std::string_view more = "") {
  return fmt::format(
      "token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1,doweight_stage1{}\n"
      "16,512,256,8,2,{}\n",
      more, cells);
}

std::string keys_of(std::string_view cells, std::string_view more = "") {
  const std::string outcome = outcome_of(table(cells, more));
  return outcome.starts_with(kSizes) ? outcome.substr(kSizes.size()) : outcome;
}

TEST(AiterFmoe, EachQuantisationHasItsScales) {
  const auto quantised = [](const char* a, const char* w, const char* kind) {
    return keys_of(fmt::format("ActivationType.Silu,torch.bfloat16,torch.{},torch.{},QuantType.{},1,0", a, w, kind));
  };
  EXPECT_EQ(quantised("bfloat16", "bfloat16", "No"), "dtype=bf16 w=bf16 preshuffled=1");
  EXPECT_EQ(quantised("int8", "int8", "per_Tensor"), "dtype=bf16 w=i8 scale=tensor preshuffled=1");
  EXPECT_EQ(quantised("float8_e4m3fn", "float8_e4m3fn", "per_Token"), "dtype=bf16 w=e4m3 scale=row preshuffled=1");
  EXPECT_EQ(quantised("float8_e4m3fnuz", "float8_e4m3fnuz", "per_1x128"),
            "dtype=bf16 w=e4m3 scale=block128 preshuffled=1");
  EXPECT_EQ(quantised("bfloat16", "float4_e2m1fn_x2", "per_1x32"), "dtype=bf16 w=mxfp4 preshuffled=1");
}

TEST(AiterFmoe, TheActivationDependsOnTheGate) {
  EXPECT_EQ(keys_of("ActivationType.Gelu,torch.float16,,,,1,0"), "dtype=f16 w=f16 activation=geglu preshuffled=1");
  EXPECT_EQ(keys_of("Gelu,,,,,0.0,0.0"), "dtype=bf16 w=bf16 activation=gelu preshuffled=1");
  EXPECT_EQ(keys_of("ActivationType.Swiglu,,,,,True,False"), "dtype=bf16 w=bf16 activation=swiglu_oai preshuffled=1");
}

TEST(AiterFmoe, WhatHasNoKernelsIsRefusedByItsColumn) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"q_dtype_a", "Silu,bf16,torch.float4_e2m1fn_x2,torch.float4_e2m1fn_x2,per_1x32,1,0"},
      {"q_dtype_a", "Silu,bf16,torch.bfloat16,torch.float8_e4m3fn,per_1x128,1,0"},
      {"q_dtype_w", "Silu,bf16,torch.float8_e4m3fn,torch.int4,per_Token,1,0"},
      {"q_type", "Silu,bf16,torch.float8_e4m3fn,torch.float8_e4m3fn,per_1x32,1,0"},
      {"q_type", "Silu,bf16,torch.int8,torch.int8,,1,0"},
      {"q_type", "Silu,bf16,torch.int8,torch.int8,per_256x128,1,0"},
      {"act_type", "ActivationType.Situ,,,,,1,0"},
      {"act_type", "Swiglu,,,,,0,0"},
      {"doweight_stage1", "Silu,,,,,1,1"}};
  for (const auto& [column, cells] : cases)
    EXPECT_THAT(keys_of(cells), StartsWith(fmt::format("in:2: {} is ", column)));
  for (const std::string column : {"hidden_pad", "shared_expert_id", "has_bias"})
    EXPECT_THAT(keys_of("Silu,,,,,1,0,1", "," + column), AllOf(StartsWith("in:2: "), HasSubstr(column)));
}

TEST(AiterFmoe, ATunedTableIsReadWithoutNoticesAndItsRepeatsAreCounted) {
  const std::string row = "256,16,512,256,8,2,ActivationType.Silu,32,0,3.5,stage1_fp8,0.0%,9.1,0,\n";
  const ProblemList list = read(
      "cu_num,token,model_dim,inter_dim,expert,topk,act_type,block_m,ksplit,us1,kernelName1,err1,us,hidden_pad,_tag\n" +
          row + row,
      "a8w8_a4w4_tuned_fmoe.csv");
  ASSERT_THAT(texts(list), ElementsAre(StartsWith(kSizes)));
  EXPECT_EQ(list.problems.front().count, 2);
  EXPECT_THAT(list.notices, IsEmpty());
}

TEST(AiterFmoe, ASizeThatBreaksARuleLosesOnlyItsRowAndOneThatIsNoNumberIsAnError) {
  const std::string header = "token,model_dim,inter_dim,expert,topk\n";
  const ProblemList list = read(header + "1,512,100,8,2\n1,512,256,8,0\n16,512,256,8,2\n");
  EXPECT_THAT(texts(list), ElementsAre(StartsWith(kSizes)));
  EXPECT_THAT(list.refusals, ElementsAre(HasSubstr("inner=100"), HasSubstr("top_k=0")));
  EXPECT_THAT(error_in_file(header + "1,512,,8,2\n"), AllOf(StartsWith("in:2: "), HasSubstr("inter_dim")));
}

}  // namespace
}  // namespace kw::import
