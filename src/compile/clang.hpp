#pragma once

#include "compile/compiler.hpp"

namespace kw::compile {

/// clang as a child process, which builds code objects for AMD's targets with no ROCm. It needs lld and llvm-objdump.
class Clang : public Compiler {
 public:
  /// clang-22, else ROCm's amdclang++, else null. KERNWRIGHT_CLANG names another, or turns it off with "none".
  static const Clang* find();
  static const Clang& require();
  static std::vector<std::string> flags(const std::string& architecture);

  /// A system error if the program is no clang, or lacks its tools.
  explicit Clang(std::string path);

  [[nodiscard]] std::string version() const override { return version_; }
  [[nodiscard]] const std::string& path() const override { return path_; }
  [[nodiscard]] CompilerOutput compile(const std::string& source, const std::string& architecture) const override;

 private:
  [[nodiscard]] std::string disassemble(const std::string& file) const;

  std::string path_;
  std::string version_;
  std::string disassembler_;
};

}  // namespace kw::compile
