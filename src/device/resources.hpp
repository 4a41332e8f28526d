// Memory, streams and graphs that free themselves. The device's context must be current throughout their lives.
#pragma once

#include <functional>
#include <memory>

#include "device/driver.hpp"

namespace kw::device {

using Owned = std::unique_ptr<void, int (*)(void*)>;

class Buffer {
 public:
  /// Zero bytes allocate nothing.
  explicit Buffer(int64_t bytes);

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }
  [[nodiscard]] int64_t size() const { return bytes_; }

 private:
  Owned memory_;
  int64_t bytes_;
};

class Stream {
 public:
  Stream();

  [[nodiscard]] Handle handle() const { return stream_.get(); }
  void fill(void* address, unsigned char byte, int64_t bytes) const;

  void write(void* address, const void* host, int64_t bytes) const;

  /// Waits for the stream.
  void read(void* host, const void* address, int64_t bytes) const;

  /// The device time of what `enqueue` puts on the stream. Waits for it.
  [[nodiscard]] double microseconds(const std::function<void()>& enqueue) const;

 private:
  Owned stream_;
  Owned start_;
  Owned stop_;
};

class Graph {
 public:
  /// Captures what `enqueue` puts on the stream.
  Graph(const Stream& stream, const std::function<void()>& enqueue);

  void replay(const Stream& stream) const;

 private:
  Owned instance_;
};

}  // namespace kw::device
