#include "recipe/common/shape_rules.hpp"

namespace kw::recipe {

void ShapeRules::multiple(std::string_view what, int value, int of) {
  if (broken_ || (of > 0 && value % of == 0)) return;
  broken_ = {"shape", value, of, fmt::format("{} is {}; it must be a multiple of {}.", what, value, of)};
}

void ShapeRules::at_most(std::string_view what, int value, int limit) {
  if (broken_ || value <= limit) return;
  broken_ = {"shape", value, limit, fmt::format("{} is {}; it must be at most {}.", what, value, limit)};
}

void ShapeRules::at_least(std::string_view what, int value, int limit) {
  if (broken_ || value >= limit) return;
  broken_ = {"shape", limit, value, fmt::format("{} is {}; it must be at least {}.", what, value, limit)};
}

void ShapeRules::require(bool holds, std::string_view message) {
  if (!broken_ && !holds) broken_ = {"shape", 1, 0, std::string(message)};
}

}  // namespace kw::recipe
