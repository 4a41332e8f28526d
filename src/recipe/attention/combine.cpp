// The second kernel of a split. It needs no counters or flags, so what the workspace holds on entry does not matter,
// and it takes the parts in order, so results repeat bit for bit. A part that saw no key has weights of 0.
#include "recipe/attention/kernels.hpp"
#include "recipe/attention/row_store.hpp"
#include "recipe/attention/softmax.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Type;
using ir::Value;
using ir::Values;

constexpr int kWarps = 6;  // No power of two, so that the witnesses reach the row mask.
constexpr int kPartsTogether = 16;

// The highest score, the sum of weights, and two columns of the weighted sum.
Values blend_parts(ir::Builder& b, const Partials& partials, int64_t columns, Value row, Value column, Value inside) {
  const Value parts = b.parameter("parts", Expr::symbol(ir::kParts));
  const ir::Registers all = b.registers("blend", Type::f32, 4);
  const auto so_far = [&] { return Values{all.get(0), all.get(1), all.get(2), all.get(3)}; };
  all.fill(0.0F);
  all.set(0, kNoScore);
  b.loop(0, parts, kPartsTogether, [&](Value first) {
    b.note_loop_slack({.if_raised = "a part past the last is masked"});
    std::vector<Values> loaded = {so_far()};
    for (int i = 0; i < kPartsTogether; ++i) {
      const Value wanted = inside & (first + i < parts);
      const Value its_row = widen(first + i) * b.parameter("all_rows", partials.sums.rows, Type::i64) + row;
      const Values weights = b.load(b.global(partials.weights), its_row * 2, 8, Type::f32, wanted);
      const Values pair = b.load(b.global(partials.sums), its_row * columns + widen(column), 8, Type::f32, wanted);
      loaded.push_back({select(wanted, weights[0], kNoScore), weights[1], pair[0], pair[1]});
    }
    const Values blended = blend(loaded);
    for (int i = 0; i < all.size(); ++i) all.set(i, blended[i]);
  });
  return so_far();
}

}  // namespace

ir::Launch combine_launch(const AttentionTask& task) {
  if (!task.partials) internal_error("there is no split to combine");
  ir::Builder b(task.target.warp_size, kWarps);
  const auto dimension = static_cast<int>(task.problem.head_dim_v);
  const int run_columns = 2 * task.target.warp_size;
  const Expr rows = Expr::symbol("heads_q") * Expr::symbol("seq_q");
  const RowRuns runs(b, {.columns = dimension, .rows = rows, .batch = Expr::symbol("batch")}, run_columns);
  const TileOrder::Tile run = runs.locate();
  const Value column = run.column + b.lane() * 2;
  Value inside = run.row < b.parameter("rows", rows);
  if (round_up(dimension, 2) % run_columns != 0) inside = inside & with_slack(column < dimension, {.unit = 2});
  const auto [head, query] = tile::Divisor(b, "seq_q", Expr::symbol("seq_q")).divide(run.row);
  const RowPlace place{run.plane, head, query};
  join_kernel_chain(b, task.target);

  const Values all = blend_parts(b, *task.partials, round_up(dimension, 2), place.number(b), column, inside);
  const RowStore store(b, task, place, all[0], all[1]);
  store.store_weights(inside & equal(column, 0));
  store.store_pair(column, all[2], all[3], inside);
  ir::Launch launch = make_launch(b, task.target, runs.order());
  launch.role = "combine";
  return launch;
}

}  // namespace kw::recipe
