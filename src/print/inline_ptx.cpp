#include "print/inline_ptx.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace kw::print {
namespace {

// Outputs are numbered before inputs, so an input's number is only known at the end. Until then it is marked.
constexpr char kInputMark = '`';

}  // namespace

std::string InlinePtx::input(std::string_view constraint, const std::string& expression) {
  inputs_.push_back(fmt::format("\"{}\"({})", constraint, expression));
  return fmt::format("{0}{1}{0}", kInputMark, inputs_.size() - 1);
}

std::string InlinePtx::output(std::string_view constraint, const std::string& expression) {
  outputs_.push_back(fmt::format("\"{}\"({})", constraint, expression));
  return fmt::format("%{}", outputs_.size() - 1);
}

std::string InlinePtx::predicate(const std::string& expression) {
  std::string name = fmt::format("p{}", inputs_.size());
  prologue_ += fmt::format(".reg .pred {0}; setp.ne.u32 {0}, {1}, 0; ", name, input("r", "(int)" + expression));
  return name;
}

std::string InlinePtx::statement(const std::string& ptx) const {
  const std::string marked = prologue_.empty() ? ptx : "{" + prologue_ + ptx + "}";
  std::string text;
  bool in_mark = false;
  for (const std::string_view piece : split(marked, kInputMark)) {
    text += in_mark ? fmt::format("%{}", outputs_.size() + std::stoul(std::string(piece))) : piece;
    in_mark = !in_mark;
  }
  return fmt::format(R"(asm volatile("{}" : {} : {} : "memory");)", text, join(outputs_, ", "), join(inputs_, ", "));
}

}  // namespace kw::print
