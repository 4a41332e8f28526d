#pragma once

#include "emulator/machine.hpp"

namespace kw::emulator {

/// What the driver would refuse when the launch's tensor maps are encoded.
std::optional<Finding> check_tensor_maps(const ir::BoundLaunch& launch);

/// Runs each warp of one cluster until it blocks, round after round. If none can move, that is a deadlock.
std::optional<Finding> run_cluster(Machine& machine, int64_t number);

}  // namespace kw::emulator
