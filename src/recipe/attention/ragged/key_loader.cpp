#include "recipe/attention/ragged/key_loader.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Value;

constexpr int kRun = kKeysInARun;
constexpr int kOutside = -kRun;  // A row at which a whole run gives zeros.
constexpr int kByRows = -1;      // In the place of a run's row.

// The corner pass leaves out the middle of longer loops, whose bytes a stage would then wait for.
constexpr int kRounds = 4;
constexpr int kTogether = kRun / kRounds;

Value holds(const KeyRange& range, Value key) {
  return range.first.exists() ? (key < range.end) & (key >= range.first) : key < range.end;
}

}  // namespace

KeyLoader::KeyLoader(ir::Builder& b, const AttentionTask& task, const HeadTensor& tensor, bool exact,
                     const RowTiles& tiles, const tile::Ring& ring)
    : b_(b),
      task_(task),
      exact_(exact),
      tiles_(tiles),
      ring_(ring),
      panel_columns_(RowTiles::kRowBytes / bytes_of(tensor.tensor.type)),
      of_runs_(b.map(tensor.tensor, 4, panel_columns_, kRun, RowTiles::kRowBytes, kRun)) {
  if (exact || task.page_table) of_rows_ = b.map(tensor.tensor, 4, panel_columns_, 1, RowTiles::kRowBytes, kRun);
}

void KeyLoader::prefetch_maps() const {
  b_.map_prefetch(of_runs_);
  if (of_rows_.index != ir::kNone) b_.map_prefetch(of_rows_);
}

KeyLoader::Source KeyLoader::source_of(const Piece& piece) const {
  const ScheduleWords::Tile& tile = piece.tile;
  const VisibleKeys visible(b_, task_.problem, tile.length, tile.queries);
  KeyRange wanted{.end = b_.first_lane(visible.of_query(tile.queries - 1).end)};
  if (task_.problem.window && exact_) wanted.first = b_.first_lane(visible.of_query(b_.integer(0)).first);
  return {tile.sequence, tile.first_key, b_.first_lane(head_of_cache(b_, task_, piece.head)), wanted};
}

KeyLoader::Place KeyLoader::place_of(const Source& source, Value key, Value wanted) const {
  if (task_.problem.packed_keys()) return {b_.integer(0), select(wanted, source.first_key + key, kOutside)};
  if (!task_.page_table) return {source.sequence, select(wanted, key, kOutside)};
  const auto [number, row] = tile::Divisor(b_, "page_size", Expr::symbol("page_size")).divide(key);
  const Value table =
      widen(source.sequence) * b_.parameter("page_table_leading", task_.page_table->leading, ir::Type::i64);
  const Value page = b_.load(b_.steering(*task_.page_table), table + widen(number), 4, ir::Type::i32, wanted)[0];
  return {min(max(page, 0), b_.parameter("last_page", Expr::symbol("pages") - 1)), select(wanted, row, kOutside)};
}

// TMA takes one corner at a time, so the lanes work theirs out together and then hand them round.
std::vector<KeyLoader::Place> KeyLoader::of_lanes(const Place& own, Value first, int count) const {
  const auto of_lane = [&](Value value, int lane) { return b_.first_lane(b_.exchange(value, first + lane)); };
  const Value entry = task_.page_table ? Value() : b_.first_lane(own.entry);
  std::vector<Place> places(count);
  for (int lane = 0; lane < count; ++lane) {
    places[lane].entry = entry.exists() ? entry : of_lane(own.entry, lane);
    places[lane].row = of_lane(own.row, lane);
  }
  return places;
}

void KeyLoader::load_box(ir::Map map, const Source& source, const Place& place, Value stage, Value row) const {
  for (int panel = 0; panel < tiles_.panels(); ++panel) {
    b_.tensor_load(tiles_.buffer(), tiles_.byte_of(stage, row) + panel * tiles_.panel_bytes(), map,
                   {b_.integer(panel * panel_columns_), place.row, source.head_kv, place.entry}, ring_.landed(), stage);
  }
}

void KeyLoader::load_scattered(const Source& source, Value start, Value stage, Value first_row) const {
  const Value key = start + first_row + b_.lane() % kRun;
  const Place own = place_of(source, key, holds(source.wanted, key));
  b_.loop(kRounds, [&](Value round) {
    const Value first = round * kTogether;
    const std::vector<Place> places = of_lanes(own, first, kTogether);
    b_.one_lane([&] {
      for (int i = 0; i < kTogether; ++i) load_box(of_rows_, source, places[i], stage, first_row + first + i);
    });
  });
}

void KeyLoader::load_part(const Source& source, Value start, const Place& run, Value stage, Value first_row) const {
  b_.one_lane([&] {
    b_.loop(kRounds, [&](Value round) {
      for (int i = 0; i < kTogether; ++i) {
        const Value row = round * kTogether + i;
        const Place place{run.entry, select(holds(source.wanted, start + first_row + row), run.row + row, kOutside)};
        load_box(of_rows_, source, place, stage, first_row + row);
      }
    });
  });
}

void KeyLoader::load_step(const Source& source, Value start, const tile::Ring::Cursor& cursor) const {
  constexpr const char* kSameRows = "row by row, the same keys arrive";
  const int runs = task_.config.tile.n / kRun;
  const Value key = start + b_.lane() % runs * kRun;
  const Value wanted = with_slack(key < source.wanted.end, {.if_raised = task_.page_table ? nullptr : kSameRows});
  Place own = place_of(source, key, wanted);
  Value scattered = b_.truth(false);
  if (task_.page_table) {
    const Value page_size = b_.parameter("page_size", max(Expr::symbol("page_size"), 1));
    scattered = with_slack(page_size < own.row + kRun, {.if_raised = kSameRows});
  }
  Value broken = scattered;
  if (exact_) broken = broken | with_slack(source.wanted.end < key + kRun, {.if_raised = kSameRows});
  if (source.wanted.first.exists()) {
    broken = broken | with_slack(key < source.wanted.first, {.if_raised = kSameRows});
    own.row = select(with_slack(key + (kRun - 1) < source.wanted.first, {.if_lowered = kSameRows}), kOutside, own.row);
  }
  broken = broken & not_equal(own.row, kOutside);
  const std::vector<Place> places = of_lanes({own.entry, select(broken, kByRows, own.row)}, b_.integer(0), runs);

  const Value stage = cursor.await_free();
  b_.one_lane([&] {
    cursor.expect(tiles_.stage_bytes());
    for (int run = 0; run < runs; ++run) {
      b_.when(not_equal(places[run].row, kByRows),
              [&] { load_box(of_runs_, source, places[run], stage, b_.integer(run * kRun)); });
    }
  });
  if (of_rows_.index != ir::kNone) {
    b_.when(b_.any_lane(broken), [&] {
      b_.loop(ceil_div(runs, kRounds), [&](Value round) {
        b_.loop(std::min(runs, kRounds), [&](Value within) {
          const Value run = round * kRounds + within;
          const auto is = [&](Value so) { return b_.any_lane(so & equal(b_.lane(), run)); };
          const auto in_part = [&] { load_part(source, start, of_lanes(own, run, 1)[0], stage, run * kRun); };
          const auto in_pages = [&] { load_scattered(source, start, stage, run * kRun); };
          b_.when(is(broken), [&] {
            if (!task_.page_table) return in_part();
            if (!exact_) return in_pages();
            b_.when(is(scattered), in_pages, in_part);
          });
        });
      });
    });
  }
  cursor.advance();
}

void KeyLoader::run() const {
  const Pieces pieces(b_, task_);
  const tile::Ring::Cursor cursor(ring_);
  b_.loop(pieces.rounds(), [&](Value round) {
    const Piece piece = pieces.at(round);
    const Source source = source_of(piece);
    for_each_step(b_, task_, piece, [&](Value start) { load_step(source, start, cursor); });
  });
}

}  // namespace kw::recipe
