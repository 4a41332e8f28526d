// The one exception type. Its kind says whose fault it is, and so which exit status or error code follows.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace kw {

enum class ErrorKind : std::uint8_t {
  input,        // The caller's: a file, flag, size or pointer that makes no sense.
  unsupported,  // A sensible request that no kernel can serve. The caller may fall back.
  system,       // The machine's: a driver, compiler or disk that failed.
  internal,     // Ours: a recipe that is malformed or wrong.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> text, Args&&... args) {
  throw Error(kind, fmt::format(text, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void bad_input(fmt::format_string<Args...> text, Args&&... args) {
  fail(ErrorKind::input, text, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void internal_error(fmt::format_string<Args...> text, Args&&... args) {
  fail(ErrorKind::internal, text, std::forward<Args>(args)...);
}

/// Runs `body`, and puts `place` (a file and line, say) in front of any error that it throws.
template <typename Body>
auto with_context(const std::string& place, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    throw Error(error.kind(), place + ": " + error.what());
  }
}

}  // namespace kw
