// What the problem lines of all operations share: their keys as they are read, and their fields as they are printed.
#pragma once

#include <span>
#include <variant>

#include "problem/matrix.hpp"

namespace kw {

struct ProblemField {
  std::string key;
  std::variant<int64_t, float, std::string> value;
};

std::string line_of(std::string_view operation, const std::vector<ProblemField>& fields);

/// The text must outlive it.
class LineKeys {
 public:
  /// A key that is not `known` is an input error.
  LineKeys(std::string_view text, std::span<const std::string_view> known);

  [[nodiscard]] std::optional<std::string_view> text(std::string_view key) const;
  [[nodiscard]] std::optional<int64_t> integer(std::string_view key, int64_t most) const;
  [[nodiscard]] bool flag(std::string_view key) const { return parse_flag(key, text(key).value_or("0")); }
  [[nodiscard]] DataType type(std::string_view key, DataType otherwise) const;

  /// `all` names the keys that every line must have.
  [[nodiscard]] int64_t required(std::string_view key, int64_t most, std::string_view all) const;

  /// The strides, the transposition and the alignment of a tensor.
  [[nodiscard]] Storage layout(const std::string& name, DataType type) const;

  /// A key that describes a tensor which the problem lacks is a misunderstanding.
  void require_unused(const std::string& name) const;

 private:
  std::vector<Setting> settings_;
};

}  // namespace kw
