#include "problem/line.hpp"

#include <algorithm>
#include <limits>

namespace kw {

std::string line_of(std::string_view operation, const std::vector<ProblemField>& fields) {
  std::string line(operation);
  for (const ProblemField& field : fields) {
    std::visit([&](const auto& value) { line += fmt::format(" {}={}", field.key, value); }, field.value);
  }
  return line;
}

LineKeys::LineKeys(std::string_view text, std::span<const std::string_view> known) : settings_(parse_settings(text)) {
  for (const auto& [key, value] : settings_) parse_choice("key", key, known);
}

std::optional<std::string_view> LineKeys::text(std::string_view key) const {
  const auto found = std::ranges::find(settings_, key, &Setting::key);
  return found == settings_.end() ? std::nullopt : std::optional(found->value);
}

std::optional<int64_t> LineKeys::integer(std::string_view key, int64_t most) const {
  const auto value = text(key);
  return value ? std::optional(parse_integer(key, *value, 0, most)) : std::nullopt;
}

DataType LineKeys::type(std::string_view key, DataType otherwise) const {
  return parse_data_type(key, text(key).value_or(name_of(otherwise)));
}

int64_t LineKeys::required(std::string_view key, int64_t most, std::string_view all) const {
  const auto value = integer(key, most);
  if (!value) bad_input("the key {} is missing. A problem needs {}.", key, all);
  return *value;
}

Storage LineKeys::layout(const std::string& name, DataType type) const {
  constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
  const int64_t alignment = integer("align_" + name, 1 << 30).value_or(kFullAlignment);
  return {.type = type,
          .transposed = flag("trans_" + name),
          .leading = integer("ld" + name, kAny),
          .batch_stride = integer("stride_" + name, kAny),
          .alignment = static_cast<int>(alignment),
          .head_stride = integer("head_stride_" + name, kAny)};
}

void LineKeys::require_unused(const std::string& name) const {
  for (const char* prefix : {"trans_", "ld", "stride_", "head_stride_", "shuffle_"}) {
    if (text(prefix + name))
      bad_input("{0}{1} is given, but the problem has no tensor {1}. Leave it out.", prefix, name);
  }
}

}  // namespace kw
