#include "import/model/architecture.hpp"

#include <algorithm>

namespace kw::import::model {
namespace {

constexpr int64_t kMostSize = 1 << 24;  // Products of a few of these stay within 64 bits.
constexpr int64_t kMostCount = 1 << 14;

bool is_among(std::string_view name, std::string_view names) {
  return std::ranges::count(split_words(names), name) > 0;
}

class Reader {
 public:
  Reader(const Yaml& file, int parts)
      : file_(file), config_(file["text_config"].is_map() ? file["text_config"] : file), parts_(parts) {}

  Architecture read() && {
    kind_ = text("model_type");
    if (flag("is_encoder_decoder") || is_among(kind_, "bert roberta xlm-roberta distilbert vit"))
      config_.reject("the model {} has an encoder, and only decoders are read. Give its shapes as a CSV.",
                     quote(kind_));
    hidden_ = required("hidden_size n_embd d_model");
    layers_ = required("num_hidden_layers n_layer n_layers", kMostCount);
    read_types();
    read_attention();
    read_windows();
    read_feed_forward();
    read_head();
    if (!file_["vision_config"].null())
      model_.notices.emplace_back("only the language model is read, not vision_config.");
    return std::move(model_);
  }

 private:
  // Models have several names for one setting.
  [[nodiscard]] std::optional<int64_t> size(std::string_view names, int64_t most = kMostSize) const {
    for (const std::string_view name : split_words(names)) {
      const int64_t value = config_[name].null() ? 0 : config_[name].integer(name, 0, most);
      if (value > 0) return value;
    }
    return std::nullopt;
  }

  [[nodiscard]] int64_t required(std::string_view names, int64_t most = kMostSize) const {
    const std::optional<int64_t> value = size(names, most);
    if (!value)
      config_.reject("{} is missing or 0. Give a model's config.json that has it.", split_words(names).front());
    return *value;
  }

  [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const {
    return config_[name].null() ? otherwise : config_[name].flag(name);
  }

  [[nodiscard]] std::string text(std::string_view name) const {
    const Yaml value = config_[name].null() ? file_[name] : config_[name];
    return value.null() ? "" : value.text(name);
  }

  [[nodiscard]] int64_t share(std::string_view what, int64_t whole) const {
    if (whole % parts_ != 0) config_.reject("--tp {} does not divide {}, {}. Give one that does.", parts_, what, whole);
    return whole / parts_;
  }

  void read_types() {
    const std::string name = text("dtype").empty() ? text("torch_dtype") : text("dtype");
    if (name == "float16") {
      model_.type = DataType::f16;
    } else if (name != "bfloat16") {
      model_.notices.push_back(fmt::format("the model's type is {}, and is read as bf16, as servers load it.",
                                           name.empty() ? "not given" : quote(name)));
    }
    const Yaml quantisation =
        file_["quantization_config"].null() ? config_["quantization_config"] : file_["quantization_config"];
    if (quantisation.null()) return;
    const Yaml method = quantisation["quant_method"];
    const std::string how = method.null() ? "" : method.text("quant_method");
    const Yaml block = quantisation["weight_block_size"];
    const auto is_128 = [](const Yaml& side) { return side.integer("weight_block_size", 1, kMostSize) == 128; };
    if (how == "fbgemm_fp8") {
      model_.fp8 = Scaling::row;
    } else if (how == "fp8" && std::ranges::all_of(block.list("weight_block_size"), is_128)) {
      model_.fp8 = block.null() ? Scaling::tensor : Scaling::block128;
    } else {
      model_.notices.push_back(fmt::format(
          "its quantisation, {}, is not read, so the problems are in {}. Save the output of `problems` and change its "
          "types.",
          quote(how), name_of(model_.type)));
    }
  }

  // Families that do not say so in their configs.
  [[nodiscard]] bool always_has_bias() const {
    return flag("use_bias", is_among(kind_, "gpt2 gpt_bigcode gpt_neox opt bloom phi"));
  }

  void read_attention() {
    const int64_t heads = required("num_attention_heads n_head n_heads", kMostCount);
    model_.heads_q = share("the attention heads", heads);
    model_.longest = size("max_position_embeddings n_positions max_seq_len", int64_t{1} << 31).value_or(kMostSize);
    if (size("kv_lora_rank")) return read_latent_attention();

    const bool one = flag("multi_query") && !flag("new_decoder_architecture");
    const int64_t heads_kv = one ? 1 : size("num_key_value_heads num_kv_heads", kMostCount).value_or(heads);
    if (heads % heads_kv != 0)
      config_.reject("{} KV heads do not divide {} attention heads. Correct num_key_value_heads.", heads_kv, heads);
    model_.heads_kv = parts_ % heads_kv == 0 ? 1 : share("the KV heads", heads_kv);  // Some GPUs hold the same one.
    if (!size("head_dim") && hidden_ % heads != 0)
      config_.reject("{} heads do not divide hidden_size, {}. Give head_dim.", heads, hidden_);
    model_.head_dim = model_.head_dim_v = size("head_dim").value_or(hidden_ / heads);
    const bool bias = flag("attention_bias", always_has_bias());
    model_.linears.push_back({(model_.heads_q + 2 * model_.heads_kv) * model_.head_dim, hidden_, layers_,
                              bias || flag("qkv_bias", kind_.starts_with("qwen2"))});
    model_.linears.push_back({hidden_, model_.heads_q * model_.head_dim, layers_, bias});
  }

  // Every GPU compresses the queries, keys and values, and then expands them for its own heads.
  void read_latent_attention() {
    const int64_t rank = required("kv_lora_rank");
    const int64_t plain = required("qk_nope_head_dim");
    const int64_t rotated = required("qk_rope_head_dim");
    const std::optional<int64_t> query_rank = size("q_lora_rank");
    model_.latent = true;
    model_.heads_kv = model_.heads_q;
    model_.head_dim = plain + rotated;
    model_.head_dim_v = required("v_head_dim");
    model_.linears.push_back({query_rank.value_or(0) + rank + rotated, hidden_, layers_});
    model_.linears.push_back({model_.heads_q * model_.head_dim, query_rank.value_or(hidden_), layers_});
    model_.linears.push_back({model_.heads_q * (plain + model_.head_dim_v), rank, layers_});
    model_.linears.push_back({hidden_, model_.heads_q * model_.head_dim_v, layers_});
  }

  void read_windows() {
    const std::optional<int64_t> window = flag("use_sliding_window", true) ? size("sliding_window") : std::nullopt;
    const int64_t period = size("sliding_window_pattern").value_or(kind_ == "gemma2" ? 2 : layers_ + 1);
    const std::span<const Yaml> kinds = config_["layer_types"].list("layer_types");
    int64_t others = 0;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      const char* by_pattern = (layer + 1) % period == 0 ? "full_attention" : "sliding_attention";
      const std::string kind = layer < std::ssize(kinds) ? kinds[layer].text("a layer's type") : by_pattern;
      others += kind == "sliding_attention" || kind == "full_attention" ? 0 : 1;
      ++model_.layers_by_window[window && kind == "sliding_attention" ? std::optional(*window - 1) : std::nullopt];
    }
    if (others > 0)
      model_.notices.push_back(fmt::format("{} layers of other types are read as full attention.", others));
  }

  void add_feed_forward(std::string_view what, int64_t width, int64_t count) {
    if (count == 0) return;
    const bool gated = !is_among(kind_, "gpt2 gpt_bigcode gpt_neox gptj opt bloom phi falcon mpt starcoder2 nemotron");
    const bool bias = flag("mlp_bias", always_has_bias());
    model_.linears.push_back({(gated ? 2 : 1) * share(what, width), hidden_, count, bias});
    model_.linears.push_back({hidden_, share(what, width), count, bias});
  }

  void read_feed_forward() {
    const std::optional<int64_t> experts = size("num_local_experts num_experts n_routed_experts", kMostCount);
    const bool implied = is_among(kind_, "gpt2 gpt_bigcode gptj bloom falcon mpt");
    const int64_t dense = experts ? std::min(layers_, size("first_k_dense_replace").value_or(0)) : layers_;
    constexpr std::string_view kWidth = "intermediate_size n_inner ffn_dim ffn_hidden_size";
    if (dense > 0)
      add_feed_forward("intermediate_size", implied ? size(kWidth).value_or(4 * hidden_) : required(kWidth), dense);
    if (dense == layers_) return;

    const int64_t routed = layers_ - dense;
    const int64_t width = required("moe_intermediate_size intermediate_size");
    const int64_t shared =
        size("shared_expert_intermediate_size").value_or(width * size("n_shared_experts", kMostCount).value_or(0));
    model_.linears.push_back({.outputs = experts.value_or(1), .inputs = hidden_, .count = routed, .quantised = false});
    add_feed_forward("an expert's width", width, routed * size("num_experts_per_tok", kMostCount).value_or(1));
    if (shared > 0) add_feed_forward("the shared experts' width", shared, routed);
    model_.notices.emplace_back("there is no grouped GEMM, so each expert is read as a GEMM of its own.");
  }

  void read_head() {
    const std::optional<int64_t> words = size("vocab_size");
    if (!words) {
      model_.notices.emplace_back("vocab_size is missing, so the LM head is left out.");
      return;
    }
    model_.head = {.outputs = ceil_div(*words, parts_), .inputs = hidden_, .count = 1, .quantised = false};
    if (*words % parts_ != 0)
      model_.notices.push_back(fmt::format("--tp {} does not divide vocab_size, {}, so it is padded.", parts_, *words));
  }

  Yaml file_;
  Yaml config_;
  int64_t parts_;
  std::string kind_;
  int64_t hidden_ = 0;
  int64_t layers_ = 0;
  Architecture model_;
};

}  // namespace

Architecture read_architecture(const Yaml& config, int parts) { return Reader(config, parts).read(); }

}  // namespace kw::import::model
