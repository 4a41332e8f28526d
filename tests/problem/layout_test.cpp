#include <gmock/gmock.h>

#include "problem/problem.hpp"

namespace kw {
namespace {

Matrix tensor_of(const std::string& line, const std::string& name) { return parse_problem(line).tensors().at(name); }

TEST(AiterLayout, WeightsLieInTilesOf16RowsBy16Bytes) {
  for (const std::string keys : {"k=128 a=i8", "k=128 a=e4m3", "k=256 a=mxfp4"}) {
    const Matrix w = tensor_of("gemm m=1 n=32 preshuffled=aiter " + keys, "w");
    EXPECT_EQ(w.offset(0, 1, 0), 16);
    EXPECT_EQ(w.offset(0, 0, 16), 256);
    EXPECT_EQ(w.offset(0, 16, 0), 2048);
    EXPECT_EQ(w.offset(0, 17, 35), 2579);
  }
  EXPECT_EQ(tensor_of("gemm m=1 n=32 k=128 preshuffled=aiter", "w").offset(0, 17, 35), 2048 + 4 * 128 + 8 + 3);
}

TEST(AiterLayout, ScalesLieInTilesOf32RowsBy8) {
  const Matrix scales = tensor_of("gemm m=64 n=1 k=512 a=mxfp4 shuffle_a_scale=aiter", "a_scale");
  EXPECT_EQ(scales.offset(0, 0, 1), 64);
  EXPECT_EQ(scales.offset(0, 0, 4), 2);
  EXPECT_EQ(scales.offset(0, 1, 0), 4);
  EXPECT_EQ(scales.offset(0, 16, 0), 1);
  EXPECT_EQ(scales.offset(0, 0, 8), 256);
  EXPECT_EQ(scales.offset(0, 32, 0), 512);
  EXPECT_EQ(scales.offset(0, 49, 13), 839);
}

TEST(AiterLayout, PaddingCountsTowardsTheSize) {
  EXPECT_EQ(tensor_of("gemm m=1 n=17 k=20 a=i8 preshuffled=aiter", "w").bytes(), 32 * 32);
  EXPECT_EQ(tensor_of("gemm m=1 n=33 k=288 a=mxfp8 shuffle_w_scale=aiter", "w_scale").bytes(), 64 * 16);
}

TEST(ScaleLayout, PartialBlocksHaveScalesOfTheirOwn) {
  const std::string line = "gemm m=5 n=129 k=257 a=e4m3 scale=block128";
  EXPECT_EQ(tensor_of(line, "a_scale").span(), 5 * 3);
  EXPECT_EQ(tensor_of(line, "w_scale").span(), 2 * 3);
}

}  // namespace
}  // namespace kw
