#pragma once

#include "recipe/common/shape_rules.hpp"
#include "recipe/moe/task.hpp"

namespace kw::recipe {

/// The rules for a config, whatever the product.
void check_grouped(const Config& config, const Arithmetic& arithmetic, Activation gate, bool plain_mxfp4,
                   ShapeRules& rules);

/// With only the kernel's declarations, or with all of it.
enum class Detail : uint8_t { outline, whole };

ir::Launch product_launch(const GroupedTask& task, Detail detail);

}  // namespace kw::recipe
