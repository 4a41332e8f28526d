#include "emulator/emulator.hpp"

#include <algorithm>
#include <utility>

#include "emulator/hazards.hpp"
#include "emulator/interpreter.hpp"

namespace kw::emulator {
namespace {

std::optional<Finding> check_grid(const ir::BoundLaunch& launch) {
  const ir::Kernel& kernel = *launch.kernel;
  const bool legal = launch.blocks > 0 && std::in_range<int32_t>(launch.blocks) &&
                     launch.blocks % kernel.cluster == 0 && kernel.cluster <= 8 && kernel.threads() <= 1024;
  if (legal) return std::nullopt;
  return Finding{"grid",
                 fmt::format("{} blocks of {} threads in clusters of {} cannot be launched. The limits are 2^31 - 1 "
                             "blocks, 1024 threads, and whole clusters of up to 8.",
                             launch.blocks, kernel.threads(), kernel.cluster)};
}

std::optional<Finding> run_launches(const ir::BoundPlan& plan, const Mode& mode) {
  for (const ir::BoundLaunch& launch : plan.launches) {
    if (auto finding = check_grid(launch)) return finding;
    if (auto finding = check_tensor_maps(launch)) return finding;
    Machine machine(launch, mode);
    if (mode.hazards != nullptr) mode.hazards->begin_launch(machine);
    const bool corners = mode.period > 0;
    const int64_t clusters = corners ? std::ssize(launch.corner_clusters) : launch.blocks / launch.kernel->cluster;
    for (int64_t i = 0; i < clusters; ++i) {
      if (auto finding = run_cluster(machine, corners ? launch.corner_clusters[i] : i)) return finding;
    }
  }
  return std::nullopt;
}

bool compares_floats(const ir::BoundLaunch& launch) {
  const auto type = [&](int value) { return launch.kernel->values[value].type; };
  return std::ranges::any_of(launch.kernel->ops, [&](const ir::Op& op) {
    return op.results.size() == 1 && type(op.results[0]) == ir::Type::predicate && !op.operands.empty() &&
           type(op.operands[0]) == ir::Type::f32;
  });
}

bool votes(const ir::BoundLaunch& launch) {
  return std::ranges::find(launch.kernel->ops, ir::Opcode::any_lane, &ir::Op::code) != launch.kernel->ops.end();
}

template <typename Run>
std::optional<Finding> every_way(const ir::BoundPlan& plan, const Run& run_assuming) {
  std::optional<Finding> finding = run_assuming(Comparisons::all_false);
  if (!finding && std::ranges::any_of(plan.launches, compares_floats)) finding = run_assuming(Comparisons::all_true);
  if (!finding && std::ranges::any_of(plan.launches, votes)) finding = run_assuming(Comparisons::mixed);
  return finding;
}

}  // namespace

std::optional<Finding> run(const ir::BoundPlan& plan, const ir::Arguments& arguments, Outputs outputs) {
  return run_launches(plan, {.arguments = &arguments, .poisoned_outputs = outputs == Outputs::poisoned});
}

std::optional<Finding> run_hazards(const ir::BoundPlan& plan, const Controls& controls) {
  return every_way(plan, [&](Comparisons assumed) {
    Hazards hazards;
    const std::optional<Finding> finding =
        run_launches(plan, {.hazards = &hazards, .float_comparisons = assumed, .controls = &controls});
    return finding ? finding : hazards.unwritten_output();
  });
}

std::optional<Finding> run_corners(const ir::BoundPlan& plan, int period, const Controls& controls) {
  return every_way(plan, [&](Comparisons assumed) {
    return run_launches(plan, {.period = period, .float_comparisons = assumed, .controls = &controls});
  });
}

std::optional<Finding> observe_shared_reads(const ir::BoundPlan& plan, int period, const Controls& controls,
                                            const SharedReads& observer) {
  return run_launches(plan, {.period = period, .controls = &controls, .shared_reads = &observer});
}

}  // namespace kw::emulator
