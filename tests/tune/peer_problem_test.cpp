#include "tune/peer_problem.hpp"

#include <gtest/gtest.h>

#include "problem/problem.hpp"

namespace kw::tune {
namespace {

// The keys after the sizes.
std::string peer_of(const std::string& keys) {
  const std::string sizes = "gemm m=8 n=256 k=640 ";
  const std::optional<GemmProblem> peer = peer_problem(*parse_problem(sizes + keys).gemm());
  return peer ? to_text(*peer).substr(sizes.size()) : "none";
}

TEST(PeerProblem, LaysScalesOutAsTheLibraryReadsThem) {
  EXPECT_EQ(peer_of("a=e4m3 scale=row lda_scale=3"), "a=e4m3 w=e4m3 out=bf16 scale=row");
  EXPECT_EQ(peer_of("a=e4m3 scale=block128 trans_w_scale=1"),
            "a=e4m3 w=e4m3 out=bf16 scale=block128 trans_a_scale=1 ldw_scale=8");
}

TEST(PeerProblem, DequantisedWeightsAreSharedOnlyIfTheirScalesAre) {
  EXPECT_EQ(peer_of("a=bf16 w=mxfp4 preshuffled=1 batch=2 stride_w=0"), "a=bf16 w=bf16 out=bf16 batch=2 stride_w=0");
  EXPECT_EQ(peer_of("a=bf16 w=mxfp4 batch=2 stride_w=0"), "a=bf16 w=bf16 out=bf16 batch=2");
}

TEST(PeerProblem, NarrowWeightsAreDequantisedToTheTypeOfA) {
  EXPECT_EQ(peer_of("a=f16 w=int4 zeros=1"), "a=f16 w=f16 out=f16");
  EXPECT_EQ(peer_of("a=bf16 w=e4m3 scale=block128"), "a=bf16 w=bf16 out=bf16");
}

TEST(PeerProblem, F32InputsStayAsTheyAreAndNeedAnF32Output) {
  EXPECT_EQ(peer_of("a=f32 trans_a=1"), "a=f32 w=f32 out=f32 trans_a=1");
  EXPECT_EQ(peer_of("a=f32 out=bf16"), "none");
}

TEST(PeerProblem, ThereIsNoneForWhatTheLibraryLacks) {
  for (const char* keys : {"preshuffled=aiter", "a=e4m3 preshuffled=aiter", "a=e4m3 a_scale=row w_scale=tensor",
                           "a=e4m3 scale=row batch=2", "a=i8", "a=i8 scale=row", "a=mxfp8", "a=mxfp8 w=mxfp4",
                           "a=mxfp4", "w=int4 reordered=1", "w=nvfp4 scale=tensor", "a=e4m3 scale=row quantise=bf16"})
    EXPECT_EQ(peer_of(keys), "none") << keys;
}

}  // namespace
}  // namespace kw::tune
