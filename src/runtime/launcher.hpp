// A solution made ready to run, on a GPU or on the emulator.
#pragma once

#include "runtime/loaded_plan.hpp"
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
  const void* a_scale = nullptr;
  const void* w_scale = nullptr;
};

class Launcher {
 public:
  /// Verifies the solution. Then compiles and loads its kernels, unless `device` is null: `run` then emulates them on
  /// host memory.
  Launcher(SolutionPointer solution, const device::Device* device);

  [[nodiscard]] const Solution& solution() const { return *solution_; }
  [[nodiscard]] int64_t workspace_bytes() const { return bound_.workspace_bytes; }

  /// On a GPU this only enqueues: it does not allocate, compile or wait, and any thread may call it.
  void run(const GemmArguments& arguments, device::Handle stream) const;

 private:
  SolutionPointer solution_;
  ir::BoundPlan bound_;
  std::optional<LoadedPlan> loaded_;
};

}  // namespace kw::runtime
