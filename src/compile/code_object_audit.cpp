#include <algorithm>

#include "compile/audit.hpp"
#include "compile/loop_audit.hpp"

namespace kw::compile {
namespace {

using ir::Rejection;

std::string_view after(std::string_view log, std::string_view phrase) {
  const size_t at = log.find(phrase);
  if (at == std::string_view::npos)
    fail(ErrorKind::system, "the compiler's log lacks {}, so the kernel cannot be audited.", quote(trim(phrase)));
  return log.substr(at + phrase.size());
}

// Where several loops multiply, the main one is the first of those with the most copies. It must be in
// the binary. The compiler may find that another runs at most once, but each loop that is left must be the plan's.
std::optional<Rejection> audit_loops(std::string_view disassembly, const ir::Kernel& kernel, Audit& figures) {
  const std::vector<LoopEvents> planned = planned_loops(kernel);
  if (planned.empty()) return std::nullopt;
  const LoopEvents& main = *std::ranges::max_element(
      planned, {}, [](const LoopEvents& loop) { return std::ranges::count_if(loop, &LoopEvent::is_copy); });
  const bool scalar = !has_matrix_instructions(kernel);
  for (const Instructions& loop : product_loops(disassembly, scalar ? is_multiply_add : is_matrix_instruction)) {
    const LoopEvents events = events_of(loop);
    std::optional<Rejection> rejection = audit_loop(main, events);
    if (!rejection && figures.loop_instructions == 0) {
      figures.loop_instructions = static_cast<int>(loop.size());
      figures.loop_matrix_instructions = static_cast<int>(std::ranges::count_if(loop, is_matrix_instruction));
    }
    if (rejection &&
        std::ranges::all_of(planned, [&](const LoopEvents& other) { return audit_loop(other, events).has_value(); }))
      return rejection;
  }
  if (figures.loop_instructions > 0) return std::nullopt;
  return Rejection{"loop_missing", 1, 0,
                   fmt::format("the binary has no loop of {} with {}, as the plan has. Use another "
                               "schedule or a smaller tile.",
                               scalar ? "multiply-adds" : "matrix instructions", describe(main))};
}

}  // namespace

Audit audit_code_object(const CompilerOutput& output, const ir::Kernel& kernel) {
  const Resources used = resources_of(output.binary);
  Audit result{.registers = used.registers,
               .spilled_bytes = std::max(4 * used.spilled_registers, used.scratch_bytes),
               .accumulators = used.accumulators,
               .scalar_registers = used.scalar_registers,
               .shared_bytes = used.shared_bytes,
               .occupancy = std::stoi(std::string(after(output.log, "Occupancy [waves/SIMD]: ").substr(0, 4)))};
  if (result.spilled_bytes > 0) {
    result.rejection = {"spill", result.spilled_bytes, 0,
                        fmt::format("the compiler spilled {} registers and uses {} bytes of scratch memory; none are "
                                    "allowed. Use a smaller tile.",
                                    used.spilled_registers, used.scratch_bytes)};
  } else if (used.shared_bytes != kernel.shared_bytes()) {
    result.rejection = {
        "shared_mismatch", used.shared_bytes, kernel.shared_bytes(),
        fmt::format("the binary has {} bytes of shared memory, but the plan has {}. Use another config.",
                    used.shared_bytes, kernel.shared_bytes())};
  } else {
    result.rejection = audit_loops(after(output.log, kDisassemblyHeading), kernel, result);
  }
  return result;
}

}  // namespace kw::compile
