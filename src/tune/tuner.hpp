// Finds the best configs for one problem: by racing them on a GPU, or without one by the cost model.
#pragma once

#include <functional>

#include "runtime/platform.hpp"
#include "tune/messages.hpp"

namespace kw::tune {

/// Runs a step that may crash or hang. Threads call it at once.
using Watch = std::function<void(const Step&, const std::function<void()>&)>;

/// Emulates and compiles what `tune` will first ask for. Threads may do this ahead while the GPU is busy.
void prepare_ahead(const Task& task, const runtime::Platform& platform, const Watch& watch);

Outcome tune(const Task& task, const runtime::Platform& platform, const Watch& watch);

}  // namespace kw::tune
