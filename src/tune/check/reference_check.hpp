// What the workbench needs to know of an operation: its inputs, its arguments, and whether a result is right.
#pragma once

#include "runtime/launcher.hpp"
#include "tune/check/check_kernels.hpp"
#include "tune/check/tensor_sets.hpp"

namespace kw::tune {

using runtime::Arguments;

/// Its constructor fills the inputs of every set, and computes the reference for the first. Each operation has a
/// `reference_check_for` that makes one.
class ReferenceCheck {
 public:
  ReferenceCheck() = default;
  ReferenceCheck(const ReferenceCheck&) = delete;
  ReferenceCheck& operator=(const ReferenceCheck&) = delete;
  virtual ~ReferenceCheck() = default;

  /// How often the timed calls go through the sets before their arguments repeat.
  [[nodiscard]] virtual int64_t turns() const { return 1; }

  /// With several turns, `set` counts on through them.
  [[nodiscard]] virtual Arguments arguments(int64_t set, void* workspace) const = 0;

  /// Those of the call that is judged. It may have harder lengths than the calls that are timed.
  [[nodiscard]] virtual Arguments judged_arguments(void* workspace) const { return arguments(0, workspace); }

  /// The names of the tensors that a call writes.
  [[nodiscard]] virtual std::vector<std::string> outputs() const = 0;

  /// Of the first set's outputs, which were poison before the call.
  [[nodiscard]] virtual CheckResult judge() const = 0;
};

}  // namespace kw::tune
