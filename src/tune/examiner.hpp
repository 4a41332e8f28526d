// What the workbench needs to know of an operation: its inputs, its arguments, and whether a result is right.
#pragma once

#include <variant>

#include "runtime/launcher.hpp"
#include "tune/check_kernels.hpp"
#include "tune/tensor_sets.hpp"

namespace kw::tune {

using Arguments = std::variant<runtime::GemmArguments, runtime::AttentionArguments>;

/// An examiner's constructor fills the inputs of every set, and computes the reference for the first.
class Examiner {
 public:
  Examiner() = default;
  Examiner(const Examiner&) = delete;
  Examiner& operator=(const Examiner&) = delete;
  virtual ~Examiner() = default;

  [[nodiscard]] virtual Arguments arguments(int64_t set, void* workspace) const = 0;

  /// The names of the tensors that a call writes.
  [[nodiscard]] virtual std::vector<std::string> outputs() const = 0;

  /// Of the first set's outputs, which were poison before the call.
  [[nodiscard]] virtual Verdict judge() const = 0;
};

}  // namespace kw::tune
