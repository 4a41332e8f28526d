#include "recipe/moe/tile_list.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Type;
using ir::Value;
using ir::Values;

constexpr int kWords = 4;  // Of an entry. The totals come first, in the room of one.

}  // namespace

Expr TileList::most_entries(const Expr& rows, int tile_rows) {
  const Expr used = min(Expr::symbol("groups"), rows);
  return used + floor_divide(rows - used, tile_rows);
}

ir::Tensor TileList::allocate(ir::Plan& plan, const Expr& rows, int tile_rows) {
  return plan.allocate({.name = "tile_list",
                        .type = DataType::i32,
                        .alignment = 4 * kWords,
                        .columns = kWords,
                        .rows = most_entries(rows, tile_rows) + 1,
                        .leading = kWords});
}

TileList::Totals TileList::totals() const {
  const Values words = b_.load(words_, widen(b_.integer(0)), 8, Type::i32);
  return {words[0], words[1]};
}

Value TileList::band_of(Value entry, Value wanted) const {
  return b_.load(words_, widen(entry + 1) * kWords + widen(b_.lane() % kWords), 4, Type::i32, wanted)[0];
}

TileList::Band TileList::gathered(ir::Builder& b, Value words) {
  Values each = {b.first_lane(words)};
  for (int lane = 1; lane < kWords; ++lane) each.push_back(b.first_lane(b.exchange(words, lane)));
  return {each[0], each[1], each[2], each[3]};
}

void TileList::set(const Totals& totals, Value when) const {
  b_.store(words_, widen(b_.integer(0)), 8, {totals.entries, totals.rows}, when);
}

void TileList::add_groups(const Band& group, int tile_rows) const {
  const Value entries = (group.rows + (tile_rows - 1)) / tile_rows;
  const Value band = b_.parameter("band", min(Expr::symbol(ir::kBandRows), 1 << 16));
  Value most = entries;
  for (int mask = 1; mask < b_.declared().warp_size; mask *= 2) {
    const Value other = b_.exchange(most, mask);
    most = with_slack(max(most, other), {.if_raised = "an entry past a group's last is masked"});
  }
  b_.loop(b_.first_lane(most), [&](Value number) {
    b_.note_loop_slack({.if_raised = "an entry past a group's last is masked"});
    const Value first = number - number % band;
    const Value rows = min(group.rows - first * tile_rows, band * tile_rows);
    b_.store(words_, widen(group.first_entry + number + 1) * kWords, 4 * kWords,
             {group.matrix, group.first_row + first * tile_rows, rows, group.first_entry + first}, number < entries);
  });
}

}  // namespace kw::recipe
