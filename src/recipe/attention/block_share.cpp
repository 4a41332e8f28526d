#include "recipe/attention/block_share.hpp"

#include <limits>

#include "recipe/attention/softmax.hpp"

namespace kw::recipe {

using ir::Expr;
using ir::Type;
using ir::Value;

BlockShare::BlockShare(ir::Builder& b, const AttentionTask& task)
    : b_(b), task_(task), scheduler_(task.make_scheduler(b, task, {})), group_(b, "group", group_size()) {
  const AttentionTile tile = scheduler_->tile(b.integer(0));
  sequence = tile.sequence;
  head_kv = tile.head_kv;
  if (task.partials) part = tile.piece / task.chunks();
  first_column = tile.piece % task.chunks() * task.config.tile.k;
  first_row_ = tile.first_unit;
  listed_ = tile.listed;
  is_foreign_ = tile.is_foreign;
  entry = listed_ ? b.integer(0) : sequence;
}

Value BlockShare::rows() const {
  return listed_ ? listed_->queries * group_.value() : b_.parameter("rows", packed_rows());
}

void BlockShare::if_any_rows(const ir::Builder::Body& body) const {
  listed_ ? b_.when(with_slack(first_row_ < rows(), {.if_raised = "its rows are all masked"}), body) : body();
}

Value BlockShare::no_weight() const {
  return listed_ ? select(is_foreign_, std::numeric_limits<float>::quiet_NaN(), 0.0F) : b_.real(0);
}

void BlockShare::find_keys(int alignment) {
  const int step = task_.config.tile.n;
  const Value last_row = min(first_row_ + (task_.config.tile.m - 1), rows() - 1);
  const VisibleKeys& visible = listed_ ? visible_.emplace(b_, task_.problem, listed_->length, listed_->queries)
                                       : visible_.emplace(b_, task_, sequence);
  seen = visible.of_queries(group_.divide(first_row_).quotient, group_.divide(last_row).quotient);
  if (task_.k_scale) k_scale_ = cache_scale_of(b_, *task_.k_scale, task_.problem.k_scale, head_kv);
  first_key = has_fixed_steps(task_.problem) ? seen.first / step * step : seen.first & -alignment;
  stride = b_.integer(step * task_.config.serial_parts());
  if (!task_.partials) return;
  first_key = first_key + part * step;
  stride = b_.parameter("key_stride", task_.parts() * step);
}

Value BlockShare::steps() const {
  const int step = task_.config.tile.n;
  Value reach = seen.end - first_key + (step - 1);
  if (task_.problem.causal != Causal::none || task_.partials)
    reach = with_slack(max(reach, 0), {.if_raised = "no step comes of it either"});
  const Value tiles = reach / step;
  if (!task_.partials) return tiles;
  const tile::Divisor count(b_, "parts", task_.parts());
  return count.divide(tiles + count.value() - 1).quotient;
}

BlockShare::Row BlockShare::row(Value within_tile) const {
  if (!visible_) internal_error("a row is asked for before the keys are found");
  const Value number = first_row_ + within_tile;
  const auto [query, within_group] = group_.divide(number);
  const Value exists = number < rows();
  Row row{exists, query, head_kv * group_.value() + within_group, visible_->of_query(query)};
  row.keys.end = select(row.exists, row.keys.end, 0);
  row.token = listed_ ? listed_->first_query + query : query;
  return row;
}

BlockShare::Row BlockShare::ready_to_score(Row row) const {
  if (task_.alibi_slopes) row.slope = load_real(b_, *task_.alibi_slopes, widen(row.head));
  return row;
}

Value BlockShare::load_term(const HeadTensor& terms, const Row& row, Value key, Value when) const {
  const Value offset = terms.start_of(b_, sequence, row.head) + terms.offset(b_, row.query, key);
  return load_real(b_, terms.tensor, offset, when);
}

// A hidden key is masked by choice and not by arithmetic, since its product may be anything.
Value BlockShare::score_of(const Row& row, Value lane_key, int across, Value product) const {
  Value visible = row.keys.end - lane_key > across;
  if (row.keys.first.exists()) visible = visible & (row.keys.first - lane_key <= across);
  Value score = product * (task_.k_scale ? b_.scalar("scale") * k_scale_ : b_.scalar("scale"));
  if (task_.score_scale) score = score * load_term(*task_.score_scale, row, lane_key + across, visible);
  if (task_.problem.softcap) score = capped(score, b_.scalar("softcap"));
  if (task_.alibi_slopes && visible_) {
    const Value ahead = to_float(lane_key - visible_->position_of(row.query) + across);
    score = multiply_add(max(ahead, 0.0F - ahead), 0.0F - row.slope, score);
  }
  if (task_.bias) score = score + load_term(*task_.bias, row, lane_key + across, visible);
  return select(visible, score, -std::numeric_limits<float>::infinity());
}

Value BlockShare::fetch_page(Value key, Value when) const {
  if (!task_.page_table) return {};
  const Value row = widen(sequence) * b_.parameter("page_table_leading", task_.page_table->leading, Type::i64);
  return b_.load(b_.steering(*task_.page_table), row + widen(page_size().divide(key).quotient), 4, Type::i32, when)[0];
}

BlockShare::Place BlockShare::place_of(Value key, Value page) const {
  if (!task_.page_table) return {entry, listed_ ? listed_->first_key + key : key};
  return {min(max(page, 0), b_.parameter("last_page", Expr::symbol("pages") - 1)), page_size().divide(key).remainder};
}

}  // namespace kw::recipe
