#include "recipe/attention/task.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Type;
using ir::Value;

Expr group_size() { return floor_divide(Expr::symbol("heads_q"), Expr::symbol("heads_kv")); }
Expr packed_rows() { return group_size() * Expr::symbol("seq_q"); }
Expr parts(const AttentionTask& task) { return task.partials ? Expr::symbol(ir::kParts) : 1; }

}  // namespace

Value HeadTensor::start_of(ir::Builder& b, Value entry, Value head) const {
  return widen(entry) * b.parameter(tensor.name + "_stride", tensor.batch_stride, Type::i64) +
         widen(head) * b.parameter(tensor.name + "_head_stride", tensor.head_stride, Type::i64);
}

Value HeadTensor::offset(ir::Builder& b, Value outer, Value inner) const {
  return widen(transposed ? inner : outer) * b.parameter(tensor.name + "_row_step", row_step, Type::i64) +
         widen(transposed ? outer : inner);
}

BlockShare::BlockShare(ir::Builder& b, const AttentionTask& task)
    : b_(b),
      task_(task),
      order_(b, {ceil_divide(packed_rows(), task.config.tile.m), parts(task) * task.chunks(),
                 Expr::symbol("batch") * Expr::symbol("heads_kv")}),
      group_(b, "group", group_size()) {
  const TileOrder::Tile tile = order_.locate(b.block());
  const auto [quotient, remainder] = tile::Divisor(b, "heads_kv", Expr::symbol("heads_kv")).divide(tile.plane);
  sequence = quotient;
  head_kv = remainder;
  part = tile.column / task.chunks();
  first_column = tile.column % task.chunks() * task.config.tile.k;
  // Under a causal mask the last rows take longest, so they start first.
  first_row_ = (b.parameter("last_row_tile", ceil_divide(packed_rows(), task.config.tile.m) - 1) - tile.row) *
               task.config.tile.m;
}

Value BlockShare::rows() const { return b_.parameter("rows", packed_rows()); }

// Either end may lie outside the sequence.
KeyRange BlockShare::seen_by(Value query) const {
  const AttentionProblem& problem = task_.problem;
  const Value position =
      problem.causal == Causal::top_left ? query : query + length_ - b_.parameter("seq_q", Expr::symbol("seq_q"));
  return {problem.window ? position - b_.parameter("window", Expr::symbol("window")) : Value(),
          problem.causal == Causal::none ? length_ : position + 1};
}

void BlockShare::find_keys() {
  const int step = task_.config.tile.n;
  length_ = b_.parameter("seq_kv", Expr::symbol("seq_kv"));
  if (task_.kv_lens) {
    const Value given = b_.first_lane(b_.load(b_.global(*task_.kv_lens), widen(sequence), 4, Type::i32)[0]);
    const ir::Slack slack{.if_lowered = "a length below 0 has no keys either"};
    length_ = min(with_slack(max(given, 0), slack), length_);
  }
  const Value last_row = first_row_ + (task_.config.tile.m - 1);
  const ir::Slack wider{.if_raised = "the keys of a row past the last are masked for every row that exists"};
  const KeyRange of_first = seen_by(group_.divide(first_row_).quotient);
  end_key = seen_by(group_.divide(with_slack(min(last_row, rows() - 1), wider)).quotient).end;
  if (task_.problem.causal == Causal::top_left) end_key = min(end_key, length_);
  first_key = of_first.first.exists() ? max(of_first.first, 0) : b_.integer(0);
  const ir::Slack idle{.if_raised = "a step with no keys changes nothing", .if_lowered = "no step comes of it either"};
  const bool may_be_negative = task_.problem.causal != Causal::none || task_.kv_lens;
  const Value keys = may_be_negative ? with_slack(max(end_key - first_key, 0), idle) : end_key - first_key;
  steps = (keys + (step - 1)) / step;
  if (!task_.partials) return;

  const auto [each, longer_parts] = tile::Divisor(b_, "parts", parts(task_)).divide(steps);
  first_key = first_key + (part * each + min(part, longer_parts)) * step;
  steps = each + select(part < longer_parts, 1, 0);
}

BlockShare::Row BlockShare::row(Value within_tile) const {
  const Value number = first_row_ + within_tile;
  const auto [query, within_group] = group_.divide(number);
  const Value exists = number < rows();
  Row row{exists, query, head_kv * group_.value() + within_group, seen_by(query)};
  if (task_.problem.causal == Causal::top_left) row.keys.end = min(row.keys.end, length_);
  row.keys.end = select(row.exists, row.keys.end, 0);
  return row;
}

}  // namespace kw::recipe
