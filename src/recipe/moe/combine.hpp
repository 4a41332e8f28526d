#pragma once

#include "ir/plan.hpp"
#include "recipe/moe/routes.hpp"

namespace kw::recipe {

struct CombiningTask {
  const Target& target;
  Routes routes;
  std::optional<ir::Tensor> rows;  // Of each route in `results`, or -1. Without them, each has the row of its number.
  ir::Tensor weights;              // Of all routes, as one row.
  ir::Tensor results;
  ir::Tensor out;
};

/// Gives each token the weighted sum of its experts' results, in f32 and in the order of its routes.
ir::Launch combining_launch(const CombiningTask& task);

}  // namespace kw::recipe
