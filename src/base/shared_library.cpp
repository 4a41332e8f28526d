#include "base/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include "base/error.hpp"
#include "base/files.hpp"

namespace kw {

std::optional<SharedLibrary> SharedLibrary::open(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) continue;
    const link_map* loaded = nullptr;
    const bool located = dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0;
    return SharedLibrary(handle, located ? loaded->l_name : path);
  }
  return std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::open_cuda(const std::string& stem) {
  std::vector<std::string> folders = {""};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto home = environment(variable)) folders.push_back(*home + "/lib64/");
  }
  folders.emplace_back("/usr/local/cuda/lib64/");
  std::vector<std::string> paths;
  for (const int version : {13, 12}) {
    for (const std::string& folder : folders) paths.push_back(fmt::format("{}lib{}.so.{}", folder, stem, version));
  }
  return open(paths);
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::system, "{} has no function {}. Install a newer version.", path_, name);
  return address;
}

}  // namespace kw
