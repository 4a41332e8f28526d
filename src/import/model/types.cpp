// A setting is read from its key if the type gives it one and the config has it. Otherwise it has the type's default,
// or is absent. `none` takes a key or a default away. To add a type, add a row here and its name to docs/models.md:
// tests/python/test_model_types.py then compares it with the model's own modules.
#include "import/model/types.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace kw::import::model {
namespace {

struct Row {
  std::string_view name;
  std::string_view like;  // Traits and types, of which a later one overrides an earlier.
  std::string_view defaults;
  std::string_view keys;
};

// Every type starts from this. The defaults are names of modules, which a quantisation may list.
constexpr Row kDecoder = {
    "", "",
    "stack=model.layers attention=self_attn out=o_proj mlp=mlp gating=separate up=up_proj down=down_proj head=lm_head",
    "vocabulary=vocab_size hidden=hidden_size width=intermediate_size layers=num_hidden_layers "
    "heads=num_attention_heads kv_heads=num_key_value_heads head_dim=head_dim longest=max_position_embeddings "
    "qkv_bias=attention_bias out_bias=attention_bias causal=is_causal"};

constexpr auto kTraits = std::to_array<Row>({
    {"unbiased", "", "", "qkv_bias=none out_bias=none"},
    {"biased", "unbiased", "qkv_bias=1 out_bias=1 mlp_bias=1", ""},
    {"mlp_bias", "", "", "mlp_bias=mlp_bias"},
    {"use_bias", "", "", "qkv_bias=use_bias out_bias=use_bias mlp_bias=use_bias"},
    {"ungated", "", "gating=none", ""},
    {"one_gate_up", "", "gating=fused up=gate_up_proj", ""},

    // `qkv` names the one module that stands for three.
    {"full_heads", "ungated", "", "kv_heads=none head_dim=none"},
    {"neox", "full_heads", "qkv=query_key_value out=dense up=dense_h_to_4h down=dense_4h_to_h", ""},
    {"gpt", "full_heads biased", "stack=transformer.h attention=attn qkv=c_attn out=c_proj up=c_fc down=c_proj",
     "hidden=hidden_size|n_embd width=n_inner layers=num_hidden_layers|n_layer heads=num_attention_heads|n_head "
     "longest=max_position_embeddings|n_positions cross=add_cross_attention"},
    {"latent", "", "query_rank=1536 kv_rank=512 plain_dim=128 rotated_dim=64 value_dim=128",
     "query_rank=q_lora_rank kv_rank=kv_lora_rank plain_dim=qk_nope_head_dim rotated_dim=qk_rope_head_dim "
     "value_dim=v_head_dim"},

    // Without `layer_types`, every `period`th layer has full attention, as do those before `first_local` and from
    // `end_local` on. The others are of the kind `local`.
    {"window", "", "", "window=sliding_window"},
    {"windows", "window", "", "layer_types=layer_types"},
    {"window_switch", "", "window=4096 window_switch=0", "window=sliding_window window_switch=use_sliding_window"},
    {"late_windows", "window_switch windows", "first_local=28", "first_local=max_window_layers"},
    {"granite_windows", "windows", "window=128 period=4 phase=3 sinks=1", ""},
    {"delta_net", "",
     "local=linear_attention period=4 gated_queries=1 head_dim=256 longest=32768 key_heads=16 value_heads=32 "
     "key_dim=128 value_dim=128",
     "layer_types=layer_types period=full_attention_interval key_heads=linear_num_key_heads "
     "value_heads=linear_num_value_heads key_dim=linear_key_head_dim value_dim=linear_value_head_dim"},

    // From `first_routed` on, every `routed_period`th layer has experts, unless a list says otherwise.
    {"mixture", "", "router=mlp.gate experts_module=mlp.experts gate=silu",
     "experts=num_local_experts|num_experts top_k=num_experts_per_tok expert_width=intermediate_size gate=hidden_act"},
    {"qwen_mixture", "mixture", "may_lack_experts=1",
     "expert_width=moe_intermediate_size routed_period=decoder_sparse_step dense_layers=mlp_only_layers"},
    {"qwen_shared", "", "shared=mlp.shared_expert shared_gate=mlp.shared_expert_gate",
     "shared_width=shared_expert_intermediate_size"},
    {"deepseek_mixture", "mixture", "shared=mlp.shared_experts shared_experts=1",
     "experts=num_local_experts|n_routed_experts expert_width=moe_intermediate_size shared_experts=n_shared_experts "
     "first_routed=first_k_dense_replace"},
    {"sarvam_mixture", "", "",
     "experts=num_experts|num_local_experts|n_routed_experts shared_experts=num_shared_experts|n_shared_experts"},
});

constexpr auto kTypes = std::to_array<Row>({
    // Llama, and the dense models that differ little from it.
    {"llama", "mlp_bias", "vocabulary=32000 hidden=4096 width=11008 layers=32 heads=32 longest=2048", ""},
    {"llama4_text", "mixture",
     "vocabulary=202048 hidden=5120 width=16384 layers=48 heads=40 kv_heads=8 head_dim=128 longest=131072 experts=16 "
     "top_k=1 expert_width=8192 shared_experts=1 local=chunked_attention chunk=8192 period=4 mlp=feed_forward "
     "router=feed_forward.router experts_module=feed_forward.experts shared=feed_forward.shared_expert "
     "weighted_inputs=1",
     "width=intermediate_size_mlp routed_period=interleave_moe_layer_step routed_layers=moe_layers "
     "layer_types=layer_types chunk=attention_chunk_size period=no_rope_layer_interval rope_layers=no_rope_layers"},
    {"apertus", "ungated", "vocabulary=131072 hidden=4096 width=14336 layers=32 heads=32 longest=65536", ""},
    {"arcee", "llama ungated", "hidden=2560 width=18432 longest=4096", ""},
    {"bitnet", "", "vocabulary=128256 hidden=2560 width=6912 layers=30 heads=20 kv_heads=5 longest=2048", ""},
    {"cohere", "", "vocabulary=256000 hidden=8192 width=22528 layers=40 heads=64 longest=8192", ""},
    {"cohere2", "cohere windows", "window=4096 period=4", "period=sliding_window_pattern"},
    {"cwm", "llama unbiased windows",
     "vocabulary=128256 hidden=6144 width=21504 layers=64 heads=48 kv_heads=8 head_dim=128 longest=131072 window=8192 "
     "period=4 phase=3",
     ""},
    {"diffllama", "", "vocabulary=32000 hidden=2048 width=8192 layers=16 heads=32 longest=2048", ""},
    {"ernie4_5", "use_bias",
     "vocabulary=103424 hidden=1024 width=3072 layers=18 heads=16 kv_heads=2 head_dim=128 longest=131072", ""},
    {"exaone", "llama", "vocabulary=102400 width=14336 kv_heads=8 longest=4096", "layers=num_layers|num_hidden_layers"},
    {"exaone4", "unbiased windows",
     "vocabulary=102400 hidden=4096 width=16384 layers=32 heads=32 kv_heads=32 longest=2048 window=4096 period=4",
     "period=sliding_window_pattern"},
    {"exaone4_5_text", "exaone4", "", ""},
    {"granite", "llama", "", ""},
    {"granite_swa", "granite granite_windows",
     "vocabulary=100352 hidden=2560 width=8192 layers=24 heads=20 kv_heads=4 longest=8192", ""},
    {"helium", "llama",
     "vocabulary=48000 hidden=2560 width=7040 layers=24 heads=20 kv_heads=20 head_dim=128 longest=4096",
     "out_bias=none"},
    {"hunyuan_v1_dense", "llama", "vocabulary=290943", "mlp_bias=none"},
    {"hyperclovax", "llama", "", ""},
    {"internlm3", "llama", "vocabulary=128512 width=10240 layers=48 kv_heads=2 head_dim=128 longest=32768",
     "qkv_bias=qkv_bias|attention_bias out_bias=qkv_bias|attention_bias mlp_bias=bias|mlp_bias"},
    {"iquestcoder", "llama",
     "vocabulary=76800 hidden=5120 width=27648 layers=80 heads=40 kv_heads=8 head_dim=128 longest=131072", ""},
    {"jais2", "llama ungated",
     "vocabulary=150272 hidden=3328 width=26624 heads=26 longest=8192 qkv_bias=1 out_bias=1 mlp_bias=1", ""},
    {"nemotron", "llama ungated", "vocabulary=256000 hidden=6144 width=24576 heads=48 longest=4096", ""},
    {"olmo", "llama", "vocabulary=50304", "mlp_bias=none"},
    {"olmo2", "olmo", "", ""},
    {"olmo3", "olmo windows", "window=4096 period=4", ""},
    {"seed_oss", "llama",
     "vocabulary=155136 width=27648 layers=64 heads=80 kv_heads=8 head_dim=128 longest=524288 qkv_bias=1",
     "out_bias=attention_out_bias"},
    {"smollm3", "llama window_switch windows",
     "vocabulary=128256 hidden=2048 layers=36 heads=16 kv_heads=4 longest=32768 window=none period=4 inverted=1",
     "period=no_rope_layer_interval rope_layers=no_rope_layers"},
    {"stablelm", "", "vocabulary=50304 hidden=2560 width=6912 layers=32 heads=32 kv_heads=32 longest=4096",
     "head_dim=none qkv_bias=use_qkv_bias out_bias=none"},
    {"starcoder2", "use_bias ungated window",
     "vocabulary=49152 hidden=3072 width=12288 layers=30 heads=24 kv_heads=2 longest=4096 qkv_bias=1 out_bias=1 "
     "mlp_bias=1 up=c_fc down=c_proj",
     ""},

    // Mistral. transformers loads a `mistral` with `layer_types` as a `ministral`.
    {"mistral", "unbiased windows",
     "vocabulary=32000 hidden=4096 width=14336 layers=32 heads=32 kv_heads=8 longest=131072 window=4096", ""},
    {"ministral", "mistral", "", ""},
    {"ministral3", "mistral", "vocabulary=131072 layers=34 head_dim=128 longest=262144 window=none",
     "layer_types=none"},
    {"mixtral", "mistral mixture", "window=none experts=8 top_k=2 expert_width=14336", "layer_types=none"},
    {"mistral4", "latent deepseek_mixture",
     "vocabulary=131072 hidden=4096 width=12288 layers=36 heads=32 longest=1048576 query_rank=1024 kv_rank=256 "
     "plain_dim=64 experts=128 top_k=4 expert_width=2048",
     ""},

    // Qwen.
    {"qwen2", "unbiased late_windows",
     "vocabulary=151936 hidden=4096 width=22016 layers=32 heads=32 kv_heads=32 longest=32768 qkv_bias=1", ""},
    {"qwen2_moe", "qwen2 qwen_mixture qwen_shared",
     "hidden=2048 width=5632 layers=24 heads=16 kv_heads=16 experts=60 top_k=4 expert_width=1408 shared_width=5632 "
     "first_local=none end_local=28 period=2",
     "experts=num_experts qkv_bias=qkv_bias first_local=none end_local=max_window_layers"},
    {"qwen2_vl_text", "qwen2", "vocabulary=152064 hidden=8192 width=29568 layers=80 heads=64 kv_heads=8 first_local=80",
     "head_dim=none"},
    {"qwen2_5_vl_text", "qwen2_vl_text", "", ""},
    {"qwen3", "late_windows",
     "vocabulary=151936 hidden=4096 width=22016 layers=32 heads=32 kv_heads=32 head_dim=128 longest=32768", ""},
    {"qwen3_moe", "window_switch qwen_mixture",
     "vocabulary=151936 hidden=2048 width=6144 layers=24 heads=32 kv_heads=4 longest=32768 experts=128 top_k=8 "
     "expert_width=768",
     ""},
    {"qwen3_vl_text", "",
     "vocabulary=151936 hidden=4096 width=22016 layers=32 heads=32 kv_heads=32 head_dim=128 longest=128000", ""},
    {"qwen3_vl_moe_text", "qwen_mixture",
     "vocabulary=151936 hidden=2048 width=5632 layers=24 heads=16 kv_heads=16 longest=128000 experts=60 top_k=4 "
     "expert_width=1408",
     ""},
    {"qwen3_next", "delta_net qwen_mixture qwen_shared",
     "vocabulary=151936 hidden=2048 width=5632 layers=48 heads=16 kv_heads=2 experts=512 top_k=10 expert_width=512 "
     "shared_width=512 fused_delta_net=1",
     "experts=num_experts"},
    {"qwen3_5_text", "delta_net", "vocabulary=248320 hidden=4096 width=12288 layers=32 heads=16 kv_heads=4", ""},
    {"qwen3_5_moe_text", "delta_net mixture qwen_shared",
     "vocabulary=248320 hidden=2048 layers=40 heads=16 kv_heads=2 experts=256 top_k=8 expert_width=512 "
     "shared_width=512",
     "experts=num_experts expert_width=moe_intermediate_size"},

    // Gemma. The last `sharing_layers` take their keys and values from earlier ones.
    {"gemma", "", "vocabulary=256000 hidden=3072 width=24576 layers=28 heads=16 kv_heads=16 head_dim=256 longest=8192",
     "bidirectional=use_bidirectional_attention"},
    {"gemma2", "gemma windows", "hidden=2304 width=9216 layers=26 heads=8 kv_heads=4 window=4096 period=2 softcap=50",
     "softcap=attn_logit_softcapping"},
    {"vaultgemma", "gemma2", "", "bidirectional=none"},
    {"gemma3_text", "gemma2", "vocabulary=262208 longest=131072 period=6 softcap=none",
     "period=sliding_window_pattern softcap=none"},
    {"gemma3n_text", "windows",
     "vocabulary=262400 hidden=2048 width=16384 layers=35 heads=8 kv_heads=2 head_dim=256 longest=32768 window=512 "
     "period=5 sharing_layers=15 layer_input=256 streams=4 laurel_rank=64",
     "sharing_layers=num_kv_shared_layers layer_input=hidden_size_per_layer_input streams=altup_num_inputs "
     "laurel_rank=laurel_rank"},
    {"gemma4_text", "gemma windows",
     "vocabulary=262144 hidden=2304 width=9216 layers=30 heads=8 kv_heads=4 longest=131072 window=512 period=6 "
     "last_is_full=1 global_head_dim=512 layer_input=256 experts_switch=0 also_dense=1 router=router.proj "
     "router_is_linear=1 experts_module=experts gate=gelu_pytorch_tanh",
     "global_head_dim=global_head_dim global_kv_heads=num_global_key_value_heads keys_are_values=attention_k_eq_v "
     "overrides=per_layer_config sharing_layers=num_kv_shared_layers double_width=use_double_wide_mlp "
     "layer_input=hidden_size_per_layer_input experts_switch=enable_moe_block experts=num_experts top_k=top_k_experts "
     "expert_width=moe_intermediate_size gate=hidden_activation"},

    // Phi and GLM.
    {"phi", "biased ungated",
     "vocabulary=51200 hidden=2048 width=8192 layers=24 heads=32 longest=2048 head_bias=1 out=dense up=fc1 down=fc2",
     ""},
    {"phi3", "unbiased one_gate_up window",
     "vocabulary=32064 hidden=3072 width=8192 layers=32 heads=32 longest=4096 qkv=qkv_proj", ""},
    {"phimoe", "window mixture",
     "vocabulary=32064 hidden=4096 layers=32 heads=32 kv_heads=8 longest=131072 experts=16 top_k=2 expert_width=6400 "
     "router=mlp.router",
     "experts=num_local_experts head_bias=lm_head_bias"},
    {"glm", "one_gate_up",
     "vocabulary=151552 hidden=4096 width=13696 layers=40 heads=32 kv_heads=2 head_dim=128 longest=131072 qkv_bias=1",
     "out_bias=none"},
    {"glm4", "glm", "", ""},
    {"glm4_moe", "deepseek_mixture",
     "vocabulary=151552 hidden=4096 width=10944 layers=46 heads=96 kv_heads=8 longest=131072 experts=128 top_k=8 "
     "expert_width=1408 first_routed=1",
     "out_bias=none"},
    {"glm4_moe_lite", "latent deepseek_mixture",
     "vocabulary=154880 hidden=2048 width=10240 layers=47 heads=20 longest=202752 query_rank=768 plain_dim=192 "
     "value_dim=256 experts=64 top_k=4 expert_width=1536 first_routed=1",
     "first_routed=none mlp_types=mlp_layer_types"},

    // DeepSeek, and others with latent attention.
    {"deepseek_v2", "llama latent deepseek_mixture", "vocabulary=102400 experts=64 shared_experts=2 expert_width=1407",
     "experts=num_experts|n_routed_experts"},
    {"deepseek_v3", "latent deepseek_mixture",
     "vocabulary=129280 hidden=7168 width=18432 layers=61 heads=128 longest=4096 experts=256 top_k=8 "
     "expert_width=2048 first_routed=3",
     ""},
    {"kimi_k2", "deepseek_v3", "", ""},
    {"minicpm3", "mlp_bias latent",
     "vocabulary=73448 hidden=2560 width=6400 layers=62 heads=40 longest=32768 query_rank=768 kv_rank=256 plain_dim=64 "
     "rotated_dim=32 value_dim=none",
     ""},
    {"sarvam_mla", "deepseek_v3 sarvam_mixture",
     "vocabulary=262144 hidden=4096 width=16384 layers=32 heads=64 query_rank=none experts=128 first_routed=1", ""},
    {"youtu", "latent", "vocabulary=128256 hidden=2048 width=6144 layers=32 heads=16 longest=131072", ""},

    // Other mixtures of experts.
    {"dots1", "windows deepseek_mixture",
     "vocabulary=152064 hidden=4608 width=10944 layers=62 heads=32 kv_heads=32 longest=2048 window=4096 first_local=62 "
     "expert_width=1408",
     "first_local=max_window_layers"},
    {"ernie4_5_moe", "use_bias deepseek_mixture",
     "vocabulary=103424 hidden=2560 width=12288 layers=28 heads=20 kv_heads=4 longest=131072 experts=64 top_k=6 "
     "expert_width=1536 shared_experts=2 first_routed=1",
     "experts=num_experts|moe_num_experts top_k=num_experts_per_tok|moe_k shared_experts=moe_num_shared_experts "
     "first_routed=moe_layer_start_index last_routed=moe_layer_end_index routed_period=moe_layer_interval "
     "head_bias=use_bias"},
    {"exaone_moe", "exaone4 deepseek_mixture", "experts=64 top_k=8 expert_width=1024 first_routed=1",
     "experts=num_experts shared_experts=num_shared_experts mlp_types=mlp_layer_types"},
    {"gpt_oss", "windows mixture",
     "vocabulary=201088 hidden=2880 layers=36 heads=64 kv_heads=8 head_dim=64 longest=131072 qkv_bias=1 out_bias=1 "
     "window=128 period=2 sinks=1 experts=128 top_k=4 expert_width=2880 expert_bias=1 router=mlp.router "
     "transposed_experts=1 gate_limit=7 gate_slope=1.702",
     "gate_limit=swiglu_limit gate_slope=swiglu_alpha"},
    {"granitemoe", "llama mixture",
     "experts=8 top_k=2 expert_width=11008 router=block_sparse_moe.router experts_module=block_sparse_moe.experts",
     "experts=num_local_experts mlp_bias=none"},
    {"granitemoeshared", "granitemoe", "shared=shared_mlp gating=fused up=input_linear down=output_linear",
     "shared_width=shared_intermediate_size"},
    {"granitemoe_swa", "granitemoeshared granite_windows", "", ""},
    {"kolibri1", "unbiased windows mixture",
     "vocabulary=128000 hidden=2560 layers=50 heads=48 kv_heads=4 head_dim=128 longest=262144 window=513 period=5 "
     "experts=384 top_k=6 expert_width=512 shared=mlp.shared_experts shared_width=512",
     "expert_width=moe_intermediate_size shared_width=shared_expert_intermediate_size"},
    {"mellum", "windows mixture",
     "vocabulary=98304 hidden=2304 width=7168 layers=28 heads=32 kv_heads=4 head_dim=128 longest=131072 window=1024 "
     "period=1 experts=64 top_k=8 expert_width=896",
     "expert_width=moe_intermediate_size mlp_types=mlp_layer_types"},
    {"minimax_m2", "unbiased mixture",
     "vocabulary=200064 hidden=3072 layers=62 heads=48 kv_heads=8 head_dim=128 longest=196608 experts=256 top_k=8 "
     "expert_width=1536",
     ""},
    {"olmoe", "mixture",
     "vocabulary=50304 hidden=2048 layers=16 heads=16 longest=4096 experts=64 top_k=8 expert_width=2048", ""},
    {"flex_olmo", "olmoe", "vocabulary=100352 hidden=4096 layers=32 heads=32 experts=7 top_k=5 expert_width=11008", ""},
    {"param2moe", "sarvam_moe",
     "vocabulary=128000 hidden=2048 width=9216 layers=21 heads=32 kv_heads=8 longest=32768 experts=64 "
     "expert_width=2048 shared_experts=2",
     ""},
    {"sarvam_moe", "glm4_moe sarvam_mixture",
     "vocabulary=262144 width=8192 layers=19 heads=64 kv_heads=4 head_dim=64 top_k=6 expert_width=1024",
     "qkv_bias=use_qkv_bias|attention_bias"},
    {"solar_open", "deepseek_mixture",
     "vocabulary=196608 hidden=4096 layers=48 heads=64 kv_heads=8 head_dim=128 longest=131072 experts=128 top_k=8 "
     "expert_width=1280",
     "out_bias=none first_routed=none"},

    // The older decoders, whose width is four times `hidden` unless it is given. The layers of those with
    // `own_linears` are no nn.Linear, and those with `own_attention` take no other implementation.
    {"bloom", "neox biased",
     "vocabulary=250880 hidden=64 layers=2 heads=8 stack=transformer.h attention=self_attention own_attention=1 "
     "alibi=1",
     "hidden=n_embed|hidden_size width=none layers=num_hidden_layers|n_layer heads=num_attention_heads|n_head"},
    {"falcon", "neox",
     "vocabulary=65024 hidden=4544 layers=32 heads=71 longest=2048 multi_query=1 stack=transformer.h "
     "attention=self_attention own_linears=1",
     "hidden=n_embed|hidden_size width=ffn_hidden_size kv_heads=num_kv_heads multi_query=multi_query "
     "grouped_query=new_decoder_architecture qkv_bias=bias out_bias=bias mlp_bias=bias alibi=alibi"},
    {"gpt2", "gpt", "vocabulary=50257 hidden=768 layers=12 heads=12 longest=1024 own_linears=1", ""},
    {"gpt_bigcode", "gpt2", "multi_query=1 own_linears=0", "multi_query=multi_query"},
    {"gpt_neox", "neox",
     "vocabulary=50432 hidden=6144 width=24576 layers=44 heads=64 longest=2048 qkv_bias=1 out_bias=1 mlp_bias=1 "
     "stack=gpt_neox.layers attention=attention",
     ""},
    {"gptj", "gpt",
     "vocabulary=50400 hidden=4096 layers=28 heads=16 longest=2048 qkv_bias=0 out_bias=0 head_bias=1 qkv=none "
     "out=out_proj up=fc_in down=fc_out",
     ""},
    {"mpt", "full_heads unbiased",
     "vocabulary=50368 hidden=2048 layers=24 heads=16 longest=2048 stack=transformer.blocks attention=attn qkv=Wqkv "
     "out=out_proj mlp=ffn own_attention=1 alibi=1",
     "hidden=hidden_size|d_model width=none layers=num_hidden_layers|n_layers heads=num_attention_heads|n_heads "
     "longest=max_seq_len"},
    {"opt", "full_heads biased",
     "vocabulary=50272 hidden=768 width=3072 layers=12 heads=12 longest=2048 stack=model.decoder.layers out=out_proj "
     "mlp=none up=fc1 down=fc2",
     "width=ffn_dim qkv_bias=enable_bias out_bias=enable_bias mlp_bias=enable_bias embedding=word_embed_proj_dim"},
    {"persimmon", "neox biased", "vocabulary=262144 hidden=4096 width=16384 layers=36 heads=64 longest=16384", ""},
});

constexpr auto kWrappers = std::to_array<Wrapper>({
    {"aya_vision", "cohere2"},
    {"cohere2_vision", "cohere2"},
    {"cosmos3_omni", "qwen3_vl_text"},
    {"deepseek_vl", "llama"},
    {"deepseek_vl_hybrid", "llama"},
    {"exaone4_5", "exaone4"},
    {"gemma3", "gemma3_text", true},
    {"gemma3n", "gemma3n_text", true},
    {"gemma4", "gemma4_text", true},
    {"got_ocr2", "qwen2"},
    {"hyperclovax_vision_v2", "hyperclovax"},
    {"idefics2", "mistral", false, "text_model"},
    {"idefics3", "llama", false, "text_model"},
    {"internvl", "qwen2"},
    {"kimi_k25", "deepseek_v3"},
    {"lighton_ocr", "qwen3"},
    {"llama4", "llama4_text", true},
    {"llava", "llama"},
    {"llava_next", "llama"},
    {"llava_next_video", "llama"},
    {"llava_onevision", "qwen2"},
    {"llava_onevision1_5", "qwen3"},
    {"mistral3", "mistral"},
    {"moss_transcribe_diarize", "qwen3"},
    {"ovis2_5", "qwen3"},
    {"qianfan_ocr", "qwen3"},
    {"qwen2_5_vl", "qwen2_5_vl_text", true},
    {"qwen2_vl", "qwen2_vl_text", true},
    {"qwen3_5", "qwen3_5_text", true},
    {"qwen3_5_moe", "qwen3_5_moe_text", true},
    {"qwen3_vl", "qwen3_vl_text", true},
    {"qwen3_vl_moe", "qwen3_vl_moe_text", true},
    {"smolvlm", "llama", false, "text_model"},
    {"video_llama_3", "qwen2"},
    {"video_llava", "llama"},
    {"vipllava", "llama"},
});

template <typename Entry, size_t kCount>
const Entry* named(const std::array<Entry, kCount>& entries, std::string_view name) {
  const auto found = std::ranges::find(entries, name, &Entry::name);
  return found == entries.end() ? nullptr : &*found;
}

void override_with(std::map<std::string_view, std::string_view>& values, std::string_view settings) {
  for (const auto& [setting, value] : parse_settings(settings)) {
    values[setting] = value;
    if (value == "none") values.erase(setting);
  }
}

void apply(const Row& row, ModelType& type) {
  for (const std::string_view name : split_words(row.like)) {
    const Row* model = named(kTraits, name) != nullptr ? named(kTraits, name) : named(kTypes, name);
    if (model == nullptr) internal_error("{} is like {}, which has no row", row.name, name);
    apply(*model, type);
  }
  override_with(type.defaults, row.defaults);
  override_with(type.keys, row.keys);
}

}  // namespace

std::optional<ModelType> find_type(std::string_view name) {
  const Row* row = named(kTypes, name);
  if (row == nullptr) return std::nullopt;
  ModelType type;
  apply(kDecoder, type);
  apply(*row, type);
  return type;
}

const Wrapper* find_wrapper(std::string_view name) { return named(kWrappers, name); }

}  // namespace kw::import::model
