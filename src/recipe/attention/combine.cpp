// The second kernel of a split. It needs no counters or flags, so what the workspace holds on entry does not matter,
// and it takes the parts in order, so results repeat bit for bit. A part that saw no key has weights of 0.
#include "recipe/attention/kernels.hpp"
#include "recipe/attention/softmax.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Type;
using ir::Value;
using ir::Values;

constexpr int kWarps = 6;  // No power of two, so that the witnesses reach the row mask.
constexpr int kPartsTogether = 8;

// The highest score, the sum of weights, and two columns of the weighted sum.
Values blend_parts(ir::Builder& b, const Partials& partials, int64_t columns, Value row, Value column, Value inside) {
  const Value parts = b.parameter("parts", Expr::symbol(ir::kParts));
  const ir::Registers top = b.registers("top", Type::f32, 1);
  const ir::Registers sums = b.registers("sums", Type::f32, 3);
  top.fill(kNoScore);
  sums.fill(0.0F);
  b.loop(0, parts, kPartsTogether, [&](Value first) {
    b.note_loop_slack({.if_raised = "a part past the last is masked"});
    std::vector<Values> loaded;  // Each as the result is.
    Value raised = top.get();
    for (int i = 0; i < kPartsTogether; ++i) {
      const Value wanted = inside & (first + i < parts);
      const Value its_row = widen(first + i) * b.parameter("all_rows", partials.sums.rows, Type::i64) + row;
      const Values weights = b.load(b.global(partials.weights), its_row * 2, 8, Type::f32, wanted);
      const Values pair = b.load(b.global(partials.sums), its_row * columns + widen(column), 8, Type::f32, wanted);
      loaded.push_back({select(wanted, weights[0], kNoScore), weights[1], pair[0], pair[1]});
      raised = max(raised, loaded.back()[0]);
    }
    const Value shrink = weight_of(top.get(), raised);
    Values totals = {sums.get(0) * shrink, sums.get(1) * shrink, sums.get(2) * shrink};
    for (const Values& part : loaded) {
      const Value factor = weight_of(part[0], raised);
      for (int i = 0; i < 3; ++i) totals[i] = multiply_add(part[i + 1], factor, totals[i]);
    }
    for (int i = 0; i < 3; ++i) sums.set(i, totals[i]);
    top.set(raised);
  });
  return {top.get(), sums.get(0), sums.get(1), sums.get(2)};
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
  const Value of_all = widen(run.plane) * widen(b.parameter("rows", rows)) + widen(run.row);
  join_kernel_chain(b, task.target);

  const Values blend = blend_parts(b, *task.partials, round_up(dimension, 2), of_all, column, inside);
  if (task.lse)
    b.store(b.global(*task.lse), of_all, 4, {log_sum_exp(blend[0], blend[1], lift_for(task.problem.type()))},
            inside & equal(column, 0));
  const auto [head, query] = tile::Divisor(b, "seq_q", Expr::symbol("seq_q")).divide(run.row);
  const Value factor = normaliser(blend[1]);
  const int unit = task.o.has_pairs(dimension) ? 2 : 1;
  for (int i = 0; i < 2; i += unit) {
    const Value word = pack(task.problem.type(), blend[2 + i] * factor, blend[1 + i + unit] * factor);
    b.store(b.global(task.o.tensor), task.o.start_of(b, run.plane, head) + task.o.offset(b, query, column + i),
            2 * unit, {word}, i == 1 && dimension % 2 == 1 ? inside & not_equal(column + 1, dimension) : inside);
  }
  ir::Launch launch = make_launch(b, task.target, runs.order());
  launch.role = "combine";
  return launch;
}

}  // namespace kw::recipe
