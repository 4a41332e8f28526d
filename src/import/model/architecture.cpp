#include "import/model/architecture.hpp"

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "import/model/layer_kinds.hpp"

namespace kw::import::model {
namespace {

constexpr int64_t kMostLayers = 1024;

struct Part {
  std::string_view name;
  int64_t outputs;
};

std::string within(std::string_view parent, std::string_view child) {
  return child.empty() ? std::string(parent) : fmt::format("{}.{}", parent, child);
}

// By the names that transformers has for the gate's function.
void read_expert_activation(const Settings& settings, Experts& experts) {
  using enum Activation;
  static const std::map<std::string, Activation> kGates = {{"silu", swiglu},
                                                           {"swish", swiglu},
                                                           {"gelu", geglu},
                                                           {"gelu_python", geglu},
                                                           {"gelu_pytorch_tanh", geglu_tanh},
                                                           {"gelu_python_tanh", geglu_tanh},
                                                           {"gelu_new", geglu_tanh},
                                                           {"gelu_fast", geglu_tanh},
                                                           {"gelu_accurate", geglu_tanh}};
  const auto text = [&](const char* setting) {
    const Yaml given = settings.node(setting);
    return given.null() ? std::string(settings.word(setting)) : given.text(settings.key(setting));
  };
  const auto object_to = [&](const char* setting) {
    experts.objection = fmt::format("no kernel for experts has {} {}.", settings.key(setting), quote(text(setting)));
  };
  if (!settings.word("gate_limit").empty()) {
    experts.activation = swiglu_oai;
    for (const auto& [setting, ours] : {std::pair("gate_limit", kOaiLimit), {"gate_slope", kOaiSlope}}) {
      const auto read = [&] { return parse_float(settings.key(setting), text(setting)); };
      if ((settings.given(setting) ? with_context(settings.node(setting).place(), read) : read()) != ours)
        object_to(setting);
    }
  } else if (const auto found = kGates.find(text("gate")); found != kGates.end()) {
    experts.activation = found->second;
  } else {
    object_to("gate");
  }
  if (!experts.swappable && experts.down.count > 1)
    experts.objection = "its routes' weights scale the experts' inputs, and no kernel does that for several routes.";
}

class Reader {
 public:
  Reader(const Settings& settings, int parts)
      : settings_(settings),
        parts_(parts),
        hidden_(settings.required("hidden")),
        layers_(settings.required("layers", kMostLayers)),
        heads_(settings.required("heads", kMostCount)),
        holder_(settings.flag("own_linears") ? Holder::other : Holder::linear) {}

  Architecture read() && {
    require_plain_decoder();
    for (layer_ = 0; layer_ < layers_; ++layer_) {
      path_ = fmt::format("{}.{}", settings_.word("stack"), layer_);
      read_attention();
      read_feed_forward();
      read_layer_extras();
    }
    read_model_extras();
    read_head();
    note_what_is_left_out();
    return std::move(model_);
  }

 private:
  void require_plain_decoder() const {
    // Gemma 4 says "vision" if only the tokens of an image see each other, which takes a mask like any other.
    const Yaml both_ways = settings_.node("bidirectional");
    const std::string which = both_ways.null() ? "false" : both_ways.text(settings_.key("bidirectional"));
    if (!settings_.flag("causal", true) || (which != "false" && which != "vision"))
      settings_.refer_to_modules("its attention is not causal, and only decoders are read");
    if (settings_.flag("cross")) settings_.refer_to_modules("add_cross_attention is set, and only decoders are read");
    if (!settings_.given("overrides") && !settings_.common("per_layer_config").map("per_layer_config").empty())
      settings_.refer_to_modules("per_layer_config is not known for this model_type");
  }

  [[nodiscard]] int64_t share(std::string_view what, int64_t whole) const {
    if (whole % parts_ != 0)
      settings_.reject("--tp {} does not divide {}, {}. Give one that does.", parts_, what, whole);
    return whole / parts_;
  }

  void add(std::string module, int64_t outputs, int64_t inputs, bool bias = false) {
    model_.linears.push_back({{std::move(module)}, outputs, inputs, bias, holder_});
  }

  // Layers that take the same input: as one product, and each by itself.
  void add_fusable(const std::string& parent, std::initializer_list<Part> parts, bool bias = false) {
    Linear fused{.outputs = 0, .inputs = hidden_, .bias = bias, .holder = holder_};
    for (const auto& [name, outputs] : parts) {
      fused.modules.push_back(within(parent, name));
      fused.outputs += outputs;
    }
    model_.linears.push_back(std::move(fused));
    for (const auto& [name, outputs] : parts) add(within(parent, name), outputs, hidden_, bias);
  }

  [[nodiscard]] bool shares_keys() const { return layer_ >= layers_ - settings_.size("sharing_layers").value_or(0); }

  void read_attention() {
    const LayerKind kind = kind_of_layer(settings_, layer_);
    if (kind == LayerKind::linear) return read_delta_net();
    const std::string parent = within(path_, settings_.word("attention"));
    Attention attention{.heads_q = share("the attention heads", heads_),
                        .longest = settings_.size("longest", int64_t{1} << 31).value_or(kMostSize)};
    const std::optional<int64_t> window = kind == LayerKind::sliding ? settings_.size("window") : std::nullopt;
    if (window && settings_.flag("window_switch", true)) attention.window = *window - 1;
    if (kind == LayerKind::chunked)
      attention.longest = std::min(attention.longest, settings_.size("chunk").value_or(attention.longest));
    if (settings_.has("softcap")) {
      const std::string key = settings_.key("softcap");
      const Yaml given = settings_.node("softcap");
      attention.softcap =
          given.null() ? parse_float(key, settings_.word("softcap"))
                       : with_context(given.place(), [&, text = given.text(key)] { return parse_float(key, text); });
    }
    attention.sinks = settings_.flag("sinks");
    if (settings_.has("rotated_dim")) {
      read_latent_projections(parent, attention);
    } else {
      read_heads(kind, attention);
      read_projections(parent, attention, kind == LayerKind::full && settings_.flag("keys_are_values"));
    }
    add(within(parent, settings_.word("out")), hidden_, attention.heads_q * attention.head_dim_v,
        settings_.flag("out_bias"));
    ++model_.attentions[attention];
  }

  void read_heads(LayerKind kind, Attention& attention) const {
    const bool one = settings_.flag("multi_query") && !settings_.flag("grouped_query");
    int64_t heads_kv = one ? 1 : settings_.size("kv_heads", kMostCount).value_or(heads_);
    attention.head_dim = settings_.size("head_dim").value_or(hidden_ / heads_);
    if (settings_.given("overrides")) {
      apply_overrides(heads_kv, attention.head_dim);
    } else if (kind == LayerKind::full) {
      attention.head_dim = settings_.size("global_head_dim").value_or(attention.head_dim);
      if (settings_.flag("keys_are_values"))
        heads_kv = settings_.size("global_kv_heads", kMostCount).value_or(heads_kv);
    }
    if (attention.head_dim == 0)
      settings_.reject("{} is {}, which is less than its {} heads. Correct it.", settings_.key("hidden"), hidden_,
                       heads_);
    if (heads_ % heads_kv != 0) {
      settings_.reject("{} KV heads do not divide {} attention heads. Correct {}.", heads_kv, heads_,
                       settings_.key("kv_heads"));
    }
    attention.heads_kv = parts_ % heads_kv == 0 ? 1 : share("the KV heads", heads_kv);  // Some GPUs hold the same one.
    attention.head_dim_v = attention.head_dim;
  }

  void apply_overrides(int64_t& heads_kv, int64_t& head_dim) const {
    for (const auto& [number, overrides] : settings_.node("overrides").map("per_layer_config")) {
      const auto read_number = [&] { return parse_integer("a layer of per_layer_config", number, 0, layers_ - 1); };
      if (with_context(overrides.place(), read_number) != layer_) continue;
      for (const auto& [key, value] : overrides.map("a layer of per_layer_config")) {
        if (key != "head_dim" && key != "num_key_value_heads")
          settings_.refer_to_modules(fmt::format("per_layer_config changes {}, which is not known", quote(key)));
        (key == "head_dim" ? head_dim : heads_kv) = value.integer(key, 1, kMostCount);
      }
    }
  }

  void read_projections(const std::string& parent, const Attention& attention, bool keys_are_values) {
    const int64_t queries = attention.heads_q * attention.head_dim * (settings_.flag("gated_queries") ? 2 : 1);
    const int64_t keys = attention.heads_kv * attention.head_dim;
    const bool bias = settings_.flag("qkv_bias");
    if (settings_.has("qkv")) return add(within(parent, settings_.word("qkv")), queries + 2 * keys, hidden_, bias);
    if (!shares_keys() && !keys_are_values)
      return add_fusable(parent, {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}, bias);
    add(within(parent, "q_proj"), queries, hidden_, bias);
    if (!shares_keys()) add(within(parent, "k_proj"), keys, hidden_, bias);
  }

  // Every GPU compresses the queries, keys and values, and then expands them for its own heads.
  void read_latent_projections(const std::string& parent, Attention& attention) {
    const int64_t rank = settings_.required("kv_rank");
    const int64_t plain = settings_.required("plain_dim");
    const int64_t rotated = settings_.required("rotated_dim");
    const bool bias = settings_.flag("qkv_bias");
    model_.latent = true;
    attention.heads_kv = attention.heads_q;
    attention.head_dim = plain + rotated;
    attention.head_dim_v = settings_.size("value_dim").value_or(hidden_ / heads_);
    if (const std::optional<int64_t> query_rank = settings_.size("query_rank")) {
      add_fusable(parent, {{"q_a_proj", *query_rank}, {"kv_a_proj_with_mqa", rank + rotated}}, bias);
      add(within(parent, "q_b_proj"), attention.heads_q * attention.head_dim, *query_rank);
    } else {
      add(within(parent, "kv_a_proj_with_mqa"), rank + rotated, hidden_, bias);
      add(within(parent, "q_proj"), attention.heads_q * attention.head_dim, hidden_);
    }
    add(within(parent, "kv_b_proj"), attention.heads_q * (plain + attention.head_dim_v), rank);
  }

  // Linear attention has projections, and no softmax.
  void read_delta_net() {
    const std::string parent = within(path_, "linear_attn");
    const auto heads_of = [&](const char* setting) {
      return share(settings_.key(setting), settings_.required(setting, kMostCount));
    };
    const int64_t heads = heads_of("value_heads");
    const int64_t keys = heads_of("key_heads") * settings_.required("key_dim");
    const int64_t values = heads * settings_.required("value_dim");
    if (settings_.flag("fused_delta_net")) {
      add(within(parent, "in_proj_qkvz"), 2 * keys + 2 * values, hidden_);
      add(within(parent, "in_proj_ba"), 2 * heads, hidden_);
    } else {
      add_fusable(parent, {{"in_proj_qkv", 2 * keys + values}, {"in_proj_z", values}});
      add_fusable(parent, {{"in_proj_b", heads}, {"in_proj_a", heads}});
    }
    add(within(parent, "out_proj"), hidden_, values);
  }

  void add_feed_forward(std::string_view module, int64_t width) {
    const std::string parent = within(path_, module);
    const bool bias = settings_.flag("mlp_bias");
    if (settings_.word("gating") == "separate") {
      add_fusable(parent, {{"gate_proj", width}, {settings_.word("up"), width}}, bias);
    } else {
      add(within(parent, settings_.word("up")), settings_.has("gating") ? 2 * width : width, hidden_, bias);
    }
    add(within(parent, settings_.word("down")), hidden_, width, bias);
  }

  [[nodiscard]] int64_t dense_width() const {
    if (settings_.node("width").is_list())
      return settings_.of_layer("width", layer_).integer(settings_.key("width"), 1, kMostSize);
    if (settings_.word("width").empty()) return settings_.size("width").value_or(4 * hidden_);
    return settings_.required("width") * (settings_.flag("double_width") && shares_keys() ? 2 : 1);
  }

  void read_feed_forward() {
    const bool routed = has_experts(settings_, layer_);
    if (!routed || settings_.flag("also_dense"))
      add_feed_forward(settings_.word("mlp"), share(settings_.key("width"), dense_width()));
    if (!routed) return;

    const int64_t whole = settings_.required("expert_width");
    const int64_t width = share("an expert's width", whole);
    const int64_t chosen = settings_.size("top_k", kMostCount).value_or(1);
    const bool bias = settings_.flag("expert_bias");
    const std::string expert = within(within(path_, settings_.word("experts_module")), "0");
    model_.linears.push_back({{within(path_, settings_.word("router"))},
                              settings_.required("experts", kMostCount),
                              hidden_,
                              bias,
                              settings_.flag("router_is_linear") ? Holder::linear : Holder::router});
    Experts& experts = model_.experts.emplace_back(
        Experts{.gate_up = {{within(expert, "up_proj")}, 2 * width, hidden_, bias, Holder::experts, chosen},
                .down = {{within(expert, "down_proj")}, hidden_, width, bias, Holder::experts, chosen},
                .count = settings_.required("experts", kMostCount),
                .swappable = !settings_.flag("weighted_inputs"),
                .transposed = settings_.flag("transposed_experts")});
    read_expert_activation(settings_, experts);

    const int64_t shared =
        settings_.size("shared_width").value_or(whole * settings_.size("shared_experts", kMostCount).value_or(0));
    if (shared > 0) add_feed_forward(settings_.word("shared"), share("the shared experts' width", shared));
    if (settings_.has("shared_gate")) add(within(path_, settings_.word("shared_gate")), 1, hidden_);
  }

  // The small layers of Gemma 3n and 4, which every GPU holds whole.
  void read_layer_extras() {
    if (const std::optional<int64_t> width = settings_.size("layer_input")) {
      add(within(path_, "per_layer_input_gate"), *width, hidden_);
      add(within(path_, "per_layer_projection"), hidden_, *width);
    }
    if (const std::optional<int64_t> rank = settings_.size("laurel_rank")) {
      add(within(path_, "laurel.linear_left"), *rank, hidden_);
      add(within(path_, "laurel.linear_right"), hidden_, *rank);
    }
    if (const std::optional<int64_t> streams = settings_.size("streams", kMostLayers)) {
      add(within(path_, "altup.correction_coefs"), *streams, *streams);
      add(within(path_, "altup.prediction_coefs"), *streams * *streams, *streams);
      add(within(path_, "altup.modality_router"), *streams, hidden_);
    }
  }

  void read_model_extras() {
    if (const std::optional<int64_t> width = settings_.size("layer_input"))
      add("model.per_layer_model_projection", layers_ * *width, hidden_);
    for (int64_t stream = 0; stream + 1 < settings_.size("streams").value_or(0); ++stream) {
      add(fmt::format("model.altup_projections.{}", stream), hidden_, hidden_);
      add(fmt::format("model.altup_unembed_projections.{}", stream), hidden_, hidden_);
    }
  }

  void read_head() {
    const int64_t embedding = settings_.size("embedding").value_or(hidden_);
    if (embedding != hidden_) {
      add("model.decoder.project_in", hidden_, embedding);
      add("model.decoder.project_out", embedding, hidden_);
    }
    const int64_t words = settings_.required("vocabulary");
    model_.head = {
        {std::string(settings_.word("head"))}, ceil_div(words, parts_), embedding, settings_.flag("head_bias")};
    if (words % parts_ != 0)
      model_.notices.push_back(fmt::format("--tp {} does not divide vocab_size, {}, so it is padded.", parts_, words));
  }

  void note_what_is_left_out() {
    std::vector<std::string>& notices = model_.notices;
    if (model_.latent)
      notices.emplace_back("no kernel decodes from a compressed cache, so decode is listed as transformers does it.");
    if (settings_.flag("alibi")) notices.emplace_back("attention is listed without ALiBi. Add alibi=1 to its lines.");
    model_.takes_our_attention = !settings_.flag("own_attention");
    if (settings_.wrapper() != nullptr)
      notices.emplace_back(
          "only the language model is read. kernwright.problems_of gives the other linear layers too.");
  }

  const Settings& settings_;
  int64_t parts_;
  int64_t hidden_;
  int64_t layers_;
  int64_t heads_;
  Holder holder_;

  int64_t layer_ = 0;  // The one that is being read.
  std::string path_;   // Of its module.
  Architecture model_;
};

}  // namespace

Architecture read_architecture(const Settings& settings, int parts) { return Reader(settings, parts).read(); }

}  // namespace kw::import::model
