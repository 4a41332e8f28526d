// A compiler reports success for kernels that it has quietly made slow or wrong, or that would hang. ptxas's log gives
// them away, and so does clang's code object.
#pragma once

#include "compile/compiler.hpp"
#include "ir/plan.hpp"
#include "target/target.hpp"

namespace kw::compile {

struct Audit {
  int registers = 0;
  int spilled_bytes = 0;
  std::optional<ir::Rejection> rejection;

  // Only from a code object.
  int accumulators = 0;  // Counted in `registers` too.
  int scalar_registers = 0;
  int64_t shared_bytes = 0;
  int occupancy = 0;          // Waves on a SIMD.
  int loop_instructions = 0;  // Of the main loop, with its matrix instructions. 0 if there is none.
  int loop_matrix_instructions = 0;
};

Audit audit(const CompilerOutput& output, const ir::Kernel& kernel, const Target& target);

/// Of ptxas's log.
Audit audit(std::string_view log, const ir::Kernel& kernel, const Target& target);

Audit audit_code_object(const CompilerOutput& output, const ir::Kernel& kernel);

}  // namespace kw::compile
