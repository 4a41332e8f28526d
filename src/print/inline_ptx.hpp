#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kw::print {

/// One `asm` statement. Each method binds a C++ expression and returns the text that stands for it in the PTX.
class InlinePtx {
 public:
  std::string input(std::string_view constraint, const std::string& expression);
  std::string output(std::string_view constraint, const std::string& expression);

  /// A PTX predicate register that holds the C++ bool `expression`.
  std::string predicate(const std::string& expression);

  [[nodiscard]] std::string statement(const std::string& ptx) const;

 private:
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  std::string prologue_;
};

}  // namespace kw::print
