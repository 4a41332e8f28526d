#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/error.hpp"

namespace kw {
namespace {

constexpr std::string_view kBlanks = " \t\r\n\v\f";

}  // namespace

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (text = trim(text); !text.empty(); text = trim(text.substr(words.back().size()))) {
    words.push_back(text.substr(0, text.find_first_of(kBlanks)));
  }
  return words;
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 60;
  std::string result = "'";
  for (const char letter : text.substr(0, kLongest)) {
    const auto byte = static_cast<unsigned char>(letter);
    result += byte >= 0x20 && byte < 0x7f ? std::string(1, letter) : fmt::format("\\x{:02x}", byte);
  }
  return result + (text.size() > kLongest ? "...'" : "'");
}

std::string describe_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto scaled = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; scaled >= 1024; ++unit) scaled /= 1024;
  return fmt::format("{:.1f} {} ({} bytes)", scaled, kUnits.at(unit), bytes);
}

int64_t parse_integer(std::string_view what, std::string_view text, int64_t least, int64_t most) {
  int64_t value = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), value);
  if (status == std::errc::invalid_argument || end != text.end()) {
    bad_input("{} is {}, which is not a whole number. Give one from {} to {}.", what, quote(text), least, most);
  }
  if (status == std::errc::result_out_of_range || value < least || value > most) {
    const bool negative = text.starts_with('-');
    bad_input("{}={} is {}. Give a value from {} to {}.", what, text.substr(0, 40),
              negative ? "negative" : (status == std::errc{} && value < least ? "too small" : "too large"), least,
              most);
  }
  return value;
}

float parse_float(std::string_view what, std::string_view text) {
  float value = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), value);
  if (status != std::errc{} || end != text.end() || !std::isfinite(value)) {
    bad_input("{} is {}. Give a finite number that fits a 32-bit float.", what, quote(text));
  }
  return value;
}

bool parse_flag(std::string_view what, std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "1" || word == "true") return true;
  if (word == "0" || word == "false") return false;
  bad_input("{} is {}. Give 1, 0, true or false.", what, quote(text));
}

std::vector<Setting> parse_settings(std::string_view text) {
  std::vector<Setting> settings;
  for (const std::string_view word : split_words(text)) {
    const size_t equals = word.find('=');
    if (equals == std::string_view::npos || equals == 0 || equals + 1 == word.size()) {
      bad_input("{} is not of the form key=value.", quote(word));
    }
    const Setting setting{word.substr(0, equals), word.substr(equals + 1)};
    if (std::ranges::find(settings, setting.key, &Setting::key) != settings.end()) {
      bad_input("the key {} is given twice. Give it once.", quote(setting.key));
    }
    settings.push_back(setting);
  }
  return settings;
}

}  // namespace kw
