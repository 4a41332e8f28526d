#include "recipe/gemm/hopper/weight_loaders.hpp"

#include <array>

#include "recipe/gemm/convert/conversions.hpp"

namespace kw::recipe {

using ir::Expr;
using ir::Type;
using ir::Value;
using ir::Values;
using tile::SwizzledTiles;

namespace {

constexpr int kLanes = 32;
constexpr int kLineBytes = 128;
constexpr int kChunk = 16;  // Bytes that a swizzle, or aiter's layout, keeps together.
constexpr int kBand = 16;   // Rows whose chunks aiter's layout interleaves.

// Byte j of word i becomes byte i of word j.
std::array<Value, 4> transposed(const std::array<Value, 4>& words) {
  constexpr int kEven = 0x00ff00ff;
  const auto evens = [&](int i) { return (words[i] & kEven) | (words[i + 1] << 8 & ~kEven); };
  const auto odds = [&](int i) { return (words[i] >> 8 & kEven) | (words[i + 1] & ~kEven); };
  const std::array pairs = {evens(0), evens(2), odds(0), odds(2)};
  const auto lows = [&](int i) { return (pairs[i] & 0xffff) | pairs[i + 1] << 16; };
  const auto highs = [&](int i) { return pairs[i] >> 16 | (pairs[i + 1] & ~0xffff); };
  return {lows(0), lows(2), highs(0), highs(2)};
}

}  // namespace

WeightLoaders::WeightLoaders(ir::Builder& b, const GemmTask& task, const LoaderShares& shares, Value loader,
                             SwizzledBoxes to)
    : b_(b), task_(task), w_(task.w), shares_(shares), loader_(loader), to_(to), size_(bytes_of(task.w.tensor.type)) {}

WeightLoaders::Place WeightLoaders::corner_of(const Work& work, Value step) const {
  const Value depth = (work.first_step + step) * (task_.config.tile.k / elements_in_unit(w_.tensor.type));
  return w_.transposed ? Place{work.matrix, depth, work.column} : Place{work.matrix, work.column, depth};
}

Value WeightLoaders::rows() const { return b_.parameter("loaded_rows", Expr::symbol(w_.transposed ? "k" : "n")); }

Value WeightLoaders::columns() const {
  return b_.parameter("loaded_columns", in_units(Expr::symbol(w_.transposed ? "n" : "k"), w_.tensor.type));
}

// Registers hold too little to cover the latency of memory, but enough for that of L2.
int WeightLoaders::steps_ahead() const {
  constexpr int kBytesAhead = 16 << 10;
  return ceil_div(kBytesAhead, to_.tile_bytes);
}

void WeightLoaders::prefetch_start(const Work& work) const {
  b_.loop(steps_ahead(), [&](Value step) { prefetch(work, step); });
}

void WeightLoaders::prefetch(const Work& work, Value step) const {
  const int line_rows = w_.shuffled ? kLineBytes / kChunk : 1;
  const int across = ceil_div(shares_.row_bytes, kLineBytes / line_rows);
  const int lines = shares_.rows / line_rows * across;
  const Place corner = corner_of(work, step);
  for (int first = 0; first < lines; first += shares_.warps * kLanes) {
    const Value line = loader_ * kLanes + b_.lane() + first;
    const Value row = corner.row + line / across * line_rows;
    const Value column = corner.column + line % across * (kLineBytes / line_rows / size_);
    b_.prefetch(b_.global(w_.tensor), w_.offset_of(b_, corner.plane, row, column),
                (line < lines) & (step < work.steps) & (row < rows()) & (column < columns()));
  }
}

void WeightLoaders::load(const Work& work, const tile::Ring::Cursor& cursor,
                         const std::function<void(Value, Value)>& also) const {
  const auto holds = [](Value first, int extent, Value end) {
    return with_slack(first + extent <= end, {.unit = extent, .if_lowered = "masks then do what needs none"});
  };
  b_.loop(work.steps, [&](Value step) {
    // The blocks below the first read the same weights at about the same time.
    b_.when(equal(work.row, 0), [&] { prefetch(work, step + steps_ahead()); });
    const auto fill = [&](Value stage) {
      also(stage, step);
      Place corner = corner_of(work, step);
      const auto batches = [&](bool masked) {
        corner.masked = masked;
        b_.loop(loader_, shares_.batches, shares_.warps, [&](Value batch) {
          shares_.by_cells ? transpose_cells(corner, batch, stage) : copy_rows(corner, batch, stage);
        });
      };
      b_.when(
          holds(corner.row, shares_.rows, rows()) & holds(corner.column, shares_.row_bytes / size_, columns()),
          [&] { batches(false); }, [&] { batches(true); });
    };
    task_.arithmetic.decodes_w ? cursor.tell(fill) : cursor.write(fill);
    cursor.advance();
  });
}

std::vector<WeightLoaders::Runs> WeightLoaders::load_rows(const Place& first, int count, int rows_between,
                                                          int runs) const {
  const int piece = task_.w_piece_bytes;
  const int between = shares_.lanes_of_a_row * shares_.lane_bytes;
  const Value stride =
      b_.parameter(fmt::format("step_of_{}_rows", rows_between), w_.tensor.leading * rows_between, Type::i64);
  const ir::Slack of_rows{.if_raised = w_.shuffled ? "the layout is padded" : nullptr};
  const auto exists = [&](int row, int byte) {
    const Value has_row = with_slack(row * rows_between < rows() - first.row, of_rows);
    return has_row & with_slack(byte / size_ < columns() - first.column, {.unit = piece / size_});
  };
  std::vector<Runs> all(count, Runs(runs));
  const ir::Registers offset = b_.registers("offset", Type::i64, 1);
  for (int row = 0; row < count; ++row) {
    const bool follows = row > 0 && !w_.shuffled;
    offset.set(follows ? offset.get() + stride
                       : w_.offset_of(b_, first.plane, first.row + row * rows_between, first.column));
    b_.settle(offset);  // Or the compiler would work each load's address out from its terms.
    const Value start = offset.get();
    for (int run = 0; run < runs; ++run) {
      for (int byte = 0; byte < shares_.lane_bytes; byte += piece) {
        const int further = (run * between * (w_.shuffled ? kBand : 1) + byte) / size_;
        const Value wanted = first.masked ? exists(row, run * between + byte) : Value();
        std::ranges::copy(b_.load(b_.global(w_.tensor), start + further, piece, Type::i32, wanted),
                          std::back_inserter(all[row][run]));
      }
    }
  }
  return all;
}

// The masks change nothing, but with them the compiler joins two pieces in one instruction.
Values WeightLoaders::joined(const Values& pieces) const {
  const auto halves = [](Value low, Value high) { return Values{(low & 0xffff) | high << 16}; };
  const auto bytes = [&](int i) { return (pieces[i] & 0xff) | pieces[i + 1] << 8; };
  if (task_.w_piece_bytes == 1) return halves(bytes(0), bytes(2));
  return task_.w_piece_bytes == 2 ? halves(pieces[0], pieces[1]) : pieces;
}

// `row` and `byte` are as the tile lies in shared memory. Transposed, a box is a square, and those of a panel adjoin.
Value WeightLoaders::destination(Value stage, Value row, Value byte) const {
  const int width = to_.row_bytes;
  const Value swizzle = row * width / kLineBytes % (width / kChunk) * kChunk;
  const Value in_row = stage * to_.tile_bytes + (byte % width ^ swizzle);
  if (!w_.transposed || shares_.by_cells) return in_row + (byte / width * task_.config.tile.n + row) * width;
  constexpr int kSquare = SwizzledTiles::kSquare;
  return in_row + ((row / kSquare * (shares_.row_bytes / width) + byte / width) * kSquare + row % kSquare) * width;
}

void WeightLoaders::copy_rows(const Place& corner, Value batch, Value stage) const {
  const int rows_of_a_pass = kLanes / shares_.lanes_of_a_row;
  const int between = shares_.lanes_of_a_row * shares_.lane_bytes;
  const Value first_row = batch * (shares_.passes_of_a_batch * rows_of_a_pass) + b_.lane() / shares_.lanes_of_a_row;
  const Value byte = b_.lane() % shares_.lanes_of_a_row * shares_.lane_bytes;
  const std::vector<Runs> held = load_rows(corner.moved(first_row, byte / size_), shares_.passes_of_a_batch,
                                           rows_of_a_pass, shares_.row_bytes / between);
  for (int pass = 0; pass < std::ssize(held); ++pass) {
    for (int run = 0; run < std::ssize(held[pass]); ++run) {
      b_.store(to_.buffer, destination(stage, first_row + pass * rows_of_a_pass, byte + run * between),
               shares_.lane_bytes, joined(held[pass][run]));
    }
  }
}

// A lane turns a word of each of 16 rows into a chunk of each of 4. Four neighbouring lanes have the same columns, so
// that eight of them store to all the banks.
void WeightLoaders::transpose_cells(const Place& corner, Value batch, Value stage) const {
  constexpr int kDown = LoaderShares::kCellDepth / kChunk;
  const int across = shares_.row_bytes / LoaderShares::kCellColumns;
  struct Cell {
    Value column;
    Value depth;
    std::vector<Runs> rows;
  };
  std::vector<Cell> cells;
  for (int pass = 0; pass < shares_.passes_of_a_batch; ++pass) {
    const Value index = batch * shares_.passes_of_a_batch + pass;
    Cell& cell = cells.emplace_back();
    cell.column = index % across * LoaderShares::kCellColumns + b_.lane() / kDown * 4;
    cell.depth = index / across * LoaderShares::kCellDepth + b_.lane() % kDown * kChunk;
    cell.rows = load_rows(corner.moved(cell.depth, cell.column), kChunk, 1, 1);
  }
  for (const Cell& cell : cells) {
    std::array<Values, 4> chunks;
    for (int row = 0; row < kChunk; row += 4) {
      const auto word = [&](int i) { return joined(cell.rows[row + i][0])[0]; };
      const std::array<Value, 4> words = transposed({word(0), word(1), word(2), word(3)});
      for (int i = 0; i < 4; ++i) chunks.at(i).push_back(words.at(i));
    }
    for (int i = 0; i < 4; ++i)
      b_.store(to_.buffer, destination(stage, cell.column + i, cell.depth), kChunk, chunks.at(i));
  }
}

}  // namespace kw::recipe
