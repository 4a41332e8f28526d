#include "compile/compiler.hpp"

#include "compile/clang.hpp"
#include "compile/nvrtc.hpp"

namespace kw::compile {

const Compiler* Compiler::find(std::string_view architecture) {
  if (is_amd(architecture)) return Clang::find();
  return Nvrtc::find();
}

const Compiler& Compiler::require(std::string_view architecture) {
  if (is_amd(architecture)) return Clang::require();
  return Nvrtc::require();
}

std::vector<std::string> Compiler::flags(const std::string& architecture) {
  return is_amd(architecture) ? Clang::flags(architecture) : Nvrtc::flags(architecture);
}

}  // namespace kw::compile
