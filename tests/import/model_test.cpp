#include <map>

#include "import/reading.hpp"

namespace kw::import {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::UnorderedElementsAre;

// A key of `more` overrides the one that is there.
std::string llama(const std::string& more = "") {
  return R"({"model_type": "llama", "torch_dtype": "bfloat16", "hidden_size": 4096, "intermediate_size": 14336,
 "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "pad": null)" +
         (more.empty() ? "" : ", " + more) + "}";
}

// "NxK count" of each GEMM for one token.
std::vector<std::string> layers_of(const std::string& config, int parts = 1) {
  std::vector<std::string> layers;
  for (const ListedProblem& listed : read(config, "in", {.tensor_parallel = parts}).problems) {
    const GemmProblem* gemm = listed.problem.gemm();
    if (gemm != nullptr && gemm->m == 1) layers.push_back(fmt::format("{}x{} {}", gemm->n, gemm->k, listed.count));
  }
  return layers;
}

TEST(ModelConfig, GivesEachGpusShareOfTheLayers) {
  EXPECT_THAT(layers_of(llama()),
              ElementsAre("6144x4096 32", "4096x4096 32", "28672x4096 32", "4096x14336 32", "128256x4096 1"));
  EXPECT_THAT(layers_of(llama(), 4),
              ElementsAre("1536x4096 32", "4096x1024 32", "7168x4096 32", "4096x3584 32", "32064x4096 1"));
  EXPECT_EQ(layers_of(llama(), 16).front(), "512x4096 32");  // Two GPUs hold each KV head.
  EXPECT_EQ(layers_of(llama(R"("head_dim": 256)")).at(1), "4096x8192 32");
  EXPECT_THAT(read(llama()).notices, IsEmpty());
}

TEST(ModelConfig, GivesPrefillAndDecodeWithinTheModelsReach) {
  EXPECT_THAT(
      texts(read(llama(R"("max_position_embeddings": 4096, "sliding_window": 1024)"), "in", {.tensor_parallel = 2})),
      AllOf(Contains("attention batch=1 heads_q=16 heads_kv=4 seq_q=512 seq_kv=512 head_dim=128 dtype=bf16 causal=1"),
            Contains(AllOf(HasSubstr("batch=8 "), HasSubstr("seq_q=1 seq_kv=4096"), HasSubstr("window=1023"))),
            Not(Contains(HasSubstr("seq_kv=8192")))));
  EXPECT_THAT(texts(read(llama(R"("sliding_window": 1024, "use_sliding_window": false)"))),
              Not(Contains(HasSubstr("window"))));
}

TEST(ModelConfig, Fp8LeavesTheHeadAloneAndOtherQuantisationIsNoticed) {
  const std::string fp8 = llama(R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})");
  EXPECT_THAT(texts(read(fp8, "in", {.fnuz = true})),
              AllOf(Contains("gemm m=16 n=6144 k=4096 a=e4m3fnuz w=e4m3fnuz out=bf16 scale=block128"),
                    Contains("gemm m=16 n=128256 k=4096 a=bf16 w=bf16 out=bf16")));
  EXPECT_THAT(read(llama(R"("quantization_config": {"quant_method": "awq"})")).notices,
              ElementsAre(HasSubstr("'awq'")));
}

TEST(ModelConfig, ReadsOtherArchitectures) {
  EXPECT_THAT(layers_of(R"({"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 6, "vocab_size": 50257})"),
              ElementsAre("2304x768 6", "768x768 6", "3072x768 6", "768x3072 6", "50257x768 1"));
  EXPECT_EQ(layers_of(R"({"text_config": )" + llama() + "}"), layers_of(llama()));
  const std::string latent = llama(
      R"("q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
 "n_routed_experts": 64, "num_experts_per_tok": 6, "n_shared_experts": 2, "moe_intermediate_size": 1408,
 "first_k_dense_replace": 2)");
  EXPECT_THAT(layers_of(latent, 2),
              UnorderedElementsAre("2112x4096 32", "3072x1536 32", "4096x512 32", "4096x2048 32", "14336x4096 2",
                                   "4096x7168 2", "64x4096 30", "1408x4096 180", "4096x704 180", "2816x4096 30",
                                   "4096x1408 30", "64128x4096 1"));
  EXPECT_THAT(read(latent).refusals, ElementsAre(HasSubstr("compressed cache")));
}

TEST(ModelConfig, WhatCannotBeSharedOrIsMissingIsAnError) {
  EXPECT_THAT(error_in_file(llama(), {.tensor_parallel = 3}),
              HasSubstr("--tp 3 does not divide the attention heads, 32"));
  EXPECT_THAT(error_in_file(llama(R"("hidden_size": null)")), HasSubstr("hidden_size is missing"));
  EXPECT_THAT(error_in_file(llama(R"("num_key_value_heads": 5)")), HasSubstr("5 KV heads"));
  EXPECT_THAT(error_in_file(R"({"hidden_size": [1)"), HasSubstr("not valid JSON"));
  EXPECT_THAT(error_in_file("{\"a\": " + std::string(1000, '[')), HasSubstr("the limit is 32"));
}

}  // namespace
}  // namespace kw::import
