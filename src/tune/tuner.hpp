// Finds the best configs for one problem: by racing them on a GPU, or without one by the cost model.
#pragma once

#include <functional>

#include "runtime/platform.hpp"
#include "tune/messages.hpp"

namespace kw::tune {

/// Runs a step that may crash or hang. Threads call it at once.
using Watch = std::function<void(const Step&, const std::function<void()>&)>;

/// Several workers may share a GPU: one times its kernels while the others build theirs.
struct Turns {
  std::function<void()> take;  // Returns once no other worker uses the GPU.
  std::function<void()> pass;
};

/// Emulates and compiles what `tune` will first ask for. Threads may do this ahead while the GPU is busy.
void prepare_ahead(const Task& task, const runtime::Platform& platform, const Watch& watch);

/// It may return with the turn taken.
Outcome tune(const Task& task, const runtime::Platform& platform, const Watch& watch, const Turns& turns);

}  // namespace kw::tune
