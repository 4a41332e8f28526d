// A problem's tensors on the GPU, in enough copies that calls which rotate through them find nothing in the L2.
#pragma once

#include <span>

#include "device/resources.hpp"
#include "problem/matrix.hpp"
#include "runtime/arguments.hpp"

namespace kw::tune {

/// NaN, in most types.
constexpr unsigned char kPoison = 0xff;

/// Before and after each tensor.
constexpr int64_t kGuardBytes = 512;

class TensorSets {
 public:
  /// Every byte starts as poison.
  TensorSets(std::map<std::string, Matrix> tensors, const device::Stream& stream);

  /// What the sets should come to: four times the H100's L2, or the MI300X's Infinity Cache.
  static int64_t rotated_bytes();

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t bytes() const { return data_.size(); }
  [[nodiscard]] const std::map<std::string, Matrix>& tensors() const { return tensors_; }

  /// Null if there is no tensor of that name.
  [[nodiscard]] std::byte* address(int64_t set, const std::string& name) const;

  /// Each tensor in the slot of its name.
  [[nodiscard]] runtime::Arguments arguments(int64_t set, void* workspace) const;

  /// The tensor of the first set, with its gaps and guards. Empty if there is none.
  [[nodiscard]] std::span<std::byte> surroundings(const std::string& name) const;

 private:
  std::map<std::string, Matrix> tensors_;
  std::map<std::string, int64_t> offsets_;  // Within a set.
  int64_t set_bytes_ = 0;
  int64_t count_ = 1;
  device::Buffer data_{0};
};

}  // namespace kw::tune
