// A solution made ready to run, on a GPU or on the emulator.
#pragma once

#include "runtime/solution.hpp"

namespace kw::runtime {

struct GemmArguments {
  const void* a = nullptr;
  const void* w = nullptr;
  const void* c = nullptr;
  const void* bias = nullptr;
  void* d = nullptr;
  void* workspace = nullptr;  // What it holds on entry does not matter.
  float alpha = 1;
  float beta = 0;
};

class Launcher {
 public:
  /// Compiles and loads the kernels, unless `device` is null: then `run` emulates them on host memory.
  Launcher(SolutionPointer solution, const device::Device* device);

  [[nodiscard]] const Solution& solution() const { return *solution_; }
  [[nodiscard]] int64_t workspace_bytes() const { return bound_.workspace_bytes; }

  /// On a GPU this only enqueues: it does not allocate, compile or wait, and any thread may call it.
  void run(const GemmArguments& arguments, device::Handle stream) const;

 private:
  struct Loaded {
    device::Function function;
    ir::ArgumentLayout layout;
  };

  void launch(size_t index, const ir::Arguments& arguments, device::Handle stream) const;

  SolutionPointer solution_;
  ir::BoundPlan bound_;
  device::Handle context_ = nullptr;
  std::vector<Loaded> loaded_;
};

/// How the driver is told about map number `index` of a launch, given its tensor's address.
device::TensorMapShape tensor_map_shape(const ir::BoundLaunch& launch, size_t index, void* address);

}  // namespace kw::runtime
