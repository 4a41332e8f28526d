#include "problem/gemm_text.hpp"

#include "errors.hpp"

namespace kw {
namespace {

using testing::HasSubstr;

TEST(ProblemLine, SpellingsOfOneProblemGiveOneText) {
  for (const char* line : {"gemm m=2 n=3 k=4", " gemm  k=4 n=3\tm=2 batch=1 lda=4 alpha=1.0 beta=0 ldc=9 bias=0",
                           "gemm m=2 n=3 k=4 w=bf16 stride_a=99 align_a=256 activation=none"}) {
    EXPECT_EQ(to_text(parse_problem(line)), "gemm m=2 n=3 k=4 a=bf16 w=bf16 out=bf16");
  }
}

TEST(ProblemLine, EveryKeySurvivesARoundTrip) {
  const std::string line =
      "gemm m=2 n=3 k=4 a=f16 w=f16 out=f32 batch=5 trans_a=1 lda=6 stride_a=0 align_a=2 trans_w=1 ldw=7 stride_w=99 "
      "align_w=4 ldc=8 stride_c=0 ldd=9 stride_d=20 align_d=8 alpha=0.1 beta=-2 c=f16 bias=1 bias_type=f16 "
      "activation=silu";
  EXPECT_EQ(to_text(parse_problem(line)), line);
}

TEST(ProblemLine, OutputsThatOverlapAreRefusedAndThoseThatInterleaveAreNot) {
  EXPECT_THAT(error_of(ErrorKind::input, [] { parse_problem("gemm m=2 n=4 k=1 batch=2 stride_d=7"); }),
              HasSubstr("overlap"));
  EXPECT_EQ(parse_problem("gemm m=2 n=4 k=1 batch=2 stride_d=4 ldd=8").tensors().at("d").span(), 16);
}

TEST(ProblemLine, AKnownTypeWithoutKernelsIsUnsupportedNotMalformed) {
  EXPECT_THAT(error_of(ErrorKind::unsupported, [] { parse_problem("gemm m=1 n=1 k=32 a=mxfp4"); }), HasSubstr("mxfp4"));
  EXPECT_THAT(error_of(ErrorKind::input, [] { parse_problem("gemm m=1 n=1 k=32 a=mxfp5"); }), HasSubstr("mxfp5"));
}

}  // namespace
}  // namespace kw
