// Kernels that make test data and judge results on the GPU. They are plain CUDA, written by hand in double
// precision, and share nothing with the IR, the recipes or the printer.
#pragma once

#include "device/device.hpp"
#include "device/resources.hpp"
#include "tune/check/device_view.hpp"

namespace kw::tune {

/// How far a correct kernel may be off, as shares of three magnitudes. Alpha is a factor of each.
struct Tolerance {
  double of_spread;  // The root of the sum of the squared products.
  double of_sum;
  double of_argument;  // Of the activation.

  static Tolerance of(const GemmProblem& problem);
};

/// What an output should hold, packed in the order of its view.
class Expected {
 public:
  explicit Expected(int64_t elements)
      : elements_(elements), memory_(checked_multiply(elements, sizeof(double) + sizeof(float))) {}

  [[nodiscard]] double* exact() const { return reinterpret_cast<double*>(memory_.data()); }

  /// How far a correct kernel's result may be from it, before the last rounding. Infinity allows any finite value.
  [[nodiscard]] float* bound() const { return reinterpret_cast<float*>(exact() + elements_); }

 private:
  int64_t elements_;
  device::Buffer memory_;
};

struct ReferenceJob {
  DeviceInput a;
  DeviceInput w;
  DeviceView c;  // No data if it is not read; the same for the bias.
  DeviceView bias;
  double alpha;
  double beta;
  int64_t activation;
  Tolerance tolerance;
  double* exact;  // As in `Expected`.
  float* bound;
};

struct CheckResult {
  uint64_t wrong_elements = 0;
  uint64_t stray_writes = 0;
  double squared_error = 0;
  double squared_exact = 0;

  [[nodiscard]] bool right() const { return wrong_elements == 0 && stray_writes == 0; }
  [[nodiscard]] std::string complaint() const;

  /// The norm of the error over the norm of the result.
  [[nodiscard]] double relative_error() const;
};

/// `device_view_source`, and what the references of products share: `FOR_EACH`, `Tolerance` and `activate`.
std::string product_source();

class CheckKernels {
 public:
  CheckKernels(const device::Device& device, const device::Stream& stream);

  [[nodiscard]] const device::Stream& stream() const { return stream_; }

  /// Fills the tensor's elements and leaves its gaps: any code for i8 and the 4-bit types, and normally distributed
  /// values for the other types. Tiles get their scales and their zeros too. Only floats of 16 or 32 bits may have a
  /// `gain`.
  void randomise(DeviceView tensor, uint64_t seed, float gain = 1) const;

  /// From 0.5 to 1.5 in f32 and the 16-bit types, and from 1/8 to 2 in e8m0.
  void randomise_scales(DeviceView scales, uint64_t seed, float gain = 1) const;

  /// For an A that the plan quantises: values that lose nothing by it.
  void randomise_quantisable(const GemmProblem& problem, DeviceView a, uint64_t seed) const;

  /// Writes the values of `from` in the type and layout of `to`.
  void convert(DeviceInput from, DeviceView to) const;

  void compute_reference(ReferenceJob job) const;

  /// A kernel of another source, which loops over a grid of any size in blocks of 256 threads.
  void run(const std::string& source, const char* entry, void* argument) const;

  /// Holds every element of `d` to the reference and overwrites it with 0xff bytes. Then counts the bytes of
  /// `surroundings` that are anything else.
  [[nodiscard]] CheckResult judge(DeviceView d, const Expected& expected, std::span<std::byte> surroundings) const;

  /// For the compiler alone.
  static const std::string& source();

 private:
  void fill(DeviceView tensor, uint64_t seed, bool scales, float gain) const;

  const device::Device& device_;
  const device::Stream& stream_;
  device::Function randomise_;
  device::Function randomise_tiles_;
  device::Function convert_;
  device::Function reference_;
  device::Function compare_;
  device::Function count_strays_;
  device::Buffer result_;
};

}  // namespace kw::tune
