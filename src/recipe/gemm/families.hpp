// The kernels that a GEMM plan is made of.
#pragma once

#include "recipe/common/shape_rules.hpp"
#include "recipe/gemm/task.hpp"

namespace kw::recipe {

struct FamilyRecipe {
  bool (*available)(const Target&, const Arithmetic&);
  void (*check)(const GemmTask&, ShapeRules&);

  /// The kernel's declarations alone, which is enough for `check_limits` and much quicker than building it.
  ir::Kernel (*declare)(const GemmTask&);
  ir::Launch (*build)(const GemmTask&);
};

/// A producer warp feeds wgmma warpgroups through the copy engine. Blocks are persistent and may form clusters.
extern const FamilyRecipe kSpecialised;

/// For few rows of A: the weights take the wide side of wgmma and stream through at memory speed.
extern const FamilyRecipe kSkinny;

/// Every warp both loads and multiplies. It takes 16-bit inputs of any alignment with no workspace.
extern const FamilyRecipe kStaged;

/// The same on AMD's wavefronts, for rows of whole vectors.
extern const FamilyRecipe kWaveStaged;

/// What its 32-bit offsets assume of the sizes. The config must have passed its check.
std::vector<ir::Precondition> limits_of_panels(const GemmTask& task);

/// The staged family for f32 inputs, on any target. It multiplies with scalar instructions.
extern const FamilyRecipe kScalar;

const FamilyRecipe& recipe_of(const Config& config, const Arithmetic& arithmetic);

/// Whether the target has the copy engine and wgmma.
bool has_warpgroup_path(const Target& target, const Arithmetic& arithmetic);

/// The wgmma with `n` columns, which `check_warpgroup_columns` has made sure of. In the skinny family W comes first.
const MatrixInstruction& warpgroup_instruction(const GemmTask& task, int n);
void check_warpgroup_columns(const GemmTask& task, std::string_view what, int n, ShapeRules& rules);

/// Adds up the planes of partial sums that `task` wrote, in order, and finishes them into `out`.
ir::Launch reduce_launch(const GemmTask& task, const Destination& out);

}  // namespace kw::recipe
