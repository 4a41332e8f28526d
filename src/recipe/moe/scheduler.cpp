#include "recipe/moe/scheduler.hpp"

#include <algorithm>

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Registers;
using ir::Value;

Value ceil_divide(Value dividend, Value divisor) { return (dividend + divisor - 1) / divisor; }

}  // namespace

int resident_blocks(const Config& config, int64_t shared_bytes, const Target& target) {
  constexpr int kReservedBytes = 1024;  // For each block. A lone block's limit leaves them out.
  const auto by_memory = static_cast<int>((target.shared_bytes + kReservedBytes) / (shared_bytes + kReservedBytes));
  // The compiler is not told to spare registers, and takes about 100 for the lowest tiles.
  const int by_registers = config.tile.m > 32 ? 1 : (config.waves.n == 4 && config.tile.m <= 16 ? 3 : 2);
  return std::clamp(by_memory, 1, config.waves.n == 8 && config.tile.m > 16 ? 1 : by_registers);
}

GroupedScheduler::GroupedScheduler(ir::Builder& b, const GroupedTask& task)
    : b_(b),
      task_(task),
      across_(ceil_divide(task.n(), task.config().tile.n)),
      resident_(resident_blocks(task.config(), b.declared().shared_bytes(), task.gemm.target)) {}

Expr GroupedScheduler::most_entries() const {
  const Grouping& grouping = task_.grouping;
  if (grouping.list) return TileList::most_entries(grouping.rows, task_.config().tile.m);
  return grouping.routes ? grouping.rows : ceil_divide(grouping.rows, task_.config().tile.m);
}

Expr GroupedScheduler::grid() const {
  return min(most_entries() * across_, Expr::symbol(ir::kComputeUnits) * resident_);
}

// As `TileList` gives it. A route's band is only its expert.
Value GroupedScheduler::band_of(Value entry, Value wanted) const {
  const Grouping& grouping = task_.grouping;
  if (grouping.list) return TileList(b_, *grouping.list).band_of(entry, wanted);
  return grouping.routes ? grouping.routes->experts_of(b_, {entry}, {wanted})[0] : b_.integer(0);
}

TileList::Band GroupedScheduler::unpacked(Value entry, Value words) const {
  const Grouping& grouping = task_.grouping;
  if (grouping.list) return TileList::gathered(b_, words);
  if (grouping.routes) return {b_.first_lane(words), entry, b_.integer(1), entry};
  const int tile = task_.config().tile.m;
  const Value band = b_.parameter("band", min(Expr::symbol(ir::kBandRows), 1 << 16));
  const Value first = entry - entry % band;
  return {b_.integer(0), first * tile, min(b_.parameter("rows", grouping.rows) - first * tile, band * tile), first};
}

// A band's rows are shared out evenly among its tiles, in units of the narrowest wgmma.
GroupedTile GroupedScheduler::locate(Value tile, Value across, const TileList::Band& band) const {
  const Config& config = task_.config();
  const Value within = tile - band.first_entry * across;
  if (task_.grouping.routes) return {band.matrix, band.first_row, b_.integer(1), within};
  const int unit = config.tile.m / config.widths;
  const Value tiles = (band.rows + (config.tile.m - 1)) / config.tile.m;
  const Value units = (band.rows + (unit - 1)) / unit;
  const Value number = within / tiles;
  const Value place = within - number * tiles;
  const Value each = units / tiles;
  const Value wider = units - each * tiles;
  const Value first = (place * each + min(place, wider)) * unit;
  const Value rows = min((each + select(place < wider, 1, 0)) * unit, band.rows - first);
  return {band.matrix, band.first_row + first, rows, number};
}

Value GroupedScheduler::entries() const {
  const std::optional<ir::Tensor>& list = task_.grouping.list;
  return list ? b_.first_lane(TileList(b_, *list).totals().entries) : b_.parameter("entries", most_entries());
}

void GroupedScheduler::for_each_tile(const Body& first, const Body& second) const {
  const Grouping& grouping = task_.grouping;
  const tile::Divisor across(b_, "across", across_);
  const Registers next = b_.registers("band", ir::Type::i32, 1);
  const auto ask = [&](Value tile, Value wanted) { next.set(band_of(across.divide(tile).quotient, wanted)); };
  ask(b_.block(), b_.truth(true));
  const Value tiles = entries() * across.value();

  // Memory is busy only while many blocks are. So as few take part as need no more rounds, and those end together.
  const Value rounds = ceil_divide(tiles, blocks());
  const Value stride = select(equal(rounds, 0), 1, ceil_divide(tiles, select(equal(rounds, 0), 1, rounds)));
  b_.loop(select(b_.block() < stride, b_.block(), tiles), tiles, stride, [&](Value tile) {
    const TileList::Band band = unpacked(across.divide(tile).quotient, next.get());
    const GroupedTile found = locate(tile, across.value(), band);
    const auto ask_for_next = [&] {
      ask(tile + stride,
          with_slack(tile + stride < tiles, {.if_raised = "the band of a tile past the last is not used"}));
    };
    const auto work = [&] {
      first(found);
      ask_for_next();
      second(found);
    };
    if (!grouping.routes) return work();
    b_.when(not_equal(found.matrix, -1), work, ask_for_next);
  });
}

void GroupedScheduler::with_first_of_next(const Body& body) const {
  const tile::Divisor across(b_, "next_across", ceil_divide(task_.next->n(), task_.config().tile.n));
  const Value entry = across.divide(b_.block()).quotient;
  b_.when(entry < entries(), [&] {
    const TileList::Band band = unpacked(entry, band_of(entry, b_.truth(true)));
    b_.when(not_equal(band.matrix, -1), [&] { body(locate(b_.block(), across.value(), band)); });
  });
}

ir::Launch GroupedScheduler::launch() const {
  ir::Launch launch{.kernel = b_.finish(), .overlaps = Expr::symbol(ir::kOverlaps)};
  launch.blocks = grid();
  // The block with the last tile, if one group has all the rows.
  const Expr rows = task_.grouping.rows;
  const Expr tiles = max((task_.grouping.routes ? rows : ceil_divide(rows, task_.config().tile.m)) * across_, 1);
  launch.corner_clusters = {(tiles - 1) % ceil_divide(tiles, ceil_divide(tiles, max(grid(), 1)))};
  return launch;
}

}  // namespace kw::recipe
