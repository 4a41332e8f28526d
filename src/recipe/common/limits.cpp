#include "recipe/common/limits.hpp"

namespace kw::recipe {

using ir::Rejection;

std::optional<Rejection> check_limits(const ir::Kernel& kernel, const Target& target) {
  constexpr int kWorkingRegisters = 24;  // Addresses, counters and temporaries.
  if (const int64_t needed = kernel.shared_bytes(); needed > target.shared_bytes) {
    return Rejection{"shared_memory", needed, target.shared_bytes,
                     fmt::format("the kernel needs {} of shared memory; {} allows {}, according to {}. Use a smaller "
                                 "tile or fewer stages.",
                                 describe_bytes(needed), target.name, describe_bytes(target.shared_bytes),
                                 target.shared_bytes_source)};
  }
  if (kernel.threads() > target.max_threads) {
    return Rejection{"threads", kernel.threads(), target.max_threads,
                     fmt::format("a block needs {} threads; {} allows {}. Use fewer waves.", kernel.threads(),
                                 target.name, target.max_threads)};
  }
  if (kernel.cluster > target.max_cluster) {
    return Rejection{"cluster", kernel.cluster, target.max_cluster,
                     fmt::format("a cluster needs {} blocks; {} allows {}. Use a smaller cluster, or reduce=workspace.",
                                 kernel.cluster, target.name, target.max_cluster)};
  }
  const int allowed = std::max(kernel.grown_registers, target.entry_registers(kernel.threads()));
  if (const int needed = kernel.live_registers + kWorkingRegisters; needed > allowed) {
    return Rejection{"registers", needed, allowed,
                     fmt::format("a thread needs about {} registers; a block of {} threads leaves it {}. Use a smaller "
                                 "tile or other waves.",
                                 needed, kernel.threads(), allowed)};
  }
  return std::nullopt;
}

std::optional<Rejection> check_limits(const ir::Plan& plan, const ir::Sizes& sizes, const Target& target,
                                      const WorkspaceLimit& workspace) {
  for (const ir::Launch& launch : plan.launches) {
    if (auto rejection = check_limits(launch.kernel, target)) return rejection;
  }
  if (const int64_t needed = plan.workspace_bytes.evaluate(sizes); needed > workspace.bytes) {
    return Rejection{
        "workspace", needed, workspace.bytes,
        fmt::format("the plan needs {} of workspace; the limit is {}, from {}. Use fewer splits, run "
                    "the problem in parts, or raise {}.",
                    describe_bytes(needed), describe_bytes(workspace.bytes), workspace.source, workspace.raised_by)};
  }
  return ir::unmet_precondition(plan, sizes);
}

}  // namespace kw::recipe
