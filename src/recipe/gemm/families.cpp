#include "recipe/gemm/families.hpp"

namespace kw::recipe {

const FamilyRecipe& recipe_of(const Config& config, const Arithmetic& arithmetic) {
  switch (config.family) {
    case Family::specialised: return kSpecialised;
    case Family::skinny: return kSkinny;
    case Family::staged:
      if (arithmetic.a == DataType::f32) return kScalar;
      return config.on_wavefronts() ? kWaveStaged : kStaged;
  }
  internal_error("unknown family");
}

bool has_warpgroup_path(const Target& target, const Arithmetic& arithmetic) {
  return target.can.tensor_copy &&
         target.instruction(MatrixScope::warpgroup, arithmetic.a, arithmetic.w, "") != nullptr;
}

const MatrixInstruction& warpgroup_instruction(const GemmTask& task, int n) {
  DataType first = task.arithmetic.a;
  DataType second = task.arithmetic.w;
  if (task.config.family == Family::skinny) std::swap(first, second);
  const auto* found =
      task.target.instruction(MatrixScope::warpgroup, first, second, fmt::format("m64n{}k{}", n, 32 / bytes_of(first)));
  if (found == nullptr) internal_error("{} has no wgmma of {} columns", task.target.name, n);
  return *found;
}

void check_warpgroup_columns(const GemmTask& task, std::string_view what, int n, ShapeRules& rules) {
  rules.multiple(what, n, task.arithmetic.column_step(n));
  rules.at_most(what, n, 256);
}

}  // namespace kw::recipe
