#include "recipe/moe/routes.hpp"

namespace kw::recipe {

using ir::Value;
using ir::Values;

Values Routes::experts_of(ir::Builder& b, const Values& routes, const Values& wanted) const {
  const auto look_up = [&](const ir::Tensor& table, Value index, Value when) {
    return select(when, b.load(b.steering(table), widen(index), 4, ir::Type::i32, when)[0], -1);
  };
  const auto is_below = [](Value id, Value end) { return (id >= 0) & (id < end); };
  const Value first = b.parameter("first_route", first_token * top_k);
  Values experts;
  for (size_t i = 0; i < routes.size(); ++i) experts.push_back(look_up(ids, first + routes[i], wanted[i]));
  for (Value& expert : experts) {
    if (expert_map)
      expert = look_up(*expert_map, expert, is_below(expert, b.parameter("global_experts", expert_map->columns)));
  }
  for (Value& expert : experts)
    expert = select(is_below(expert, b.parameter("groups", ir::Expr::symbol("groups"))), expert, -1);
  return experts;
}

}  // namespace kw::recipe
