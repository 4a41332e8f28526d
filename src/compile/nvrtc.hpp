#pragma once

#include <string>
#include <vector>

#include "base/shared_library.hpp"

namespace kw::compile {

struct CompilerOutput {
  std::string binary;
  std::string log;
};

/// NVIDIA's run-time compiler. It needs no GPU, and any number of threads may use it at once.
class Nvrtc {
 public:
  /// Null if there is none. KERNWRIGHT_NVRTC names the library, or turns it off with "none".
  static const Nvrtc* find();

  /// `find`, or a system error that says how to get one.
  static const Nvrtc& require();

  /// The flags that decide the binary.
  static std::vector<std::string> flags(const std::string& architecture);

  [[nodiscard]] std::string version() const;
  [[nodiscard]] const std::string& path() const { return library_.path(); }

  /// An internal error, with the log, if the source does not compile.
  [[nodiscard]] CompilerOutput compile(const std::string& source, const std::string& architecture) const;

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
