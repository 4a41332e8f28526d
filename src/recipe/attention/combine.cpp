// The second kernel of a split. It needs no counters or flags, so what the workspace holds on entry does not matter,
// and it takes the parts in a fixed order, so results repeat bit for bit. A part that saw no key has weights of 0.
#include "recipe/attention/combine.hpp"

#include "recipe/attention/row_store.hpp"
#include "recipe/attention/softmax.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Type;
using ir::Value;
using ir::Values;

constexpr int kWarps = 6;  // No power of two, so that the witnesses reach the row mask.
constexpr int kPairs = 8;  // Of columns, for a warp. Its other lanes share out the parts, since this is all latency.

// The highest score, the sum of weights, and two columns of the weighted sum. Only the first `kPairs` lanes get them.
Values blend_parts(ir::Builder& b, const AttentionTask& task, const Partials& partials, Value row, Value column,
                   Value inside) {
  const int ways = task.target.warp_size / kPairs;
  const int64_t columns = round_up(task.problem.head_dim_v, 2);
  const Value way = b.lane() / kPairs;
  const Value parts = b.parameter("parts", Expr::symbol(ir::kParts));
  const Value rows = b.parameter("all_rows", partials.sums.rows, Type::i64);
  const Value first_row = widen(way) * rows + row;
  const Value first_pair = first_row * columns + widen(column);
  join_kernel_chain_last(b, task.target, {first_row, first_pair});

  const ir::Registers all = b.registers("blend", Type::f32, 4);
  const auto so_far = [&] { return Values{all.get(0), all.get(1), all.get(2), all.get(3)}; };
  all.fill(0.0F);
  all.set(0, kNoScore);
  b.loop(0, parts, kPartsTogether, [&](Value first) {
    b.note_loop_slack({.if_raised = "a part past the last is masked"});
    std::vector<Values> loaded = {so_far()};
    for (int part = 0; part < kPartsTogether; part += ways) {
      const Value wanted = inside & (parts - first - way > part);
      const Value down = widen(first + part) * rows;
      const Values weights = b.load(b.global(partials.weights), (first_row + down) * 2, 8, Type::f32, wanted);
      const Values pair = b.load(b.global(partials.sums), first_pair + down * columns, 8, Type::f32, wanted);
      loaded.push_back({select(wanted, weights[0], kNoScore), weights[1], pair[0], pair[1]});
    }
    const Values blended = blend(loaded);
    for (int i = 0; i < all.size(); ++i) all.set(i, blended[i]);
  });
  std::vector<Values> of_ways = {so_far()};
  for (int other = 1; other < ways; ++other) {
    Values& theirs = of_ways.emplace_back();
    for (const Value mine : so_far()) theirs.push_back(b.exchange(mine, other * kPairs));
  }
  return blend(of_ways);
}

}  // namespace

Values blend_in_its_order(ir::Builder& b, const std::vector<Values>& parts) {
  const int ways = b.declared().warp_size / kPairs;
  Values nothing(parts.front().size(), b.real(0));
  nothing.front() = b.real(kNoScore);
  std::vector<Values> of_ways;
  for (int way = 0; way < ways; ++way) {
    std::vector<Values> taken = {nothing};
    for (size_t part = way; part < parts.size(); part += ways) taken.push_back(parts[part]);
    // A part past the last turns -0 into +0, and a second changes nothing.
    if (std::ssize(taken) <= kPartsTogether / ways) taken.push_back(nothing);
    of_ways.push_back(blend(taken));
  }
  return blend(of_ways);
}

ir::Launch combine_launch(const AttentionTask& task) {
  const Partials& partials = task.required_partials();
  ir::Builder b(task.target, kWarps);
  const auto dimension = static_cast<int>(task.problem.head_dim_v);
  const int run_columns = 2 * kPairs;
  const Expr rows = Expr::symbol("heads_q") * Expr::symbol("seq_q");
  const RowRuns runs(b, {.columns = dimension, .rows = rows, .batch = task.o.tensor.batch}, run_columns);
  const TileOrder::Tile run = runs.locate();
  const Value column = run.column + b.lane() % kPairs * 2;
  Value inside = run.row < b.parameter("rows", rows);
  if (round_up(dimension, 2) % run_columns != 0) inside = inside & with_slack(column < dimension, {.unit = 2});
  const auto [head, query] = tile::Divisor(b, "seq_q", Expr::symbol("seq_q")).divide(run.row);
  const RowPlace place{run.plane, head, query};

  const Values all = blend_parts(b, task, partials, place.number(b), column, inside);
  const RowStore store(b, task, place, all[0], all[1], inside);
  const Value stores = inside & equal(b.lane() / kPairs, 0);
  store.store_weights(stores & equal(column, 0));
  store.store_pair(column, all[2], all[3], stores);
  ir::Launch launch = make_launch(b, task.target, runs.order());
  launch.role = "combine";
  return launch;
}

}  // namespace kw::recipe
