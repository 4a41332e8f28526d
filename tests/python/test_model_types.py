"""The reader of config.json, against the modules of every model type that it accepts."""

import dataclasses
import json
import re
import subprocess
from collections import Counter

import pytest
import transformers
from program import PROGRAM, ROOT, refusal, rows

import kernwright as kw
from kernwright._models.survey import products_of, skeleton

_, TEXT_TYPES, _, WRAPPERS = (
    re.findall(r"`(\w+)`", paragraph)
    for paragraph in (ROOT / "docs/models.md").read_text().partition("## Known types\n\n")[2].split("\n\n")
)

pytestmark = pytest.mark.filterwarnings("ignore:each expert is listed as GEMMs")

# The types that transformers has only within a wrapper, or under another name.
WITHIN = {f"{name}_text": name for name in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")}
WITHIN |= {"kimi_k2": "kimi_k25", "exaone4_5_text": "exaone4_5"}

# Without these, transformers cannot run its own default.
NEEDED = {
    "deepseek_v2": {"num_experts_per_tok": 1},
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "hunyuan_v1_dense": {"head_dim": 128},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 48},
}

# No two sizes are alike, so that no key can pass for another.
SIZES = {
    "vocab_size": 200_003,
    "hidden_size": 768,
    "intermediate_size": 1120,
    "intermediate_size_mlp": 1184,
    "ffn_dim": 1248,
    "ffn_hidden_size": 1312,
    "n_inner": 1376,
    "word_embed_proj_dim": 352,
    "num_hidden_layers": 8,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_kv_heads": 3,
    "head_dim": 128,
    "max_position_embeddings": 3000,
    "max_seq_len": 3100,
    "sliding_window": 700,
    "use_sliding_window": True,
    "max_window_layers": 3,
    "sliding_window_pattern": 3,
    "full_attention_interval": 3,
    "no_rope_layer_interval": 3,
    "num_local_experts": 16,
    "num_experts_per_tok": 3,
    "top_k_experts": 3,
    "moe_intermediate_size": 416,
    "shared_expert_intermediate_size": 480,
    "shared_intermediate_size": 544,
    "n_shared_experts": 3,
    "num_shared_experts": 3,
    "moe_num_shared_experts": 5,
    "first_k_dense_replace": 2,
    "decoder_sparse_step": 2,
    "interleave_moe_layer_step": 3,
    "moe_layer_start_index": 2,
    "moe_layer_end_index": 6,
    "moe_layer_interval": 2,
    "q_lora_rank": 224,
    "kv_lora_rank": 160,
    "qk_nope_head_dim": 48,
    "qk_rope_head_dim": 32,
    "v_head_dim": 40,
    "linear_num_key_heads": 5,
    "linear_num_value_heads": 10,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 56,
    "global_head_dim": 192,
    "num_global_key_value_heads": 1,
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 72,
    "altup_num_inputs": 3,
    "laurel_rank": 88,
    "dtype": "float16",
}
SWITCHES = [
    *("attention_bias", "attention_out_bias", "qkv_bias", "use_qkv_bias", "mlp_bias", "lm_head_bias", "bias"),
    *("use_bias", "enable_bias", "multi_query", "new_decoder_architecture"),
    *("attention_k_eq_v", "use_double_wide_mlp", "enable_moe_block"),
]


def fields_of(model_type):
    kind = transformers.CONFIG_MAPPING[
        {"kimi_k2": "deepseek_v3", "exaone4_5_text": "exaone4"}.get(model_type, model_type)
    ]
    return {field.name: field.default for field in dataclasses.fields(kind)}


def every_key(model_type):
    """Also the keys of other types, which this one must pass over. Its switches are all flipped."""
    own = fields_of(model_type)
    experts = dict.fromkeys(("num_experts", "n_routed_experts"), SIZES["num_local_experts"])
    config = SIZES | experts | {name: not own.get(name, False) for name in SWITCHES}
    if "kv_lora_rank" in own:
        config |= {"num_key_value_heads": SIZES["num_attention_heads"], "head_dim": SIZES["qk_rope_head_dim"]}
    refused = {"falcon": "head_dim", "mistral4": "head_dim", "iquestcoder": "use_sliding_window"}  # By transformers.
    config.pop(refused.get(model_type), None)
    return config


def lists_and_nulls(model_type):
    """The type's own keys alone, with lists in place of its patterns and a head size of its own."""
    own = fields_of(model_type)
    local = "linear" if "linear_key_head_dim" in own else "chunked" if "attention_chunk_size" in own else "sliding"
    spellings = {"n_embd": 768, "d_model": 768, "n_head": 6, "n_heads": 6, "n_layer": 8, "n_layers": 8}
    changes = {
        "layer_types": [f"{'full' if layer in (0, 3, 4) else local}_attention" for layer in range(8)],
        "mlp_layer_types": ["dense", "sparse", "sparse", "dense"] * 2,
        "mlp_only_layers": [1, 2],
        "moe_layers": [0, 5],
        "attention_chunk_size": 1000,
        "head_dim": 128 if model_type in ("helium", "qwen3_vl_text", "qwen3_vl_moe_text") else 64,
        "num_experts": 24,
        "moe_num_experts": 24,
        "n_routed_experts": 24,
        "moe_k": 4,
        "n_positions": 900,
        "q_lora_rank": None,
        "n_inner": None,
        "attn_logit_softcapping": None,
        "dtype": "bfloat16",
    }
    if "layer_types" not in own:
        changes["sliding_window"] = None
    if "kv_lora_rank" in own:
        changes |= {"num_key_value_heads": 6, "head_dim": 32}
    if model_type == "gemma3n_text":
        changes["intermediate_size"] = [1120] * 5 + [2240] * 3
    if model_type == "gemma4_text":
        changes["num_kv_shared_layers"] = 0
    return {key: value for key, value in (SIZES | spellings | changes).items() if key in own}


def listed(path, *options):
    return {row["problem"]: row for row in rows("problems", path, "--target", "sm_90a", *options)}


def is_of_language_model(product):
    return re.match(r"lm_head|(model\.)?(language|text)_model\.", product.modules[0])


def written(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return transformers.AutoConfig.from_pretrained(folder)


def check_counts(folder, config):
    """Each GEMM is there as often as a token meets it. Returns the names of the modules."""
    parsed = written(folder, config)
    text = parsed.get_text_config()
    chosen = getattr(text, "top_k_experts" if "gemma4" in text.model_type else "num_experts_per_tok", 1)
    counts, read = Counter(), Counter()
    products = products_of(skeleton(parsed))
    for product in products:
        if text is parsed or is_of_language_model(product):
            counts[product.outputs, product.inputs, product.bias] += chosen if product.holder == "experts" else 1
    for row in listed(folder / "config.json").values():
        if row.get("m") == 1:
            read[row["n"], row["k"], bool(row["bias"])] += row["count"]
        elif row["problem"].startswith("moe tokens=1 "):
            for n, k in ((2 * row["inner"], row["hidden"]), (row["hidden"], row["inner"])):
                read[n, k, bool(row.get("bias"))] += row["count"] * row["top_k"]
    assert read == counts
    return [product.modules[0] for product in products]


def check_lines(folder, config):
    """The lines are the same, but for those of a wrapper's other parts."""
    parsed = written(folder, config)
    text = parsed.get_text_config()
    (folder / "lines").write_text("\n".join(kw.problems_of(parsed, "fp8")))
    ours, theirs = listed(folder / "config.json", "--quantise", "fp8"), listed(folder / "lines")
    if text is not parsed:
        theirs = {line: row for line, row in theirs.items() if line in ours or "heads_q" in row}
    if text.model_type in ("bloom", "mpt"):  # transformers never shows their attention.
        attention = [row for row in ours.values() if "heads_q" in row]
        heads = text.num_attention_heads
        assert {(row["heads_kv"], row["head_dim"]) for row in attention} == {(heads, text.hidden_size // heads)}
        theirs |= {row["problem"]: row for row in attention}
    assert sorted(ours) == sorted(theirs)


def check(folder, config):
    """A checkpoint that names each module shows whether the reader has the right names too."""
    weights, inputs = ({"type": "int", "num_bits": 8, "strategy": strategy} for strategy in ("channel", "token"))
    group = {"targets": check_counts(folder, config), "weights": weights, "input_activations": inputs}
    stored = {"quant_method": "compressed-tensors", "config_groups": {"named": group}}
    check_lines(folder, config | {"quantization_config": stored})


def whole(model_type, settings):
    config = {"model_type": model_type} | settings
    if model_type not in WITHIN:
        return config
    return {"model_type": WITHIN[model_type], "text_config": config, "vision_config": {"depth": 1}}


@pytest.mark.parametrize("model_type", TEXT_TYPES)
def test_missing_keys_have_the_types_own_defaults(tmp_path, model_type):
    needed = NEEDED.get(model_type, {})
    check_counts(tmp_path, whole(model_type, needed))
    # Running a model takes longer than building it, and the longest pattern of windows is of six layers.
    shallow = {"num_hidden_layers": 7 if "layer_types" in fields_of(model_type) else 2}
    check_lines(tmp_path, whole(model_type, needed | ({} if model_type == "gemma3n_text" else shallow)))


@pytest.mark.parametrize("settings", [every_key, lists_and_nulls])
@pytest.mark.parametrize("model_type", TEXT_TYPES)
def test_unusual_values_give_the_problems_of_the_models_own_modules(tmp_path, model_type, settings):
    check(tmp_path, whole(model_type, settings(model_type)))


# The tower of Gemma 3n needs timm, so it has a test of its own.
@pytest.mark.parametrize("model_type", [name for name in WRAPPERS if name != "gemma3n"])
def test_a_wrapper_gives_the_problems_of_its_language_model(tmp_path, model_type):
    config = {"model_type": model_type, "text_config": {"num_hidden_layers": 2}}
    if model_type == "aya_vision":
        config["vision_config"] = {}
    if model_type == "exaone4_5":
        config["text_config"]["model_type"] = "exaone4"
    check(tmp_path, config)


def test_gemma_3n_is_read_as_its_text_config(tmp_path):
    (tmp_path / "whole.json").write_text(json.dumps({"model_type": "gemma3n", "text_config": {"laurel_rank": 8}}))
    text = transformers.Gemma3nConfig.from_json_file(tmp_path / "whole.json").text_config
    (tmp_path / "lines").write_text("\n".join(kw.problems_of(text)))
    assert sorted(listed(tmp_path / "whole.json")) == sorted(listed(tmp_path / "lines"))


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "mistral", "layer_types": ["full_attention", "sliding_attention"], "head_dim": 64},
        {"model_type": "qwen2_vl", "hidden_size": 1536, "num_attention_heads": 12, "num_key_value_heads": 2},
        {"model_type": "gemma4_text", "per_layer_config": {"01": {"head_dim": 96, "num_key_value_heads": 2}}},
        {"model_type": "gemma4_text", "per_layer_config": {}, "hidden_size_per_layer_input": 0},
        {"model_type": "llama4_text", "no_rope_layers": [0, 0], "attention_chunk_size": 600},
        {"model_type": "smollm3", "no_rope_layers": [0, 0], "use_sliding_window": True, "sliding_window": 600},
        {"model_type": "deepseek_v3", "n_shared_experts": 0, "first_k_dense_replace": 1},
        {"model_type": "falcon", "alibi": True, "multi_query": False, "n_embed": 568},
        {"model_type": "exaone", "num_layers": 3},
        {"model_type": "qwen3_moe", "num_experts": 0},
        {"model_type": "mixtral", "hidden_act": "gelu"},
        {"model_type": "olmoe", "hidden_act": "gelu_new"},
        {"model_type": "phimoe", "hidden_act": "relu"},
        {"model_type": "gpt_oss", "swiglu_limit": 10.0},
    ],
    ids=lambda config: config["model_type"],
)
def test_rarer_keys(tmp_path, config):
    check(tmp_path, {"num_hidden_layers": 2} | config)


def test_the_manual_lists_the_types_that_are_accepted_and_the_rest_are_referred_to_python(tmp_path):
    path, accepted = tmp_path / "config.json", set()
    for name in {*transformers.CONFIG_MAPPING.keys(), *TEXT_TYPES, *WRAPPERS}:
        path.write_text(json.dumps({"model_type": name, "text_config": {}, "num_hidden_layers": 0}))
        said = subprocess.run([PROGRAM, "problems", path, "--target", "gfx942"], capture_output=True, text=True).stderr
        if f"{name!r} is not one of those" not in said:
            accepted.add(name)
    assert accepted == {*TEXT_TYPES, *WRAPPERS}
    path.write_text(json.dumps({"model_type": "jamba", "hidden_size": 64}))
    assert "kernwright.problems_of(config)" in refusal("problems", path)
