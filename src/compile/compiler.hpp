// What NVRTC and clang have in common, and which of them serves an architecture.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kw::compile {

struct CompilerOutput {
  std::string binary;
  std::string log;  // What the audit reads. clang's ends with the binary's disassembly.
};

inline bool is_amd(std::string_view architecture) { return architecture.starts_with("gfx"); }

/// A compiler needs no GPU, and any number of threads may use it at once.
class Compiler {
 public:
  /// Null if there is none.
  static const Compiler* find(std::string_view architecture);

  /// `find`, or a system error that says how to get one.
  static const Compiler& require(std::string_view architecture);

  /// The flags that decide the binary.
  static std::vector<std::string> flags(const std::string& architecture);

  virtual ~Compiler() = default;

  [[nodiscard]] virtual std::string version() const = 0;
  [[nodiscard]] virtual const std::string& path() const = 0;

  /// An internal error, with the log, if the source does not compile.
  [[nodiscard]] virtual CompilerOutput compile(const std::string& source, const std::string& architecture) const = 0;
};

}  // namespace kw::compile
