// What the emulator reports, and how a fault becomes such a report.
#pragma once

#include <array>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "ir/kernel.hpp"

namespace kw::emulator {

/// A fault of a kernel, and so a bug in its recipe. docs/verifier.md lists the kinds.
struct Finding {
  std::string kind;
  std::string message;  // Says all of the following too.

  std::vector<std::string> lines;  // In the recipe: where it showed, and then the other party.
  std::optional<int> warp;
  std::vector<int> iteration;  // Of each enclosing loop, the outermost first.
  std::optional<std::string> buffer;
  std::optional<int64_t> element;
};

/// One execution of an operation.
struct Site {
  static constexpr int kLoopsKept = 4;

  const ir::Op* op = nullptr;
  int64_t block = 0;
  int warp = 0;
  int loops = 0;
  std::array<int, kLoopsKept> iteration{};

  /// "tile/ring.cpp:38: barrier_wait in warp 4 of block 0, iteration 1.7".
  [[nodiscard]] std::string text() const;
};

/// One element of a buffer: a byte of shared memory, a barrier, a register, or an offset into a tensor.
struct Spot {
  std::string buffer;
  int64_t element = 0;
  std::string text;

  static Spot in_shared(const ir::SharedBuffer& buffer, int64_t byte);
  static Spot indexed(const std::string& buffer, int64_t index);
};

/// Thrown where a fault is seen. The interpreter adds who saw it. The text stops where `other` is to be named.
struct Fault : std::runtime_error {
  Fault(const char* of_kind, const std::string& text, std::optional<Spot> at = {}, std::optional<Site> with = {})
      : std::runtime_error(text), kind(of_kind), spot(std::move(at)), other(with) {}

  [[nodiscard]] Finding seen_at(const Site& site) const;

  const char* kind;
  std::optional<Spot> spot;
  std::optional<Site> other;
};

template <typename... Args>
[[noreturn]] void fault(const char* kind, fmt::format_string<Args...> text, Args&&... args) {
  throw Fault(kind, fmt::format(text, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fault_at(const Spot& spot, const char* kind, fmt::format_string<Args...> text, Args&&... args) {
  throw Fault(kind, fmt::format(text, std::forward<Args>(args)...), spot);
}

}  // namespace kw::emulator
