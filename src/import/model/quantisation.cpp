#include "import/model/quantisation.hpp"

#include <algorithm>
#include <array>

#include "base/names.hpp"

namespace kw::import::model {
namespace {

// A language model within another has had several places, and a checkpoint lists those of its own day.
std::vector<std::string> names_of(const std::string& module, const Wrapper* wrapper) {
  constexpr std::string_view kRoot = "model.";
  std::vector<std::string> names = {module};
  if (wrapper == nullptr) return names;
  names.push_back(fmt::format("{}.{}", wrapper->module, module));
  if (module.starts_with(kRoot))
    names.push_back(fmt::format("model.{}.{}", wrapper->module, module.substr(kRoot.size())));
  return names;
}

}  // namespace

std::span<const std::string_view> spellings(Quantise /*tag*/) {
  static constexpr auto kNames = std::to_array<std::string_view>({"fp8", "int8", "mxfp4"});
  return kNames;
}

Quantisation::Quantisation(const Settings& settings, std::optional<Quantise> quantise)
    : wrapper_(settings.wrapper()), quantise_(quantise) {
  for (const char* key : {"compression_config", "quantization_config"}) {
    if (const Yaml config = settings.common(key); !config.map(key).empty()) rules_ = rules_of(config);
  }
}

std::vector<std::string> Quantisation::notices() const {
  std::vector<std::string> notices;
  for (const Rule& rule : rules_) {
    if (rule.refusal.empty()) continue;
    notices.push_back(
        fmt::format("its quantisation, {}, is not known to have kernels, so those layers are listed in "
                    "16 bits.",
                    quote(rule.refusal)));
  }
  return notices;
}

std::optional<Format> Quantisation::stored_format_of(const std::string& module) const {
  const std::vector<std::string> names = names_of(module, wrapper_);
  const auto rule =
      std::ranges::find_if(rules_, [&](const Rule& of) { return std::ranges::any_of(names, of.matches); });
  return rule == rules_.end() ? std::nullopt : rule->format;
}

std::optional<Format> Quantisation::format_of(const std::string& module, Holder holder) const {
  if (holder == Holder::router) return std::nullopt;
  if (const std::optional<Format> stored = stored_format_of(module))
    return holder == Holder::experts ? stored->by_row() : *stored;
  if (!quantise_ || holder != Holder::linear || usually_kept()(module)) return std::nullopt;
  if (quantise_ == Quantise::mxfp4) return kMxfp4;
  return eight_bits(quantise_ == Quantise::fp8 ? DataType::e4m3 : DataType::i8, Scaling::row);
}

}  // namespace kw::import::model
