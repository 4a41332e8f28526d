// A YAML document as a tree of bounded size, whose errors name their line.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace kw::import {

/// A cheap handle on a node. The default one is null, which stands for an empty list and an empty map too.
class Yaml {
 public:
  struct Entry;

  /// Resolves aliases and merge keys. Of a repeated key the last wins. Messages speak of `language`.
  static Yaml parse(const std::string& path, std::string_view text, std::string_view language = "YAML");

  [[nodiscard]] bool null() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_map() const;
  [[nodiscard]] std::string place() const;

  // Each throws an input error that names `what`, if the node is of another kind.
  [[nodiscard]] std::span<const Yaml> list(std::string_view what) const;
  [[nodiscard]] std::span<const Entry> map(std::string_view what) const;
  [[nodiscard]] const std::string& text(std::string_view what) const;
  [[nodiscard]] bool flag(std::string_view what) const;

  /// As in Python, true is 1 and false is 0.
  [[nodiscard]] int64_t integer(std::string_view what, int64_t least, int64_t most) const;

  /// Null unless this is a map with that key.
  [[nodiscard]] Yaml operator[](std::string_view key) const;

  template <typename... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) const {
    bad_input("{}: {}", place(), fmt::format(message, std::forward<Args>(args)...));
  }

 private:
  struct Node;
  class Builder;

  std::shared_ptr<const Node> node_;
};

struct Yaml::Entry {
  std::string key;
  Yaml value;
};

}  // namespace kw::import
