// ptxas reports success for kernels that it has quietly made slow, or that would hang. Its log gives them away.
#pragma once

#include "ir/plan.hpp"
#include "target/target.hpp"

namespace kw::compile {

struct Audit {
  int registers = 0;
  int spilled_bytes = 0;
  std::optional<ir::Rejection> rejection;
};

Audit audit(std::string_view log, const ir::Kernel& kernel, const Target& target);

}  // namespace kw::compile
