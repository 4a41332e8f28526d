#include "recipe/moe/upright_output.hpp"

#include "recipe/common/activation.hpp"
#include "recipe/common/fresh_lane.hpp"
#include "recipe/gemm/convert/quantise.hpp"
#include "recipe/moe/stores.hpp"

namespace kw::recipe {
namespace {

using ir::Value;
using ir::Values;

constexpr int kRows = 16;
constexpr int kPieces = kScaleBlock / kPiece;  // Of a slab's row.
constexpr int kPieceBytes = 2 * kPiece;

}  // namespace

UprightOutput::UprightOutput(ir::Builder& b, const GroupedTask& task)
    : b_(b),
      task_(task),
      epilogue_(b, task.gemm.out),
      slabs_(b.shared("slabs", int64_t{task.consumers()} * kRows * kPieces * kPieceBytes, 128)) {}

Value UprightOutput::result(const ir::Registers& sums, int index) const {
  const auto finished = [&](int which) { return epilogue_.finish({}, 0, 0, sums.get(which), {}, {}); };
  return task_.halves() ? apply_gate(task_.gate, finished(index), finished(index + sums.size() / 2)) : finished(index);
}

void UprightOutput::store(const GroupedTile& tile, const ir::Registers& sums) const {
  const Value lane = fresh_lane(b_);
  const auto byte_of = [&](Value row, Value piece) {
    return ((b_.warp() * kRows + row) * kPieces + (piece ^ row % 8)) * kPieceBytes;
  };
  const int columns = task_.tile_columns();
  for (int first = 0; first < columns; first += kScaleBlock) {
    for (int piece = 0; piece < kPieces; piece += 2) {
      Values cells;
      for (int index = first / 2 + 4 * piece; cells.size() < 4; index += 2)
        cells.push_back(pack(rounded_type(task_), result(sums, index), result(sums, index + 1)));
      b_.store_matrix(slabs_, byte_of(lane % kRows, lane / kRows + piece), cells, false);
    }
    b_.sync_warp();
    std::vector<Values> loaded;
    for (int row = 0; row < kRows; row += 32 / kPieces)
      loaded.push_back(b_.load(slabs_, byte_of(lane / kPieces + row, lane % kPieces), kPieceBytes, ir::Type::i32));
    b_.sync_warp();
    b_.could_be_left_out("the lanes meet again before the next stmatrix");
    for (int pass = 0; pass < std::ssize(loaded); ++pass) {
      const Value down = b_.warp() * kRows + lane / kPieces + pass * (32 / kPieces);
      store_piece(b_, task_, tile.first_row + down, tile.number * columns + lane % kPieces * kPiece + first,
                  loaded[pass], down < tile.rows);
    }
  }
}

}  // namespace kw::recipe
