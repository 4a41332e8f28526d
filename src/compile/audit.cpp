#include "compile/audit.hpp"

namespace kw::compile {
namespace {

int number_before(std::string_view log, std::string_view phrase) {
  for (size_t end = log.find(phrase); end != std::string_view::npos; end = log.find(phrase, end + 1)) {
    const size_t start = log.substr(0, end).find_last_not_of("0123456789") + 1;
    if (start < end) return std::stoi(std::string(log.substr(start, end - start)));
  }
  fail(ErrorKind::system, "the compiler's log does not report{}, so the kernel cannot be audited: {}", phrase,
       quote(log));
}

}  // namespace

Audit audit(const CompilerOutput& output, const ir::Kernel& kernel, const Target& target) {
  return kernel.wavefronts ? audit_code_object(output, kernel) : audit(output.log, kernel, target);
}

Audit audit(std::string_view log, const ir::Kernel& kernel, const Target& target) {
  Audit result{.registers = number_before(log, " registers"),
               .spilled_bytes = number_before(log, " bytes spill stores")};
  const int stack = number_before(log, " bytes stack frame");
  const int entry = target.entry_registers(kernel.threads());
  // Codes C75xx all say that ptxas serialised or repaired wgmmas, or ignored setmaxnreg.
  const size_t code = log.find("(C75");
  if (result.spilled_bytes > 0 || stack > 0) {
    const int bytes = std::max(result.spilled_bytes, stack);
    result.rejection = {
        "spill", bytes, 0,
        fmt::format("the compiler moved {} bytes of registers to local memory; none are allowed. Use a smaller tile.",
                    bytes)};
  } else if (code != std::string_view::npos) {
    result.rejection = {"serialised_wgmma", 1, 0,
                        fmt::format("the compiler says: {}. Use a smaller tile or another schedule.",
                                    trim(log.substr(code, log.find('\n', code) - code)))};
  } else if (kernel.grown_registers > 0 && result.registers < entry) {
    result.rejection = {
        "register_split", entry, result.registers,
        fmt::format("the warps share out {} registers a thread, but the kernel starts with {} and would "
                    "hang. Use other waves.",
                    entry, result.registers)};
  }
  return result;
}

}  // namespace kw::compile
