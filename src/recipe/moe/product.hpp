#pragma once

#include "recipe/moe/task.hpp"

namespace kw::recipe {

/// With only the kernel's declarations, or with all of it.
enum class Detail : uint8_t { outline, whole };

ir::Launch product_launch(const GroupedTask& task, Detail detail);

}  // namespace kw::recipe
