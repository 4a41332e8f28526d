// Kernels' identity, and the folder that keeps their binaries and verdicts between runs.
#pragma once

#include <optional>
#include <string>

#include "compile/compiler.hpp"

namespace kw::compile {

/// What a compiler is given, with its names. Hashing a kernel takes milliseconds, so it is done once.
struct Source {
  Source(std::string source, std::string target);

  std::string text;
  std::string architecture;
  std::string
      digest;       // The SHA-256 of the flags and the text. It names a binary in a bundle, where no compiler may be.
  std::string key;  // The SHA-256 of that and the compiler's version.

  bool operator==(const Source&) const = default;
};

/// KERNWRIGHT_CACHE, else a folder in the user's cache. Nothing if there is no home to put it in.
std::optional<std::string> cache_folder();

/// A damaged or unwritable folder only costs time: these two never fail.
std::optional<std::string> read_cache(std::string_view kind, const std::string& key);
bool write_cache(std::string_view kind, const std::string& key, const std::string& content);

/// What a bundle brings to the cache: a `kernel` by its source's digest, or a `verdict`.
struct CacheEntry {
  std::string kind;
  std::string key;
  std::string content;
};

/// From now on this process reads the entry as if the folder held it. Nothing is written.
void adopt(CacheEntry entry);

/// Compiles if need be.
CacheEntry entry_for(const Source& source);

/// Whether KERNWRIGHT_NO_COMPILE is set.
bool compiling_is_forbidden();

/// Whether `compile_cached` can do without the compiler.
bool is_at_hand(const Source& source);

/// From this process's memory, a bundle, the folder, or the compiler, which sees each key once. If it fails, so does
/// every call with that key, with an internal error.
const CompilerOutput& compile_cached(const Source& source);

}  // namespace kw::compile
