#include <map>

#include "import/reading.hpp"

namespace kw::import {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;
using testing::UnorderedElementsAre;

// A key of `more` overrides the one that is there.
std::string llama(const std::string& more = "") {
  return R"({"model_type": "llama", "torch_dtype": "bfloat16", "hidden_size": 4096, "intermediate_size": 14336,
 "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "pad": null)" +
         (more.empty() ? "" : ", " + more) + "}";
}

ProblemList served(const std::string& config, const model::Options& options, const char* target = "sm_90a") {
  return Inputs(std::make_unique<LineReader>("in", config)).problems(find_target(target), std::nullopt, options);
}

// "NxK count" of each GEMM for one token.
std::vector<std::string> layers_of(const std::string& config, int parts = 1) {
  std::vector<std::string> layers;
  for (const ListedProblem& listed : served(config, {.tensor_parallel = parts}).problems) {
    const GemmProblem* gemm = listed.problem.gemm();
    if (gemm != nullptr && gemm->m == 1) layers.push_back(fmt::format("{}x{} {}", gemm->n, gemm->k, listed.count));
  }
  return layers;
}

// The keys of each layer of experts for one token, and its count.
std::vector<std::string> experts_of(const std::string& config, const model::Options& options = {}) {
  constexpr std::string_view kStart = "moe tokens=1 ";
  std::vector<std::string> layers;
  for (const ListedProblem& listed : served(config, options).problems) {
    if (listed.text.starts_with(kStart))
      layers.push_back(fmt::format("{} x{}", listed.text.substr(kStart.size()), listed.count));
  }
  return layers;
}

TEST(ModelConfig, GivesEachGpusShareOfTheLayersFusedAndApart) {
  EXPECT_THAT(layers_of(llama()), ElementsAre("6144x4096 32", "4096x4096 64", "1024x4096 64", "28672x4096 32",
                                              "14336x4096 64", "4096x14336 32", "128256x4096 1"));
  EXPECT_THAT(layers_of(llama(), 4), ElementsAre("1536x4096 32", "1024x4096 32", "256x4096 64", "4096x1024 32",
                                                 "7168x4096 32", "3584x4096 64", "4096x3584 32", "32064x4096 1"));
  EXPECT_EQ(layers_of(llama(), 16).front(), "512x4096 32");  // Two GPUs hold each KV head.
  EXPECT_THAT(read(llama()).notices, IsEmpty());
}

TEST(ModelConfig, SharesLatentAttentionExpertsAndLinearAttention) {
  const std::string latent = llama(R"("model_type": "deepseek_v3", "n_routed_experts": 64, "num_experts_per_tok": 6,
 "n_shared_experts": 2, "moe_intermediate_size": 1408, "first_k_dense_replace": 2)");
  EXPECT_THAT(layers_of(latent, 2),
              UnorderedElementsAre("2112x4096 32", "1536x4096 32", "576x4096 32", "3072x1536 32", "4096x512 32",
                                   "4096x2048 32", "14336x4096 2", "7168x4096 4", "4096x7168 2", "64x4096 30",
                                   "2816x4096 30", "1408x4096 60", "4096x1408 30", "64128x4096 1"));
  EXPECT_THAT(read(latent).refusals, IsEmpty());
  EXPECT_THAT(experts_of(latent, {.tensor_parallel = 2}),
              ElementsAre("experts=64 top_k=6 hidden=4096 inner=704 dtype=bf16 w=bf16 x30"));
  EXPECT_THAT(layers_of(R"({"model_type": "qwen3_next"})", 4), IsSupersetOf({"3072x2048 36", "16x2048 36"}));
}

TEST(ModelConfig, GptOssHasItsActivationAndBiasesAndItsShareIsPaddedForMxfp4) {
  const std::string mxfp4 = R"({"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}})";
  const std::string sizes = "experts=128 top_k=4 hidden=2880 inner=";
  EXPECT_THAT(
      experts_of(R"({"model_type": "gpt_oss"})"),
      ElementsAre(sizes + "2880 dtype=bf16 w=bf16 activation=swiglu_oai bias=1 trans_gate_up=1 trans_down=1 x36"));
  EXPECT_THAT(experts_of(mxfp4, {.tensor_parallel = 4}),
              ElementsAre(sizes + "736 dtype=bf16 w=mxfp4 activation=swiglu_oai preshuffled=1 bias=1 x36"));
  EXPECT_THAT(served(mxfp4, {.tensor_parallel = 4}).notices, Contains(HasSubstr("720, which is padded to 736")));
}

TEST(ModelConfig, ExpertsThatNoKernelComputesAreGemmsAndTheReasonIsGiven) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("model_type": "mixtral", "hidden_act": "relu")", "has hidden_act 'relu'"},
      {R"("model_type": "gpt_oss", "swiglu_limit": 10.0)", "has swiglu_limit '10.0'"},
      {R"("model_type": "llama4_text", "num_experts_per_tok": 2)", "scale the experts' inputs"},
      {R"("model_type": "mixtral", "num_experts_per_tok": 65)", "top_k=65"},
      {R"("model_type": "mixtral", "quantization_config": {"quant_method": "fp8", "ignored_layers": ["down_proj"]})",
       "in two formats"}};
  for (const auto& [change, reason] : cases) {
    EXPECT_THAT(experts_of(llama(change)), IsEmpty()) << change;
    EXPECT_THAT(layers_of(llama(change)), Contains(StartsWith("28672x4096 "))) << change;
    EXPECT_THAT(read(llama(change)).notices, ElementsAre(AllOf(HasSubstr("and not as moe"), HasSubstr(reason))));
    EXPECT_THAT(read(llama(change)).refusals, IsEmpty()) << change;
  }
}

TEST(ModelConfig, GivesPrefillAndDecodeWithinTheModelsReach) {
  const std::string windowed = R"("max_position_embeddings": 4096, "sliding_window": 1024)";
  const std::string heads = "attention batch=1 heads_q=16 heads_kv=4 ";
  EXPECT_THAT(texts(served(llama(windowed + R"(, "model_type": "mistral")"), {.tensor_parallel = 2})),
              AllOf(IsSupersetOf({heads + "seq_q=512 seq_kv=512 head_dim=128 dtype=bf16 causal=1",
                                  heads + "seq_q=1 seq_kv=4096 head_dim=128 dtype=bf16 window=1023 kv_lens=1",
                                  heads + "seq_q=1 seq_kv=4096 head_dim=128 dtype=bf16",
                                  heads + "seq_q=1 seq_kv=4096 head_dim=128 dtype=bf16 bias=1 head_stride_bias=0"}),
                    Not(Contains(HasSubstr("seq_kv=8192")))));
  EXPECT_THAT(texts(read(llama(windowed))), Not(Contains(HasSubstr("window"))));  // Llama has no such key.
}

TEST(ModelConfig, Fp8LeavesTheHeadAloneAndOtherQuantisationIsNoticed) {
  const std::string fp8 = llama(R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})");
  EXPECT_THAT(texts(read(fp8, "in", {.fnuz = true})),
              AllOf(Contains("gemm m=16 n=6144 k=4096 a=e4m3fnuz w=e4m3fnuz out=bf16 scale=block128"),
                    Contains("gemm m=16 n=128256 k=4096 a=bf16 w=bf16 out=bf16")));
  EXPECT_THAT(read(llama(R"("quantization_config": {"quant_method": "awq", "version": "gemv"})")).notices,
              ElementsAre(HasSubstr("awq with version=gemv")));
  EXPECT_THAT(read(llama(R"("quantization_config": {"quant_method": "compressed-tensors", "format": "x"})")).notices,
              ElementsAre(HasSubstr("without config_groups")));
}

TEST(ModelConfig, APatternThatBacktracksIsMatchedInTimeAndABrokenOneIsAnError) {
  const auto ignoring = [](const std::string& pattern) {
    return llama(R"("quantization_config": {"quant_method": "compressed-tensors", "ignore": ["re:)" + pattern + "\"]}");
  };
  EXPECT_EQ(layers_of(ignoring("(.*)*(.*)*!")), layers_of(llama()));
  EXPECT_THAT(error_in_file(ignoring("(")), HasSubstr("the pattern '(' cannot be read"));
  EXPECT_THAT(error_in_file(ignoring(std::string(2000, '('))), HasSubstr("the limit is 1000"));
}

TEST(ModelConfig, WhatOnlyItsModulesCanTellIsReferredToThem) {
  for (const char* change : {R"("model_type": "jamba")", R"("model_type": "llava")",
                             R"("model_type": "llava", "text_config": {"model_type": "jamba"})",
                             R"("is_causal": false)", R"("per_layer_config": {"3": {"intermediate_size": 64}})",
                             R"("model_type": "gemma4_text", "per_layer_config": {"3": {"skip": ["mlp"]}})",
                             R"("model_type": "gemma3_text", "use_bidirectional_attention": true)",
                             R"("model_type": "gpt2", "add_cross_attention": true)",
                             R"("model_type": "qwen3", "num_hidden_layers": 1, "layer_types": ["conv"])"})
    EXPECT_THAT(error_in_file(llama(change)), HasSubstr("kernwright.problems_of")) << change;
}

TEST(ModelConfig, WhatCannotBeSharedOrIsMissingIsAnError) {
  EXPECT_THAT(error_of(ErrorKind::input, [] { layers_of(llama(), 3); }),
              HasSubstr("--tp 3 does not divide the attention heads, 32"));
  EXPECT_THAT(error_in_file(llama(R"("model_type": null)")), HasSubstr("model_type is missing"));
  EXPECT_THAT(error_in_file(llama(R"("hidden_size": null)")), HasSubstr("hidden_size is missing"));
  EXPECT_THAT(error_in_file(llama(R"("num_key_value_heads": 5)")), HasSubstr("5 KV heads"));
  EXPECT_THAT(error_in_file(llama(R"("model_type": "mixtral", "num_local_experts": 0)")),
              HasSubstr("num_local_experts is missing or 0"));
  EXPECT_THAT(error_in_file(llama(R"("model_type": "qwen3", "layer_types": ["full_attention"])")),
              HasSubstr("layer_types has 1 entries, for 32 layers"));
  EXPECT_THAT(error_of(ErrorKind::input, [] { served("gemm m=1 n=1 k=1", {.quantise = model::Quantise::fp8}); }),
              HasSubstr("--quantise is for a model's config.json"));
  EXPECT_THAT(error_in_file(R"({"hidden_size": [1)"), HasSubstr("not valid JSON"));
  EXPECT_THAT(error_in_file("{\"a\": " + std::string(1000, '[')), HasSubstr("the limit is 32"));
}

}  // namespace
}  // namespace kw::import
