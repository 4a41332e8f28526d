// Kernels that make test data and judge results on the GPU. They are plain CUDA, written by hand in double
// precision, and share nothing with the IR, the recipes or the printer.
#pragma once

#include "device/device.hpp"
#include "device/resources.hpp"
#include "problem/gemm.hpp"

namespace kw::tune {

/// A tensor as the kernels see it. Element [plane, outer, inner] is at the dot product with the strides.
struct DeviceView {
  void* data = nullptr;
  int64_t planes = 0;
  int64_t outers = 0;
  int64_t inners = 0;
  int64_t plane_stride = 0;
  int64_t outer_stride = 0;
  int64_t inner_stride = 0;
  int64_t type = 0;

  static DeviceView of(const Matrix& matrix, void* data);
};

struct ReferenceJob {
  DeviceView a;
  DeviceView w;
  DeviceView c;  // No data if it is not read; the same for the bias.
  DeviceView bias;
  double alpha;
  double beta;
  int64_t activation;
  double activation_error;
  double* exact;  // Packed [batch, m, n], as is the next.
  float* bound;   // How far a correct kernel's result may be from it, before the last rounding.
};

struct Verdict {
  uint64_t wrong_elements = 0;
  uint64_t stray_writes = 0;
  double squared_error = 0;
  double squared_exact = 0;

  [[nodiscard]] bool right() const { return wrong_elements == 0 && stray_writes == 0; }
  [[nodiscard]] std::string complaint() const;

  /// The norm of the error over the norm of the result.
  [[nodiscard]] double relative_error() const;
};

class CheckKernels {
 public:
  CheckKernels(const device::Device& device, const device::Stream& stream);

  /// Normally distributed values in the tensor's elements; its gaps stay as they are.
  void randomise(DeviceView tensor, uint64_t seed) const;
  void compute_reference(ReferenceJob job) const;

  /// Holds every element of `d` to the reference and overwrites it with 0xff bytes. Then counts the bytes of
  /// `surroundings` that are anything else.
  [[nodiscard]] Verdict judge(DeviceView d, const ReferenceJob& reference, std::span<std::byte> surroundings) const;

  /// For the compiler alone.
  static const std::string& source();

 private:
  const device::Stream& stream_;
  device::Function randomise_;
  device::Function reference_;
  device::Function compare_;
  device::Function count_strays_;
  device::Buffer verdict_;
};

}  // namespace kw::tune
