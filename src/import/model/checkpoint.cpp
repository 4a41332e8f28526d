#include "import/model/checkpoint.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "import/model/settings.hpp"

namespace kw::import::model {
namespace {

using Rules = std::vector<Rule>;

constexpr Format kNvfp4{.w = DataType::nvfp4, .w_scaling = Scaling::tensor};
constexpr Format kFp8Blocks{.w = DataType::e4m3, .w_scaling = Scaling::block128};

bool every(const std::string& /*module*/) { return true; }

Rule all_in(const Format& format) { return {.matches = every, .format = format}; }

template <typename... Args>
Rule refused(fmt::format_string<Args...> what, Args&&... args) {
  return {.matches = every, .refusal = fmt::format(what, std::forward<Args>(args)...)};
}

// In lower case. Of several keys, the first that is there.
std::string word(const Yaml& map, std::initializer_list<const char*> keys, const char* otherwise) {
  const auto* key = std::ranges::find_if(keys, [&](const char* each) { return !map[each].null(); });
  std::string text = key == keys.end() ? otherwise : map[*key].text(*key);
  std::ranges::transform(text, text.begin(), [](unsigned char each) { return static_cast<char>(std::tolower(each)); });
  return text;
}

int number(const Yaml& map, const char* key, int otherwise) {
  return map[key].null() ? otherwise : static_cast<int>(map[key].integer(key, -1, kMostSize));
}

bool flag(const Yaml& map, const char* key, bool otherwise) { return map[key].null() ? otherwise : map[key].flag(key); }

// As Python takes it in a condition.
bool is_set(const Yaml& value) {
  if (value.is_map() || value.is_list()) return value.is_map() ? !value.map("").empty() : !value.list("").empty();
  return !value.null() && !value.text("").empty() && value.text("") != "false";
}

// Such as "128x128". Empty if there is none.
std::string block_size(const Yaml& block) {
  std::string text;
  for (const Yaml& side : block.list("a block's size"))
    text += fmt::format("{}{}", text.empty() ? "" : "x", side.integer("a block's size", 1, kMostSize));
  return text;
}

// `format` has the zero points, the reordering and the type of scales.
Rule integers(std::string_view maker, int bits, int group, Format format) {
  if (bits != 4 && bits != 8) return refused("{} with {} bits", maker, bits);
  if (group != -1 && group != 32 && group != 64 && (group <= 0 || group % 128 != 0))
    return refused("{} with group_size={}", maker, group);
  format.group = group == -1 ? WeightGroup::kWholeRow : group;
  format.reordered = format.reordered && group != -1;
  if (bits == 4) return all_in(format);
  if (format.zeros || format.reordered)
    return refused("{} with 8 bits and {}", maker, format.zeros ? "zero points" : "reordered groups");
  return all_in({.w = DataType::i8, .w_scaling = group == -1 ? Scaling::row : Scaling::group, .group = format.group});
}

Rule awq(const Yaml& config) {
  const std::string version = word(config, {"version", "format"}, "gemm");
  if (version != "gemm") return refused("awq with version={}", version);
  if (word(config, {"backend"}, "") == "llm-awq") return refused("awq with version=llm-awq");
  if (!flag(config, "zero_point", true)) return refused("awq with zero_point=false");
  return integers("awq", number(config, "bits", number(config, "w_bit", 4)),
                  number(config, "group_size", number(config, "q_group_size", 128)),
                  {.w = DataType::int4, .zeros = true, .group_scales = DataType::f16});
}

Rule gptq(const Yaml& config) {
  for (const auto& [pattern, changes] : config["dynamic"].map("dynamic")) {
    if (is_set(changes) && !pattern.starts_with("-:")) return refused("gptq with dynamic overrides for some layers");
  }
  const std::string format = word(config, {"checkpoint_format", "format"}, "gptq");
  if (format != "gptq" && format != "gptq_v2") return refused("gptq with checkpoint_format={}", format);
  if (const std::string words = word(config, {"pack_dtype"}, "int32"); words != "int32" && words != "torch.int32")
    return refused("gptq with pack_dtype={}", words);
  return integers(format, number(config, "bits", 4), number(config, "group_size", 128),
                  {.w = DataType::int4,
                   .zeros = !flag(config, "sym", true),
                   .reordered = flag(config, "desc_act", false) && !flag(config, "static_groups", false),
                   .group_scales = DataType::f16});
}

Rule fp8(const Yaml& config) {
  for (const auto& [key, known] : {std::pair("fmt", "e4m3"), {"expert_dtype", "fp8"}}) {
    if (const std::string given = word(config, {key}, known); given != known)
      return refused("fp8 with {}={}", key, given);
  }
  const std::string block = block_size(config["weight_block_size"]);
  if (block == "128x128") return all_in(eight_bits(DataType::e4m3, Scaling::block128));
  if (!block.empty()) return refused("fp8 with weight_block_size={}", block);
  const bool stored = word(config, {"activation_scheme"}, "") == "static";
  return all_in(
      {.w = DataType::e4m3, .w_scaling = Scaling::tensor, .a_scaling = stored ? Scaling::tensor : Scaling::row});
}

Rule algorithm(const Yaml& config) {
  const std::string name = word(config, {"quant_algo"}, "none");
  if (name == "fp8") return all_in(eight_bits(DataType::e4m3, Scaling::tensor));
  if (name == "fp8_per_channel_per_token") return all_in(eight_bits(DataType::e4m3, Scaling::row));
  const bool blocks = name == "fp8_pb_wo";
  if (!blocks && name != "nvfp4" && name != "w4a16_nvfp4") return refused("modelopt with quant_algo={}", name);
  const int known = blocks ? 128 : kNvfp4Block;
  if (const int group = number(config, "group_size", known); group != known)
    return refused("modelopt's {} with group_size={}", name, group);
  return all_in(blocks ? kFp8Blocks : kNvfp4);
}

Rules modelopt(const Yaml& config) {
  Rules rules;
  for (const char* key : {"ignore", "exclude_modules"}) {
    for (const Yaml& entry : config[key].list(key)) rules.push_back({.matches = wildcard_matcher(entry)});
  }
  const std::span<const Yaml::Entry> layers = config["quantized_layers"].map("quantized_layers");
  if (word(config, {"quant_algo"}, "") != "mixed_precision" || layers.empty()) {
    rules.push_back({.matches = usually_kept()});
    rules.push_back(algorithm(config));
    return rules;
  }
  std::vector<Yaml::Entry> innermost_first(layers.begin(), layers.end());
  std::ranges::sort(innermost_first, std::greater(), &Yaml::Entry::key);
  for (const auto& [name, layer] : innermost_first) {
    rules.emplace_back(algorithm(layer)).matches = [parent = name + "."](const std::string& module) {
      return (module + ".").starts_with(parent);
    };
  }
  return rules;
}

// Such as "float8 channel", "int4 group128 asymmetric" or "none".
std::string describe(const Yaml& arguments) {
  if (!is_set(arguments)) return "none";
  const int group = number(arguments, "group_size", 0);
  const std::string strategy = word(arguments, {"strategy"}, group == 0 ? "tensor" : group < 0 ? "channel" : "group");
  const std::string size = strategy.ends_with("group") ? std::to_string(group)
                           : strategy == "block"       ? block_size(arguments["block_structure"])
                                                       : "";
  return fmt::format("{}{} {}{}{}", word(arguments, {"type"}, "int"), number(arguments, "num_bits", 8), strategy, size,
                     flag(arguments, "symmetric", true) ? "" : " asymmetric");
}

Rule weights_of_group(const Yaml& weights) {
  const std::string described = describe(weights);
  const int group = number(weights, "group_size", -1);
  if (described == "float4 group32") return all_in(kMxfp4);
  if (described == "float4 tensor_group16") return all_in(kNvfp4);
  if (described == "float8 block128x128") return all_in(kFp8Blocks);
  if (described == "float8 group64" || described == "float8 group128")
    return all_in({.w = DataType::e4m3, .w_scaling = Scaling::group, .group = group});
  if (described == "float8 channel") return all_in({.w = DataType::e4m3, .w_scaling = Scaling::row});
  if (described == "float8 tensor") return all_in({.w = DataType::e4m3, .w_scaling = Scaling::tensor});
  if (described == "int8 tensor") return all_in({.w = DataType::i8, .w_scaling = Scaling::tensor});
  const bool channels = described.find(" channel") != std::string::npos;
  if (!described.starts_with("int") || (!channels && described.find(" group") == std::string::npos))
    return refused("compressed-tensors with weights of {}", described);
  const std::string order = word(weights, {"actorder"}, "");
  return integers("compressed-tensors", number(weights, "num_bits", 8), channels ? -1 : group,
                  {.w = DataType::int4,
                   .zeros = described.ends_with("asymmetric"),
                   .reordered = order == "true" || order == "group" || order == "dynamic"});
}

// Whatever no kernel multiplies with these weights stays in 16 bits.
Scaling scaling_of_inputs(const Format& format, const Yaml& inputs) {
  const std::string described = describe(inputs);
  if (format == kMxfp4) return described == "float4 group32" ? Scaling::mx : Scaling::none;
  if (format == kFp8Blocks) return described == "float8 group128" ? Scaling::block128 : Scaling::none;
  if (is_4_bit(format.w) || format.w_scaling == Scaling::group) return Scaling::none;
  const std::string element = format.w == DataType::i8 ? "int8" : "float8";
  if (described == element + " tensor") return is_set(inputs["dynamic"]) ? Scaling::row : Scaling::tensor;
  return described == element + " token" ? Scaling::row : Scaling::none;
}

Rule config_group(const Yaml& group, const std::string& common_format) {
  static constexpr auto kFormats = std::to_array<std::string_view>(
      {"", "dense", "mixed-precision", "int-quantized", "float-quantized", "naive-quantized", "pack-quantized",
       "nvfp4-pack-quantized", "mxfp4-pack-quantized"});
  if (is_set(group["output_activations"])) return refused("compressed-tensors with output_activations");
  if (!is_set(group["weights"]))
    return is_set(group["input_activations"]) ? refused("compressed-tensors with activations alone") : Rule{};
  const std::string format = word(group, {"format"}, common_format.c_str());
  if (std::ranges::find(kFormats, format) == kFormats.end())
    return refused("compressed-tensors with format={}", format);
  Rule rule = weights_of_group(group["weights"]);
  if (rule.format) rule.format->a_scaling = scaling_of_inputs(*rule.format, group["input_activations"]);
  return rule;
}

Rules compressed_tensors(const Yaml& config) {
  if (const std::string sparse = word(config["sparsity_config"], {"format"}, "dense"); sparse != "dense")
    return {refused("compressed-tensors with the sparsity_config {}", sparse)};
  Rules rules;
  for (const Yaml& target : config["ignore"].list("ignore")) rules.push_back({.matches = target_matcher(target)});
  const std::string format = word(config, {"format"}, "");
  if (config["config_groups"].null() && !format.empty()) rules.push_back(refused("{} without config_groups", format));
  std::array<Rules, 3> by_precedence;  // Names, patterns, and the class.
  for (const auto& [name, group] : config["config_groups"].map("config_groups")) {
    const Rule rule =
        group.is_list() ? refused("compressed-tensors with the preset {}", name) : config_group(group, format);
    for (const Yaml& target : (group.is_list() ? group : group["targets"]).list("targets")) {
      const std::string& text = target.text("a target");
      const size_t precedence = text.starts_with("re:") ? 1 : text == "Linear" ? 2 : 0;
      by_precedence.at(precedence).emplace_back(rule).matches = target_matcher(target);
    }
  }
  for (const Rules& some : by_precedence) rules.insert(rules.end(), some.begin(), some.end());
  return rules;
}

Rules one_format(const Yaml& config, const std::string& method) {
  Rules rules;
  for (const char* key : {"modules_to_not_convert", "ignored_layers"}) {
    for (const Yaml& entry : config[key].list(key)) rules.push_back({.matches = skip_matcher(entry)});
  }
  if (method == "mxfp4") {
    rules.emplace_back(all_in(kMxfp4)).matches = [](const std::string& module) {
      return module.find(".experts.") != std::string::npos;
    };
  } else if (method == "awq" || method == "gptq") {
    for (const auto& [pattern, changes] : config["dynamic"].map("dynamic")) {
      if (pattern.starts_with("-:")) rules.push_back({.matches = starts_like(config["dynamic"], pattern.substr(2))});
    }
    rules.push_back({.matches = ends_in({"gate", "router", "shared_expert_gate"})});
    if (method == "awq" || !is_set(config["lm_head"])) rules.push_back({.matches = ends_in({"lm_head"})});
    rules.push_back(method == "awq" ? awq(config) : gptq(config));
  } else if (method == "fp8" || method == "fbgemm_fp8") {
    Format by_row = eight_bits(DataType::e4m3, Scaling::row);
    by_row.limits_inputs = is_set(config["activation_scale_ub"]);
    rules.push_back({.matches = usually_kept()});
    rules.push_back(method == "fp8" ? fp8(config) : all_in(by_row));
  } else {
    rules.push_back(refused("quant_method={}", method));
  }
  return rules;
}

}  // namespace

Matcher usually_kept() { return ends_in({"lm_head", "gate", "router"}); }

std::vector<Rule> rules_of(const Yaml& quantization_config) {
  const Yaml inner = quantization_config["quantization"];  // ModelOpt's own file has one more level.
  const Yaml& config = inner.is_map() ? inner : quantization_config;
  const std::string method = word(config, {"quant_method"}, config["quant_algo"].null() ? "none" : "modelopt");
  for (const char* option :
       {"transform_config", "moe_sparsity_config", "rotation", "adapter", "is_marlin_format", "pre_quant_scale"}) {
    if (is_set(config[option])) return {refused("{} with {}", method, option)};
  }
  if (method == "compressed-tensors") return compressed_tensors(config);
  return method.starts_with("modelopt") ? modelopt(config) : one_format(config, method);
}

}  // namespace kw::import::model
