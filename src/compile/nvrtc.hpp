#pragma once

#include "base/shared_library.hpp"
#include "compile/compiler.hpp"

namespace kw::compile {

/// NVIDIA's run-time compiler.
class Nvrtc : public Compiler {
 public:
  /// Null if there is none. KERNWRIGHT_NVRTC names the library, or turns it off with "none".
  static const Nvrtc* find();
  static const Nvrtc& require();
  static std::vector<std::string> flags(const std::string& architecture);

  [[nodiscard]] std::string version() const override;
  [[nodiscard]] const std::string& path() const override { return library_.path(); }
  [[nodiscard]] CompilerOutput compile(const std::string& source, const std::string& architecture) const override;

 private:
  using Program = struct OpaqueProgram*;

  explicit Nvrtc(SharedLibrary library);

  SharedLibrary library_;
  int major_ = 0;
  int minor_ = 0;
  int (*create_)(Program*, const char*, const char*, int, const char* const*, const char* const*) = nullptr;
  int (*destroy_)(Program*) = nullptr;
  int (*compile_)(Program, int, const char* const*) = nullptr;
  int (*log_size_)(Program, size_t*) = nullptr;
  int (*log_)(Program, char*) = nullptr;
  int (*binary_size_)(Program, size_t*) = nullptr;
  int (*binary_)(Program, char*) = nullptr;
};

}  // namespace kw::compile
