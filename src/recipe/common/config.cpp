#include "recipe/common/config.hpp"

#include <algorithm>
#include <array>

namespace kw::recipe {
namespace {

// ---- Each type of value, to text and back. `most` bounds every number in it.

std::string show(int value) { return std::to_string(value); }
std::string show(const std::string& value) { return value; }
std::string show(TileShape tile) { return fmt::format("{}x{}x{}", tile.m, tile.n, tile.k); }
std::string show(Arrangement grid) { return fmt::format("{}x{}", grid.m, grid.n); }

template <typename Enum>
  requires std::is_enum_v<Enum>
std::string show(Enum value) {
  return std::string(name_of(value));
}

struct Text {
  std::string_view key;
  std::string_view value;
  int least;
  int most;

  [[nodiscard]] int number(std::string_view digits) const {
    return static_cast<int>(parse_integer(key, digits, least, most));
  }

  [[nodiscard]] std::vector<std::string_view> factors(size_t count, std::string_view example) const {
    std::vector<std::string_view> parts = split(value, 'x');
    if (parts.size() != count)
      bad_input("{} is {}. Give {} numbers, as in {}={}.", key, quote(value), count, key, example);
    return parts;
  }
};

void read(const Text& text, int& value) { value = text.number(text.value); }

void read(const Text& text, std::string& value) {
  const auto plain = [](unsigned char letter) { return letter == '_' || (letter < 128 && std::isalnum(letter) != 0); };
  if (text.value.size() > 200 || !std::ranges::all_of(text.value, plain)) {
    bad_input("{} is {}. Give up to 200 letters, digits and underscores.", text.key, quote(text.value));
  }
  value = text.value;
}

void read(const Text& text, TileShape& tile) {
  const auto parts = text.factors(3, "128x256x64");
  tile = {text.number(parts[0]), text.number(parts[1]), text.number(parts[2])};
}

void read(const Text& text, Arrangement& grid) {
  const auto parts = text.factors(2, "2x1");
  grid = {text.number(parts[0]), text.number(parts[1])};
}

template <typename Enum>
  requires std::is_enum_v<Enum>
void read(const Text& text, Enum& value) {
  value = parse_name<Enum>(text.key, text.value);
}

// ---- The table of keys.

constexpr unsigned bit(Family family) { return 1U << static_cast<unsigned>(family); }
constexpr unsigned kAll = ~0U;
constexpr unsigned kNoFamily = 0;          // The keys of an operation, which has its own rules for them.
constexpr unsigned kWavefronts = 1U << 8;  // These two count as families besides the config's own.
constexpr unsigned kMover = 1U << 9;
constexpr unsigned kStaged = bit(Family::staged);
constexpr unsigned kOfWarpgroups = bit(Family::specialised) | bit(Family::skinny);

struct Key {
  std::string_view name;
  std::string_view tag;  // Stands before the value in a short name.
  unsigned families;
  int least;
  int most;
  std::string (*get)(const Config&);
  void (*set)(Config&, const Text&);
  void (*copy)(Config&, const Config&);

  [[nodiscard]] bool serves(const Config& config) const {
    const unsigned mover = config.copy == tile::CopyMethod::tdm ? kMover : 0;
    return (families & (bit(config.family) | (config.on_wavefronts() ? kWavefronts : 0) | mover)) != 0;
  }
  [[nodiscard]] bool at_default(const Config& config) const { return get(config) == get({}); }
};

template <auto member>
constexpr Key key(std::string_view name, std::string_view tag, unsigned families, int least = 0, int most = 0) {
  return {name,
          tag,
          families,
          least,
          most,
          [](const Config& config) { return show(config.*member); },
          [](Config& config, const Text& text) { read(text, config.*member); },
          [](Config& config, const Config& from) { config.*member = from.*member; }};
}

constexpr std::array kKeys = {
    key<&Config::family>("family", "", kAll),
    key<&Config::tile>("tile", "", kAll, 1, 4096),
    key<&Config::waves>("waves", "w", kAll, 1, 64),
    key<&Config::k_groups>("k_groups", "kg", bit(Family::skinny), 1, 8),
    key<&Config::stages>("stages", "s", kAll, 1, 256),
    key<&Config::cluster>("cluster", "c", kOfWarpgroups, 1, 16),
    key<&Config::schedule>("schedule", "", kOfWarpgroups | kWavefronts),
    key<&Config::split_k>("split_k", "k", kAll, 1, 65536),
    key<&Config::reduce>("reduce", "", kAll),
    key<&Config::stream_k>("stream_k", "sk", kNoFamily, 0, 1),
    key<&Config::persistent>("persistent", "ps", kNoFamily, 0, 1),
    key<&Config::copy>("copy", "", kStaged | kWavefronts),
    key<&Config::mma>("mma", "", kStaged),
    key<&Config::ahead>("ahead", "a", bit(Family::specialised), 0, 64),
    key<&Config::widths>("widths", "wd", kNoFamily, 1, 16),
    key<&Config::local_prefetch>("local_prefetch", "lp", kWavefronts, 0, 1),
    key<&Config::pad>("pad", "pad", kMover, 0, 512),
    key<&Config::tdm_split>("tdm_split", "ts", kMover, 0, 1),
    key<&Config::tdm_share>("tdm_share", "th", kMover, 0, 1),
    key<&Config::tdm_iterate>("tdm_iterate", "ti", kMover, 0, 1),
    key<&Config::group_m>("group_m", "g", bit(Family::specialised) | kStaged, kAllRows, 65536),
    key<&Config::prefetch>("prefetch", "p", kOfWarpgroups, 0, 256),
    key<&Config::overlap>("overlap", "", kAll),
    key<&Config::chunk>("chunk", "ch", kNoFamily, 0, 1 << 30),
    key<&Config::name>("name", "", kAll),
};

}  // namespace

std::span<const std::string_view> spellings(Family /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"specialised", "skinny", "staged"};
  return kNames;
}

std::span<const std::string_view> spellings(Schedule /*tag*/) {
  static constexpr std::array<std::string_view, 5> kNames = {"plain", "defer", "pingpong", "drain", "interleaved"};
  return kNames;
}

std::span<const std::string_view> spellings(Reduce /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"cluster", "workspace", "block"};
  return kNames;
}

std::span<const std::string_view> spellings(Overlap /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"early", "late", "off"};
  return kNames;
}

std::string to_text(const Config& config) {
  std::vector<std::string> words;
  for (const Key& key : kKeys) {
    const std::string value = key.get(config);
    if ((key.serves(config) || !key.at_default(config)) && !value.empty()) {
      words.push_back(fmt::format("{}={}", key.name, value));
    }
  }
  return join(words, " ");
}

std::string config_tags(const Config& config, NameOf what) {
  Config shown = config;
  if (what == NameOf::kernel) {
    const Config defaults;
    shown.group_m = defaults.group_m;
    shown.prefetch = defaults.prefetch;
    shown.overlap = defaults.overlap;
    shown.chunk = defaults.chunk;
    if (config.uses_partials()) shown.split_k = defaults.split_k;
    if (config.split_k == 1) shown.reduce = defaults.reduce;
  }
  std::vector<std::string> tags;
  for (const Key& key : kKeys) {
    std::string value = key.get(shown);
    const bool wanted =
        key.name == "family" ||
        (what == NameOf::everything && (key.serves(config) || (key.families & (kStaged | kOfWarpgroups)) != 0)) ||
        !key.at_default(shown);
    if (!wanted || value.empty() || key.name == "name") continue;
    std::ranges::replace(value, '-', 'n');
    tags.push_back(std::string(key.tag) + value);
  }
  return join(tags, "_");
}

std::string_view foreign_key(const Config& config) {
  for (const Key& key : kKeys) {
    if (!key.serves(config) && !key.at_default(config)) return key.name;
  }
  return {};
}

Pins::Pins(std::string_view text) {
  std::vector<std::string_view> names;
  names.reserve(kKeys.size());
  for (const Key& key : kKeys) names.push_back(key.name);
  for (const auto& [name, value] : parse_settings(text)) {
    const Key& key = kKeys.at(parse_choice("config key", name, names));
    key.set(values_, {name, value, key.least, key.most});
    keys_.emplace(name);
  }
  if (values_.group_m == 0) bad_input("group_m=0 walks no rows. Give 1 to 65536, or -1 for all of them.");
}

bool Pins::whole() const {
  return std::ranges::all_of(
      kKeys, [&](const Key& key) { return has(key.name) || !key.serves(values_) || key.get(values_).empty(); });
}

bool Pins::admit(Config config) const {
  config.name = values_.name;
  return applied_to(config) == config;
}

Config Pins::applied_to(Config config) const {
  for (const Key& key : kKeys) {
    if (has(key.name)) key.copy(config, values_);
  }
  return config;
}

}  // namespace kw::recipe
