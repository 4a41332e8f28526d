#include "base/names.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace kw {

size_t parse_choice(std::string_view what, std::string_view text, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end()) bad_input("unknown {} {}. Use one of: {}.", what, quote(text), join(choices, ", "));
  return static_cast<size_t>(found - choices.begin());
}

}  // namespace kw
