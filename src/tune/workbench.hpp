// One problem set up on a GPU: its data, its reference, and the way contenders are checked and timed on them.
#pragma once

#include "runtime/launcher.hpp"
#include "tune/check_kernels.hpp"

namespace kw::tune {

/// Something that computes the problem: one of our launchers, or one of the vendor's algorithms.
struct Contender {
  std::function<void(const runtime::GemmArguments&, device::Handle stream)> enqueue;
  int64_t workspace_bytes = 0;

  static Contender of(runtime::SolutionPointer solution, const device::Device& device);
};

/// One tensor of every set of inputs, in the form that a peer needs.
struct Converted {
  device::Buffer memory{0};
  std::map<const void*, const void*> copies;  // By the address of the original.
};

class Workbench {
 public:
  Workbench(const device::Device& device, const GemmProblem& problem);

  [[nodiscard]] const GemmProblem& problem() const { return problem_; }
  [[nodiscard]] const device::Device& device() const { return device_; }

  /// The values of the tensor `name` in a plain `layout`, with zeros in its gaps. Those of A and W come scaled.
  [[nodiscard]] Converted convert(const std::string& name, const Matrix& layout) const;

  /// Runs it once, with 0xff bytes (NaN, in most types) in the output, the workspace and all gaps.
  [[nodiscard]] Verdict check(const Contender& contender);

  /// The median microseconds of a call, for each contender. Each replays a graph of calls that rotate through
  /// four times the L2's worth of inputs, and they take turns in random order.
  [[nodiscard]] std::vector<double> race(const std::vector<Contender>& contenders, int rounds);

  /// Whether the problem keeps the tensor cores busy for long enough that it should be timed by `sustain`.
  [[nodiscard]] bool power_limited() const { return problem_.flops() > 50e9; }

  /// For kernels that reach the power limit. Short turns share one throttled clock, which flatters the hungrier
  /// kernel. Here each runs alone for `seconds`, and the second half is timed.
  [[nodiscard]] std::vector<double> sustain(const std::vector<Contender>& contenders, double seconds);

 private:
  [[nodiscard]] std::byte* address(int64_t set, const std::string& name) const;
  [[nodiscard]] DeviceView view(int64_t set, const std::string& name) const;
  [[nodiscard]] DeviceInput input(int64_t set, const std::string& name) const;
  [[nodiscard]] runtime::GemmArguments arguments(int64_t set) const;
  void reserve_workspace(int64_t bytes);
  [[nodiscard]] std::vector<device::Graph> capture(const std::vector<Contender>& contenders);

  const device::Device& device_;
  GemmProblem problem_;
  std::map<std::string, Matrix> tensors_;
  std::map<std::string, int64_t> offsets_;  // Within a set.
  int64_t set_bytes_ = 0;
  int64_t sets_ = 1;
  int64_t calls_ = 1;  // In a graph.

  device::ContextScope scope_;
  device::Stream stream_;
  CheckKernels kernels_;
  device::Buffer data_{0};
  device::Buffer exact_{0};
  device::Buffer workspace_{0};
  ReferenceJob reference_{};
};

}  // namespace kw::tune
