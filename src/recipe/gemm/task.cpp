#include "recipe/gemm/task.hpp"

#include <numeric>

namespace kw::recipe {

int GemmTask::column_granule() const {
  if (arithmetic.decodes_w) return kTileSide;
  return scales ? std::gcd(config.tile.n, scales->w.block_rows) : 1;
}

ir::Expr parts_of(const Config& config) {
  return config.uses_partials() ? ir::Expr::symbol(ir::kParts) : config.split_k;
}

}  // namespace kw::recipe
