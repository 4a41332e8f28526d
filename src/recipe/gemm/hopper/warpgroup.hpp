// What the two families that use TMA and wgmma share.
#pragma once

#include "recipe/common/shape_rules.hpp"
#include "recipe/gemm/task.hpp"

namespace kw::recipe {

/// The wgmma with `n` columns, which `check_warpgroup_columns` has made sure of. In the skinny family W comes first.
const MatrixInstruction& warpgroup_instruction(const GemmTask& task, int n);
void check_warpgroup_columns(const GemmTask& task, std::string_view what, int n, ShapeRules& rules);

/// What tensor maps assume of the sizes.
std::vector<ir::Precondition> limits_of_tensor_maps(const GemmTask& task);

/// For weights that are decoded in registers.
void check_decoded_depth(const Arithmetic& arithmetic, const Config& config, ShapeRules& rules);

}  // namespace kw::recipe
