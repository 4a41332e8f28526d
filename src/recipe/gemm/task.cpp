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

Work part_of(ir::Builder& b, const GemmTask& task, Work work, ir::Value part) {
  const ir::Expr all_steps = ceil_divide(task.depth, task.config.tile.k);
  const ir::Value steps = b.parameter("steps_of_a_part", floor_divide(all_steps, parts_of(task.config)));
  const ir::Value longer_parts = b.parameter("longer_parts", all_steps % parts_of(task.config));
  work.first_step = part * steps + min(part, longer_parts);
  work.steps = steps + select(part < longer_parts, 1, 0);
  return work;
}

}  // namespace kw::recipe
