// Kernels' identity, and the folder that keeps their binaries and verdicts between runs.
#pragma once

#include <optional>
#include <string>

#include "compile/compiler.hpp"

namespace kw::compile {

/// The SHA-256 of everything that the compiler is given, and of its version.
std::string kernel_key(const std::string& source, const std::string& architecture);

/// The same without the version. It names a binary in a bundle, which must serve where there is no compiler.
std::string source_key(const std::string& source, const std::string& architecture);

/// KERNWRIGHT_CACHE, else a folder in the user's cache. Nothing if there is no home to put it in.
std::optional<std::string> cache_folder();

/// A damaged or unwritable folder only costs time: these two never fail.
std::optional<std::string> read_cache(std::string_view kind, const std::string& key);
bool write_cache(std::string_view kind, const std::string& key, const std::string& content);

/// What a bundle brings to the cache: a `kernel` by its source's key, or a `verdict`.
struct CacheEntry {
  std::string kind;
  std::string key;
  std::string content;
};

/// From now on this process reads the entry as if the folder held it. Nothing is written.
void adopt(CacheEntry entry);

/// Compiles if need be.
CacheEntry entry_for(const std::string& source, const std::string& architecture);

/// Whether KERNWRIGHT_NO_COMPILE is set.
bool compiling_is_forbidden();

/// Whether `compile_cached` can do without the compiler.
bool is_at_hand(const std::string& source, const std::string& architecture);

/// From this process's memory, a bundle, the folder, or the compiler, which sees each key once. If it fails, so does
/// every call with that key, with an internal error.
const CompilerOutput& compile_cached(const std::string& source, const std::string& architecture);

}  // namespace kw::compile
