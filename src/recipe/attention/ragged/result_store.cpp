#include "recipe/attention/ragged/result_store.hpp"

namespace kw::recipe {

using ir::Type;
using ir::Value;
using ir::Values;

namespace {

constexpr int kChunk = 8;  // The columns in 16 bytes.

}  // namespace

ResultStore::ResultStore(ir::Builder& b, const AttentionTask& task, const RaggedBuffers& buffers, Value warp, int part,
                         const ir::Registers& sums)
    : b_(b),
      task_(task),
      problem_(task.problem),
      buffers_(buffers),
      sums_(sums),
      warp_(warp + part * task.config.waves.m),
      first_row_(warp * kRowsOfAWarp),
      first_column_(part * 2 * sums.size()),
      columns_(std::min(2 * sums.size(), static_cast<int>(problem_.head_dim_v) - first_column_)) {}

void ResultStore::store(const TileRows& rows, const SoftmaxRows& weights, Value slot) const {
  b_.when(b_.any_lane(rows.at(first_row_).exists), [&] {
    if (!task_.partials) return store_result(rows, weights);
    b_.when(
        b_.any_lane(equal(slot, -1)), [&] { store_result(rows, weights); },
        [&] { store_piece(*task_.partials, rows, weights, slot); });
  });
}

Value ResultStore::reporter() const { return first_column_ == 0 ? equal(b_.lane() % 4, 0) : Value(); }

void ResultStore::store_piece(const Partials& partials, const TileRows& rows, const SoftmaxRows& weights,
                              Value slot) const {
  for (const int half : {0, 1}) {
    const Value exists = rows.at(row_of(half)).exists;
    const Value row = widen(slot * task_.config.tile.m + row_of(half));
    if (const Value reports = reporter(); reports.exists()) {
      const Value total = over_row(b_, weights.at(half).total, ir::operator+);
      b_.store(b_.global(partials.weights), row * 2, 8, {weights.at(half).top, total}, exists & reports);
    }
    const Value first = first_column_ + b_.lane() % 4 * 2;
    for (int column = 0; column < columns_; column += kChunk) {
      const int index = column / 2 + 2 * half;
      b_.store(b_.global(partials.sums), row * problem_.head_dim_v + widen(first) + column, 8,
               {sums_.get(index), sums_.get(index + 1)}, exists);
    }
  }
}

// A tile may end anywhere in Q, so TMA cannot store it. Its rows go through a slab, and leave it 16 bytes a lane.
void ResultStore::store_result(const TileRows& rows, const SoftmaxRows& weights) const {
  Values factors;
  for (const int half : {0, 1}) {
    const auto [top, share] = weights.at(half);
    const RowResult result = References(b_, problem_).conclude(top, over_row(b_, share, ir::operator+));
    factors.push_back(rows.final_factor(rows.at(row_of(half)), result, reporter()));
  }
  const int chunks = buffers_.slab_columns() / kChunk;
  const auto byte_of = [&](Value row, Value chunk) {
    return ((warp_ * kRowsOfAWarp + row) * chunks + (chunk ^ row * chunks / 8 % chunks)) * 16;
  };
  struct Destination {
    Value row;
    Value exists;
    Value start;
  };
  std::vector<Destination> destinations;
  const Value chunk = b_.lane() % chunks;
  for (int first = 0; first < kRowsOfAWarp; first += 32 / chunks) {
    const Value number = b_.lane() / chunks + first;
    const TileRows::Row row = rows.at(first_row_ + number);
    destinations.push_back({number, row.exists, rows.start_in(task_.o, row)});
  }

  for (int first = 0; first < columns_; first += chunks * kChunk) {
    const int filled = std::min(chunks, (columns_ - first) / kChunk);
    for (int pair = 0; pair < filled; pair += 2) {
      Values cells;
      for (int cell = 2 * pair; cell < 2 * std::min(pair + 2, filled); ++cell) {
        const int index = first / 2 + 2 * cell;
        cells.push_back(
            pack(problem_.type(), sums_.get(index) * factors[cell % 2], sums_.get(index + 1) * factors[cell % 2]));
      }
      b_.store_matrix(buffers_.slabs(), byte_of(b_.lane() % kRowsOfAWarp, b_.lane() / kRowsOfAWarp + pair), cells,
                      false);
    }
    b_.sync_warp();
    const Value column = first_column_ + chunk * kChunk + first;
    for (const auto& [row, exists, start] : destinations) {
      const Value wanted = filled < chunks ? exists & (chunk < filled) : exists;
      const Values words = b_.load(buffers_.slabs(), byte_of(row, chunk), 16, Type::i32, wanted);
      b_.store(b_.global(task_.o.tensor), start + widen(column), 16, words, wanted);
    }
    b_.sync_warp();
    b_.could_be_left_out("the lanes meet again before the next stmatrix");
  }
}

}  // namespace kw::recipe
