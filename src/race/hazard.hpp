#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace kw::race {

/// The caller's number for one execution of one operation. This library only hands it back.
using Site = int;
constexpr Site kNoSite = 0;

/// Thrown by the event that shows a fault. Its text is a predicate about that event, and stops where the name of
/// the `other` event belongs, if there is one.
class Hazard : public std::runtime_error {
 public:
  Hazard(const char* of_kind, const std::string& text, Site other_site = kNoSite)
      : std::runtime_error(text), kind(of_kind), other(other_site) {}

  const char* kind;
  Site other;
  int space = -1;  // With `address`, the memory in dispute.
  int64_t address = 0;
};

}  // namespace kw::race
