#include "compile/cache.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"

namespace kw::compile {
namespace {

constexpr size_t kDigestBytes = 64;

std::string path_of(const std::string& folder, std::string_view kind, const std::string& key) {
  return fmt::format("{}/{}_{}", folder, kind, key.substr(0, 48));
}

struct Attempt {
  CompilerOutput output;
  std::optional<std::string> failure;
};

class Adopted {
 public:
  void add(CacheEntry&& entry) {
    const std::scoped_lock lock(mutex_);
    contents_.try_emplace(entry.kind + entry.key, std::move(entry.content));
  }

  [[nodiscard]] std::optional<std::string> find(std::string_view kind, const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = contents_.find(std::string(kind) + key);
    return found == contents_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> contents_;
};

Adopted& adopted() {
  static Adopted all;
  return all;
}

Memo<Attempt>& attempts() {
  static Memo<Attempt> all;
  return all;
}

// A kernel's entry is its log, a zero byte, and its binary.
std::string stored_form(const CompilerOutput& output) { return output.log + '\0' + output.binary; }

std::optional<std::string> fetch(const Source& source) {
  std::optional<std::string> entry = adopted().find("kernel", source.digest);
  return entry ? entry : read_cache("kernel", source.key);
}

Attempt fetch_or_compile(const Source& source) {
  if (const auto entry = fetch(source)) {
    const size_t log_end = entry->find('\0');
    return {{entry->substr(log_end + 1), entry->substr(0, log_end)}};
  }
  if (compiling_is_forbidden()) {
    fail(ErrorKind::unsupported, "kernel {} is not in the cache, and KERNWRIGHT_NO_COMPILE forbids compiling it.",
         source.key);
  }
  try {
    CompilerOutput output = Compiler::require(source.architecture).compile(source.text, source.architecture);
    write_cache("kernel", source.key, stored_form(output));
    return {std::move(output)};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::internal) throw;
    return {.failure = error.what()};
  }
}

}  // namespace

// A file starts with the SHA-256 of the whole key and the content.
std::optional<std::string> read_cache(std::string_view kind, const std::string& key) try {
  if (std::optional<std::string> content = adopted().find(kind, key)) return content;
  const std::optional<std::string> folder = cache_folder();
  const std::string file = folder ? read_file(path_of(*folder, kind, key)) : "";
  const std::string content = file.substr(std::min(kDigestBytes, file.size()));
  return file.starts_with(sha256(key + content)) ? std::optional(content) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

bool write_cache(std::string_view kind, const std::string& key, const std::string& content) try {
  const std::optional<std::string> folder = cache_folder();
  if (!folder) return false;
  make_folders(*folder);
  replace_file(path_of(*folder, kind, key), sha256(key + content) + content);
  return true;
} catch (const Error&) {
  return false;
}

Source::Source(std::string source, std::string target)
    : text(std::move(source)),
      architecture(std::move(target)),
      digest(sha256(fmt::format("{}\n{}", join(Compiler::flags(architecture), " "), text))) {
  const Compiler* compiler = Compiler::find(architecture);
  key = sha256(fmt::format("{}\n{}", compiler != nullptr ? compiler->version() : "no compiler", digest));
}

void adopt(CacheEntry entry) { adopted().add(std::move(entry)); }

CacheEntry entry_for(const Source& source) { return {"kernel", source.digest, stored_form(compile_cached(source))}; }

bool compiling_is_forbidden() {
  return parse_flag("KERNWRIGHT_NO_COMPILE", environment("KERNWRIGHT_NO_COMPILE").value_or("0"));
}

bool is_at_hand(const Source& source) { return attempts().has(source.key) || fetch(source).has_value(); }

std::optional<std::string> cache_folder() {
  if (auto chosen = environment("KERNWRIGHT_CACHE")) return chosen;
  if (const auto caches = environment("XDG_CACHE_HOME")) return *caches + "/kernwright";
  if (const auto home = environment("HOME")) return *home + "/.cache/kernwright";
  return std::nullopt;
}

const CompilerOutput& compile_cached(const Source& source) {
  const Attempt& attempt = attempts().get(source.key, [&] { return fetch_or_compile(source); });
  if (attempt.failure) internal_error("kernel {}: {}", source.key.substr(0, 16), *attempt.failure);
  return attempt.output;
}

}  // namespace kw::compile
