// Work spread over the cores, and results computed once however many threads ask.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace kw {

size_t usable_cores();

/// Calls `body(0)` to `body(count - 1)` on all the cores this process may use. Rethrows the first exception.
void parallel_for(size_t count, const std::function<void(size_t)>& body);

template <typename Result>
class Memo {
 public:
  /// The result for `key`. Threads that ask for one key wait for each other; other keys go ahead.
  template <typename Compute>
  const Result& get(const std::string& key, const Compute& compute) {
    Entry& entry = find(key);
    const std::scoped_lock lock(entry.mutex);
    if (!entry.result) entry.result = std::make_unique<Result>(compute());
    return *entry.result;
  }

  /// Waits if another thread is computing it.
  bool has(const std::string& key) {
    Entry& entry = find(key);
    const std::scoped_lock lock(entry.mutex);
    return entry.result != nullptr;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::unique_ptr<Result> result;
  };

  Entry& find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    return entries_[key];
  }

  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace kw
