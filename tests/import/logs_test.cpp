// The column-major sources: hipBLASLt, rocBLAS, cuBLASLt and TunableOp.
#include "import/reading.hpp"
#include "import/samples.hpp"

namespace kw::import {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

std::string keys_of_command(const std::string& flags) {
  const std::string outcome = outcome_of("hipblaslt-bench -m 64 -n 16 -k 256 --transA T " + flags);
  return outcome.starts_with("gemm m=16 n=64 k=256 ") ? outcome.substr(outcome.find("a=")) : outcome;
}

std::string trace(const std::string& type, const std::string& compute, const std::string& pointer = "0X7F00") {
  return fmt::format(
      "[2026-01-01 00:00:00][cublasLt][7][Trace][cublasLtMatmul] A={2} Adesc=[type={0} rows=256 cols=128 ld=256] "
      "B=0X7F00 Bdesc=[type={0} rows=256 cols=16 ld=256] C=0X0 Cdesc=[type=R_16BF rows=128 cols=16 ld=128] D=0X7F00 "
      "Ddesc=[type=R_16BF rows=128 cols=16 ld=128] computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T "
      "{1}] "
      "algo=[algoId=6] workSpace=0X0 workSpaceSizeInBytes=0 beta=0 outOfPlace=1 stream=0X0\n",
      type, compute, pointer);
}

TEST(Hipblaslt, ALinearLayerIsTransposedAWithTokensAsN) {
  EXPECT_EQ(keys_of_command(""), "a=f16 w=f16 out=f16");
  EXPECT_EQ(keys_of_command("-r bf16_r --d_type f32_r --bias_type f16_r"), "a=bf16 w=bf16 out=f32");
  EXPECT_EQ(keys_of_command("--alpha 2 --beta 0.5 --ldc 80 --bias_vector --activation_type gelu"),
            "a=f16 w=f16 out=f16 ldc=80 alpha=2 beta=0.5 bias=1 activation=gelu_tanh");
}

TEST(Hipblaslt, ScalesAreReadInEverySpelling) {
  const std::string fp8 = "--a_type f8_r --b_type f8_r ";
  for (const char* flags : {"--scaleA --scaleB", "--scaleA s --scaleB s", "--scaleA 1 --scaleB=1"})
    EXPECT_EQ(keys_of_command(fp8 + flags), "a=e4m3 w=e4m3 out=f16 scale=tensor") << flags;
  EXPECT_EQ(keys_of_command(fp8 + "--scaleA v --scaleB 2"), "a=e4m3 w=e4m3 out=f16 scale=row");
  EXPECT_EQ(keys_of_command(fp8 + "--scaleA 3 --scaleB 3"), "a=mxfp8 w=mxfp8 out=f16");
}

TEST(Hipblaslt, WhatWeLackIsNamed) {
  for (const char* flags : {"--use_e", "--scaleD 1", "--activation_type clamp", "-r f64_r"})
    EXPECT_THAT(keys_of_command(flags), AllOf(StartsWith("in:1: "), HasSubstr("no kernels"))) << flags;
}

TEST(Hipblaslt, GroupedProductsThatDifferOnlyInNAreOneGroupedGemm) {
  std::string logged = "hipblaslt-bench --api_method cpp --grouped_gemm";
  for (const int n : {5, 0, 30})
    logged += fmt::format(" -m 64 -n {} -k 256 --lda 256 --ldb 272 --ldc 64 --ldd 64 --stride_b {}", n, 272 * n);
  EXPECT_EQ(outcome_of(logged + " --transA T --batch_count 1 -r bf16_r --bias_vector"),
            "gemm m=35 n=64 k=256 groups=3 a=bf16 w=bf16 out=bf16 lda=272 bias=1");
  const std::string four = "gemm m=64 n=64 k=256 groups=4 a=f16 w=f16 out=f16";
  EXPECT_EQ(keys_of_command("--grouped_gemm -m 64 -m 64 -m 64"), four);
  EXPECT_EQ(outcome_of("transA,transB,grouped_gemm,m,n,k\nT,N,4,64,16,256\n"), four);
  EXPECT_EQ(outcome_of("- { function: matmul, M: 64, N: 16, K: 256, transA: T, grouped_gemm: 4 }"), four);
  EXPECT_EQ(keys_of_command("--grouped_gemm -n 8 --a_type f8_fnuz_r --b_type f8_fnuz_r --scaleA 2 --scaleB 2"),
            "gemm m=24 n=64 k=256 groups=2 a=e4m3 w=e4m3 out=f16 scale=row");
}

TEST(Hipblaslt, OtherGroupedProductsAreRefusedByWhatIsInTheWay) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"-m 32", "m differs"},     {"-k 128", "k differs"},        {"--lda 256 --lda 512", "lda differs"},
      {"--beta 1", "beta"},       {"--batch_count 2", "batch=2"}, {"-r f32_r", "a=f32"},
      {"--transB T", "trans_a=1"}};
  for (const auto& [flags, reason] : cases)
    EXPECT_THAT(keys_of_command("--grouped_gemm -n 8 " + flags), StartsWith("in:1: " + reason));
  EXPECT_THAT(error_in_file("hipblaslt-bench --grouped_gemm --alpha 1 --alpha 2"), HasSubstr("alpha is given twice"));
  EXPECT_THAT(error_in_file("hipblaslt-bench -n 1 -n 2"), HasSubstr("n is given twice"));
}

TEST(Hipblaslt, NoSettingThatChangesTheCallIsDropped) {
  for (const char* flags : {"--swizzleA", "--batch_mode 1", "--alphai 0.5", "--uniform_summation_order on",
                            "--bias_vector --batch_count 2 --bias_stride 64",
                            "--activation_type relu --activation_arg2 6", "--transposeB T", "--of_a_later_release"})
    EXPECT_THAT(keys_of_command(flags), StartsWith("in:1: ")) << flags;
  EXPECT_EQ(keys_of_command("--c_equal_d --ldc 80"), "a=f16 w=f16 out=f16 ldd=80");
  EXPECT_THAT(outcome_of("- { function: matmul, M: 1, N: 2, K: 8, swizzle_a: true }"), HasSubstr("swizzled"));
}

TEST(Hipblaslt, SettingsThatAreOffOrOnlyTimeTheCallChangeNothing) {
  const ProblemList list = read(
      "hipblaslt-bench -m 64 -n 16 -k 32 --transA T --alphai 0.000000 --batch_mode 0 --bias_stride 0 --adaptive "
      "--activation_arg2 inf --sm_count_target 64 --of_a_later_release 0");
  EXPECT_THAT(texts(list), ElementsAre("gemm m=16 n=64 k=32 a=f16 w=f16 out=f16"));
  EXPECT_THAT(list.notices, ElementsAre(HasSubstr("'of_a_later_release' is not known")));
}

TEST(Hipblaslt, ATablesRowIsRefusedForAnyColumnThatMayChangeIt) {
  const ProblemList list = read(
      "[0]:transA,transB,batch_count,m,n,k,swizzle_a,new,avg-freq_0,us,batch,status,layer\n"
      "T,N,1,64,16,32,0,0,1900,3.5,40,stable,7\nT,N,1,64,16,32,1,0,1900,3.5,40,stable,7\n"
      "T,N,1,64,16,32,0,2,1900,3.5,40,stable,7\n");
  EXPECT_THAT(texts(list), ElementsAre("gemm m=16 n=64 k=32 a=f16 w=f16 out=f16"));
  EXPECT_THAT(list.refusals, ElementsAre(StartsWith("in:3: swizzleA is set"), StartsWith("in:4: the setting 'new'")));
}

TEST(Hipblaslt, AnEmptyCellIsNotTakenForTheDefault) {
  EXPECT_THAT(outcome_of("transA,transB,m,n,k,a_type,us\nT,N,1,2,8,,3.5\n"), HasSubstr("under a_type is empty"));
}

TEST(Hipblaslt, AStrideThatItWouldRaiseIsRaisedWithANotice) {
  const std::string command = "hipblaslt-bench -m 4 -n 2 -k 8 --transA T --batch_count 3 --stride_a 0";
  EXPECT_THAT(read(command).notices, ElementsAre(HasSubstr("stride_a is less than a matrix")));
  EXPECT_THAT(outcome_of(command + " --any_stride"), HasSubstr("stride_w=0"));
}

TEST(Hipblaslt, RepeatsAndCallCountsAddUpAmongAProgramsOutput) {
  const ProblemList list = read(
      "loading\nhipblaslt-bench -m 64 -n 16 -k 32 --transA T --solution_index 5\ndone\n"
      "hipblaslt-bench -m 64 -n 16 -k 32 --transA T --solution_index 5\n" +
      std::string(kSamples[4]));
  ASSERT_EQ(list.problems.size(), 1U);
  EXPECT_EQ(list.problems[0].count, 9);
  EXPECT_THAT(list.notices, ElementsAre("in:1: this line holds no call, and is skipped, as are 1 more."));
}

TEST(Hipblaslt, ATableOfResultsIsNotTakenForARowMajorCsv) {
  EXPECT_EQ(outcome_of(std::string(kSamples[5])), "gemm m=16 n=64 k=32 a=bf16 w=bf16 out=bf16 ldw=40");
}

TEST(Hipblaslt, ALastLineThatIsCutShortLosesOnlyItself) {
  const ProblemList list = read(std::string(kSamples[4]) + "- { function: matmul, M: 6");
  EXPECT_EQ(list.problems.size(), 1U);
  EXPECT_THAT(list.refusals, ElementsAre(StartsWith("in:2: the last line seems to be cut short")));
  EXPECT_THAT(error_in_file("- { function: matmul, M: 6\n" + std::string(kSamples[4])), StartsWith("in:1: "));
}

TEST(Rocblas, TheFunctionTellsTheTypeAndDIsC) {
  EXPECT_THAT(
      texts(read(std::string(kSamples[11]))),
      ElementsAre("gemm m=16 n=64 k=32 a=f16 w=f16 out=f16 batch=2 ldd=80", "gemm m=16 n=64 k=32 a=f32 w=f32 out=f32"));
  EXPECT_EQ(outcome_of(
                "./rocblas-bench -f gemm_strided_batched_ex --transposeA T --transposeB N -m 64 -n 16 -k 32 --alpha 1 "
                "--a_type bf16_r --lda 32 --stride_a 0 --b_type bf16_r --ldb 32 --stride_b 512 --beta 0 --c_type f32_r "
                "--ldc 64 --batch_count 3 --compute_type f32_r --algo 0 --solution_index 0 --flags 0"),
            "gemm m=16 n=64 k=32 a=bf16 w=bf16 out=f32 batch=3 stride_w=0");
  EXPECT_THAT(read("rocblas-bench -f gemm --math_mode 1").notices, ElementsAre(HasSubstr("xf32_r")));
}

TEST(Rocblas, WhatIsNoStridedGemmOrNamesNoTypeIsRefused) {
  for (const auto& [text, reason] : std::map<std::string, std::string>{
           {"rocblas-bench -f gemm_batched_ex --batch_count 2", "'gemm_batched_ex'"},
           {"rocblas-bench -f gemm_ex --flags 4", "'flags' is '4'"},
           {"- { rocblas_function: \"rocblas_dgemm\", M: 1, N: 2, K: 3 }", "f64_r"},
           {"- { rocblas_function: \"rocblas_sgemv\", transA: 'N', M: 1, N: 2 }", "'rocblas_sgemv'"},
           {"transA,transB,M,N,K,rocblas-Gflops,us\nT,N,1,2,3,9.5,3.5", "--log_datatype"}})
    EXPECT_THAT(outcome_of(text), HasSubstr(reason));
}

TEST(TunableOp, ItsBlasParametersAddWhatItsNameLeavesOut) {
  EXPECT_EQ(outcome_of("GemmStridedBatchedTunableOp_Half_TN,tn_64_16_32_B_3_ld_32_32_64,Default,0.1,BLAS_PARAMS: - { "
                       "function: matmul, stride_a: 0, stride_b: 512, stride_c: 1024, alpha: 0.5000, beta: 1.0000 }"),
            "gemm m=16 n=64 k=32 a=f16 w=f16 out=f16 batch=3 stride_w=0 alpha=0.5 beta=1");
  const std::string start = "GemmAndBiasTunableOp_Half_TN,tn_64_16_32,BLAS_PARAMS: - { function: matmul, ";
  EXPECT_THAT(outcome_of(start + "activation: GELU }"), HasSubstr("bias=1 activation=gelu_tanh"));
  EXPECT_THAT(outcome_of(start + "swizzleA: true }"), StartsWith("in:1: the setting 'swizzleA'"));
}

TEST(TunableOp, ReadsEveryOperatorWithOrWithoutResults) {
  EXPECT_THAT(texts(read(std::string(kSamples[6]))),
              ElementsAre("gemm m=16 n=64 k=32 a=f16 w=f16 out=f16 batch=3 trans_a=1 trans_w=1",
                          "gemm m=16 n=64 k=32 a=e5m2 w=e4m3 out=bf16 scale=row bias=1 bias_type=f16"));
  EXPECT_EQ(
      outcome_of("GemmAndBiasTunableOp_float_TN,tn_64_16_32,BLAS_PARAMS: - { function: matmul, M: 1, N: 1, K: 1 }"),
      "gemm m=16 n=64 k=32 a=f32 w=f32 out=f32 bias=1");
}

TEST(TunableOp, WhatIsUnknownIsNamedAndNotGuessed) {
  EXPECT_THAT(outcome_of("GemmTunableOp_double_TN,tn_1_2_3"), HasSubstr("'double'"));
  EXPECT_THAT(outcome_of("GemmTunableOp_Half_TN,tn_1_2_3_ld_3_3_1_mx_1"), HasSubstr("'mx_1'"));
  EXPECT_THAT(read("GemmTunableOp_tf32_TN,tn_1_2_3").notices, ElementsAre(HasSubstr("tf32")));
  EXPECT_THAT(error_in_file("GemmTunableOp_Half_TN,nn_1_2_3\n"), HasSubstr("'nn'"));
}

TEST(CublasLt, CountsTracesWhateverTheirPointersButKeepsTheirAlignment) {
  const ProblemList list =
      read(trace("R_16BF", "") + "[2026-01-01 00:00:00][cublasLt][7][Api][cublasLtMatmul] A=0X1\n" +
           trace("R_16BF", "", "0XABC0") + trace("R_16BF", "", "0XABCC"));
  EXPECT_THAT(texts(list), ElementsAre("gemm m=16 n=128 k=256 a=bf16 w=bf16 out=bf16",
                                       "gemm m=16 n=128 k=256 a=bf16 w=bf16 out=bf16 align_w=4"));
  EXPECT_EQ(list.problems[0].count, 2);
  EXPECT_THAT(list.notices, IsEmpty());
}

TEST(CublasLt, ReadsScalesAndEpilogues) {
  EXPECT_THAT(outcome_of(trace("R_8F_E4M3", "aScalePointer=0x70 bScalePointer=0x70 fastAccumulationFlag=1")),
              AllOf(HasSubstr("scale=tensor"), HasSubstr("fast_accum=1")));
  EXPECT_THAT(outcome_of(trace("R_8F_E4M3", "aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F")),
              AllOf(HasSubstr("scale=block128"), HasSubstr("trans_a_scale=1")));
  EXPECT_THAT(outcome_of(trace("R_16BF", "epilogue=EPILOGUE_RELU_BIAS")), HasSubstr("bias=1 activation=relu"));
  EXPECT_THAT(outcome_of(trace("R_16BF", "epilogue=EPILOGUE_GELU_AUX")), StartsWith("in:1: there are no kernels"));
}

TEST(CublasLt, NoKeyThatChangesTheCallIsDropped) {
  for (const std::string key :
       {"transc=OP_T", "fillMode=MODE_LOWER", "dOutScalePointer=0x70", "cScaleMode=VEC32_UE8M0"})
    EXPECT_THAT(outcome_of(trace("R_16BF", key)), AllOf(StartsWith("in:1: "), HasSubstr(key.substr(0, key.find('=')))));
  EXPECT_THAT(outcome_of(trace("R_16BF planeOffsetBytes=4096", "")), HasSubstr("'planeOffsetBytes' of Adesc"));
  EXPECT_THAT(outcome_of(trace("R_16BF", "emulationDesc=[strategy=STRATEGY_EAGER] epilogue=EPILOGUE_RELU")),
              HasSubstr("activation=relu"));
}

TEST(CublasLt, ARefusedCallIsNamedOnceWithItsRepeats) {
  const std::string call = trace("R_64F", "");
  EXPECT_THAT(read(call + call + call).refusals, ElementsAre(HasSubstr("The same call is on 2 more lines.")));
}

}  // namespace
}  // namespace kw::import
