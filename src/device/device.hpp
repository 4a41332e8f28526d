// A GPU, and loading and launching kernels on it.
#pragma once

#include <span>
#include <vector>

#include "device/driver.hpp"

namespace kw::device {

struct Device {
  int ordinal = 0;
  std::string name;
  std::string architecture;  // As targets are named: "sm_90a", "gfx942".
  int compute_units = 0;
  int64_t shared_bytes = 0;  // The most that one block may have.
  int64_t memory_bytes = 0;
  bool shareable = false;  // Several processes are known to be allowed on it at once.

  /// The device's primary context, which PyTorch and the CUDA runtime use too. Created on first use.
  [[nodiscard]] Handle context() const;
};

/// Empty if there is no driver.
const std::vector<Device>& devices();

/// Makes a context current, and then puts back the one that the caller had.
class ContextScope {
 public:
  explicit ContextScope(Handle context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  Handle previous_ = nullptr;
  bool switched_ = false;
};

struct Function {
  Handle handle = nullptr;
  unsigned threads = 0;
  unsigned shared_bytes = 0;

  /// Loads a binary once for each device and `key`. It stays loaded, since a captured graph may outlive its plan.
  static Function load(const Device& device, const std::string& key, const std::string& binary, const char* entry,
                       int threads, int64_t shared_bytes);

  /// For a kernel whose one parameter is a struct. The device's context must be current.
  void launch(int64_t blocks, void* argument, Handle stream, bool overlap_previous = false) const;
};

struct TensorMapShape {
  void* address;
  int element_bytes;
  int rank;
  std::array<uint64_t, 4> extents;  // Innermost first.
  std::array<uint64_t, 3> stride_bytes;
  std::array<uint32_t, 4> box;
  int swizzle_bytes;
};

/// Writes 128 bytes at `map`, which is aligned to 64.
void encode_tensor_map(void* map, const TensorMapShape& shape);

}  // namespace kw::device
