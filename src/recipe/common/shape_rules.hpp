#pragma once

#include "ir/plan.hpp"

namespace kw::recipe {

/// A config that breaks one of a family's rules cannot be written down as a kernel at all.
class ShapeRules {
 public:
  void multiple(std::string_view what, int value, int of);
  void at_most(std::string_view what, int value, int limit);
  void at_least(std::string_view what, int value, int limit);
  void require(bool holds, std::string_view message);

  [[nodiscard]] const std::optional<ir::Rejection>& first_broken() const { return broken_; }

 private:
  std::optional<ir::Rejection> broken_;
};

}  // namespace kw::recipe
