#include "compile/cache.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"

namespace kw::compile {
namespace {

// An entry is the SHA-256 of the rest, the log, a zero byte, and the binary.
constexpr size_t kDigestBytes = 64;

std::optional<CompilerOutput> read_entry(const std::string& path) try {
  const std::string entry = read_file(path);
  const size_t log_end = entry.find('\0', kDigestBytes);
  if (log_end == std::string::npos || !entry.starts_with(sha256(std::string_view(entry).substr(kDigestBytes)))) {
    return std::nullopt;
  }
  return CompilerOutput{entry.substr(log_end + 1), entry.substr(kDigestBytes, log_end - kDigestBytes)};
} catch (const Error&) {
  return std::nullopt;
}

bool write_entry(const std::string& folder, const std::string& path, const CompilerOutput& output) try {
  const std::string body = output.log + '\0' + output.binary;
  make_folders(folder);
  replace_file(path, sha256(body) + body);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

std::string kernel_key(const std::string& source, const std::string& architecture) {
  const Nvrtc* compiler = Nvrtc::find();
  const std::string version = compiler != nullptr ? compiler->version() : "no compiler";
  return sha256(fmt::format("{}\n{}\n{}", version, join(Nvrtc::flags(architecture), " "), source));
}

std::optional<std::string> cache_folder() {
  if (auto chosen = environment("KERNWRIGHT_CACHE")) return chosen;
  if (const auto caches = environment("XDG_CACHE_HOME")) return *caches + "/kernwright";
  if (const auto home = environment("HOME")) return *home + "/.cache/kernwright";
  return std::nullopt;
}

const CompilerOutput& compile_cached(const std::string& source, const std::string& architecture) {
  static Memo<CompilerOutput> memo;
  const std::string key = kernel_key(source, architecture);
  return memo.get(key, [&] {
    const std::optional<std::string> folder = cache_folder();
    const std::string path = fmt::format("{}/{}.kernel", folder.value_or(""), key);
    if (auto stored = folder ? read_entry(path) : std::nullopt) return *std::move(stored);
    if (parse_flag("KERNWRIGHT_NO_COMPILE", environment("KERNWRIGHT_NO_COMPILE").value_or("0"))) {
      fail(ErrorKind::unsupported, "kernel {} is not in the cache, and KERNWRIGHT_NO_COMPILE forbids compiling it.",
           key);
    }
    CompilerOutput output = Nvrtc::require().compile(source, architecture);
    if (folder) write_entry(*folder, path, output);
    return output;
  });
}

}  // namespace kw::compile
