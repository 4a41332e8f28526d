// Small pieces of reading and writing text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kw {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
std::vector<std::string_view> split_words(std::string_view text);

template <typename Range>
std::string join(const Range& parts, std::string_view separator) {
  std::string joined;
  bool first = true;
  for (const auto& part : parts) {
    if (!first) joined += separator;
    joined += part;
    first = false;
  }
  return joined;
}

/// A user's text in quotes, cut short and with unprintable bytes escaped, so that a message stays one line.
std::string quote(std::string_view text);

/// "17.0 GiB (18253611008 bytes)".
std::string describe_bytes(int64_t bytes);

// Each throws an input error that names `what`.
int64_t parse_integer(std::string_view what, std::string_view text, int64_t least, int64_t most);
float parse_float(std::string_view what, std::string_view text);
bool parse_flag(std::string_view what, std::string_view text);

struct Setting {
  std::string_view key;
  std::string_view value;
};

/// Reads "key=value key=value". A word without a value, or a key given twice, is an input error.
std::vector<Setting> parse_settings(std::string_view text);

}  // namespace kw
