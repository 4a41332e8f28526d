#include "runtime/solution.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "print/source.hpp"

namespace kw::runtime {

Solution::Solution(const Problem& problem, const recipe::Config& config, const Target& target)
    : problem_(problem), config_(config), target_(target), plan_(recipe::make_plan(problem, config, target)) {
  for (const ir::Launch& launch : plan_.launches) sources_.emplace_back(print::source_of(launch.kernel), target.name);
}

ir::BoundPlan Solution::bind() const { return ir::bind(plan_, sizes()); }

size_t Solution::index_of(const ir::Kernel& kernel) const {
  for (size_t index = 0; index < plan_.launches.size(); ++index) {
    if (&plan_.launches[index].kernel == &kernel) return index;
  }
  internal_error("the kernel belongs to another plan");
}

std::string Solution::key() const {
  std::vector<std::string> keys(sources_.size());
  std::ranges::transform(sources_, keys.begin(), &compile::Source::key);
  return keys.size() == 1 ? keys.front() : sha256(join(keys, " "));
}

bool Solution::is_at_hand() const { return std::ranges::all_of(sources_, compile::is_at_hand); }

std::vector<CompiledKernel> Solution::compile() const {
  std::vector<CompiledKernel> kernels;
  for (size_t i = 0; i < sources_.size(); ++i) {
    const compile::CompilerOutput& output = compile::compile_cached(sources_[i]);
    kernels.push_back({&output.binary, compile::audit(output, plan_.launches[i].kernel, target_)});
  }
  return kernels;
}

std::optional<ir::Rejection> Solution::audit() const {
  for (const CompiledKernel& kernel : compile()) {
    if (kernel.audit.rejection) return kernel.audit.rejection;
  }
  return std::nullopt;
}

}  // namespace kw::runtime
