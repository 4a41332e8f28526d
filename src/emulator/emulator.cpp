#include "emulator/emulator.hpp"

#include "emulator/interpreter.hpp"

namespace kw::emulator {
namespace {

std::optional<Finding> run_launches(const ir::BoundPlan& plan, const ir::Arguments* arguments) {
  for (const ir::BoundLaunch& launch : plan.launches) {
    if (auto finding = check_tensor_maps(launch)) return finding;
    Machine machine(launch, arguments);
    const int64_t clusters =
        arguments != nullptr ? launch.blocks / launch.kernel->cluster : std::ssize(launch.corner_clusters);
    for (int64_t i = 0; i < clusters; ++i) {
      if (auto finding = run_cluster(machine, arguments != nullptr ? i : launch.corner_clusters[i])) return finding;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> run(const ir::BoundPlan& plan, const ir::Arguments& arguments) {
  return run_launches(plan, &arguments);
}

std::optional<Finding> run_corners(const ir::BoundPlan& plan) { return run_launches(plan, nullptr); }

}  // namespace kw::emulator
