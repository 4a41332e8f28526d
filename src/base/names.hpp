// Spellings of enumerations: one list for each, used both to print and to parse.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace kw {

// An enumeration opts in with a function beside it that lists its names in order:
//   std::span<const std::string_view> spellings(Enum);

template <typename Enum>
std::string_view name_of(Enum value) {
  return spellings(value)[static_cast<size_t>(value)];
}

/// The position of `text` among `choices`. `what` names the thing in the error.
size_t parse_choice(std::string_view what, std::string_view text, std::span<const std::string_view> choices);

template <typename Enum>
Enum parse_name(std::string_view what, std::string_view text) {
  return static_cast<Enum>(parse_choice(what, text, spellings(Enum{})));
}

}  // namespace kw
