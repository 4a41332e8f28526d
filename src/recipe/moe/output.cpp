#include "recipe/moe/output.hpp"

#include <algorithm>

#include "recipe/common/activation.hpp"
#include "recipe/common/fresh_lane.hpp"
#include "recipe/gemm/convert/quantise.hpp"
#include "recipe/moe/stores.hpp"

namespace kw::recipe {
namespace {

using ir::Type;
using ir::Value;
using ir::Values;

constexpr int kPieceBytes = 2 * kPiece;
constexpr int kBarrierOfGates = 1;
constexpr int kFirstTeamBarrier = 2;

}  // namespace

GroupedOutput::GroupedOutput(ir::Builder& b, const GroupedTask& task)
    : b_(b),
      task_(task),
      epilogue_(b, task.gemm.out, Epilogue::Fewer::columns),
      type_(rounded_type(task)),
      has_slabs_(is_16_bit(type_) && task.gemm.out.whole_bytes == kPieceBytes),
      team_(task.d_scales ? task.consumers() : 4),
      slab_rows_(std::min(task.config().tile.m, gated_blocks() * strips_of_a_block() > 2 ? 16 : 32)) {
  if (has_slabs_) slabs_ = b.shared("slabs", int64_t{2} * slab_rows_ * task_.tile_columns() * 2, 128);
  if (task.gates_apart()) ups_ = b.shared("ups", int64_t{2} * task.config().tile.m * task.tile_columns() * 4, 4);
}

int GroupedOutput::held_registers(const GroupedTask& task) {
  const Destination& out = task.gemm.out;
  return (out.row_scales ? ceil_div(task.config().tile.m, 32) : 0) + static_cast<int>(out.tensor_scales.size()) +
         (out.scale_of_all_rows ? 1 : 0) + 2 * task.blocks() * ((out.bias ? 1 : 0) + (out.column_scales ? 1 : 0));
}

int GroupedOutput::strips_of_a_block() const { return task_.gate == Activation::swiglu_oai ? 1 : 2; }
int GroupedOutput::gated_blocks() const { return task_.halves() ? 1 : task_.blocks(); }

void GroupedOutput::begin() {
  if (has_slabs_) slab_ = b_.counter("slab", 0);
  if (task_.gates_apart()) turn_ = b_.counter("turn", 0);
}

void GroupedOutput::fetch_terms(const GroupedTile& tile) {
  epilogue_.load_shared_terms(tile.matrix);
  columns_.clear();
  for (int i = 0; i < 2 * task_.blocks(); ++i) {
    const Value row = task_.first_weight(b_, tile.number, i / 2) + b_.warp() * 16 + b_.lane() / 4 + i % 2 * 8;
    columns_.push_back(epilogue_.load_column(tile.matrix, row, /*within_tile=*/true));
  }
  row_scales_.clear();
  const std::optional<tile::ScaleOperand>& scales = task_.gemm.out.row_scales;
  for (int first = 0; scales && first < task_.config().tile.m; first += 32) {
    const Value wanted = b_.lane() + first < tile.rows;
    const Value source = task_.sources.of(b_, tile.first_row + b_.lane() + first, wanted);
    row_scales_.push_back(
        b_.load(b_.global(scales->tensor), widen(source) * scales->row_step(b_), 4, Type::f32, wanted)[0]);
  }
}

// A sum's index counts as wgmma's do.
Value GroupedOutput::finished(const Sums& sums, int block, int index) const {
  const int row = index / 4 * 8 + index % 2;
  const Value row_scale =
      row_scales_.empty() ? Value() : b_.exchange(row_scales_[row / 32], lane_ ^ (lane_ % 4 * 2 + row % 32));
  return epilogue_.finish({}, 0, 0, sums[block].get(index), columns_[2 * block + index / 2 % 2], row_scale);
}

// The warpgroups take two buffers by turns.
Value GroupedOutput::byte_of_up(int index) const {
  return ((turn_.get() * (task_.config().tile.m / 2) + index) * 128 + b_.warp() % 4 * 32 + lane_) * 4;
}

// Of the strip's column lane / 4, in the tile's row 8 x `eight_rows` + 2 (lane % 4) + `which`.
Value GroupedOutput::result(const Sums& sums, int block, int strip, int eight_rows, int which) const {
  const Value lane = lane_;
  const int first = 4 * eight_rows + which;
  if (task_.gate != Activation::swiglu_oai) {
    const int index = first + 2 * strip;
    if (task_.gates_apart())
      return apply_gate(task_.gate, own_[index], b_.load(ups_, byte_of_up(index), 4, Type::f32)[0]);
    const Value own = finished(sums, block, index);
    return task_.halves() ? apply_gate(task_.gate, own, finished(sums, 1, index)) : own;
  }

  // Column c needs rows 2c and 2c + 1 of the warp's 16. Each lane has row g and row g + 8, and gives one at a time.
  const Value low = finished(sums, block, first);
  const Value high = finished(sums, block, first + 2);
  const Value odd = not_equal(lane & 4, 0);
  const Value late = not_equal(lane & 16, 0);
  const Value partner = lane ^ ((lane / 4 * 2 % 8 + lane / 16) * 4 + lane % 4);
  const Value one = b_.exchange(select(odd, high, low), partner);
  const Value other = b_.exchange(select(odd, low, high), partner ^ 4);
  return apply_gate(task_.gate, select(late, other, one), select(late, one, other));
}

// In the team's slab at hand. Eight rows of one piece fall into different banks.
Value GroupedOutput::byte_of(Value row, Value piece) const {
  const int pieces = slab_row_pieces();
  const int swizzled = std::min(pieces, 8);
  const Value slab = b_.warp() / team_ * 2 + slab_.get();
  return ((slab * slab_rows_ + row) * pieces + (piece ^ row * swizzled / 8 % swizzled)) * kPieceBytes;
}

void GroupedOutput::fill_slab(const Sums& sums, int first, int rows) const {
  const int strips = strips_of_a_block();
  for (int block = 0; block < gated_blocks(); ++block) {
    for (int strip = 0; strip < strips; ++strip) {
      Values cells;
      for (int eight_rows = first / 8; eight_rows < (first + rows) / 8; ++eight_rows) {
        const Value even = result(sums, block, strip, eight_rows, 0);
        cells.push_back(pack(type_, even, result(sums, block, strip, eight_rows, 1)));
      }
      const Value piece = b_.warp() % team_ * strips + (block * team_ * strips + strip);
      b_.store_matrix(slabs_, byte_of(lane_ % rows, piece), cells, true);
    }
  }
}

void GroupedOutput::empty_slab(const GroupedTile& tile, int first, int rows) const {
  const int pieces = slab_row_pieces();
  const int run = team_ * strips_of_a_block();  // The team's pieces of one block.
  const Value thread = b_.warp() % team_ * 32 + lane_;
  const Value piece = thread % pieces;
  const Value in_tile = piece / run * (run * task_.consumers() / team_) + b_.warp() / team_ * run + piece % run;
  const Value column = tile.number * task_.tile_columns() + in_tile * kPiece;
  const int together = 32 * team_ / pieces;
  std::vector<Values> loaded;
  for (int down = 0; down < rows; down += together)
    loaded.push_back(b_.load(slabs_, byte_of((thread / pieces + down) % rows, piece), kPieceBytes, Type::i32));

  for (int pass = 0; pass < std::ssize(loaded); ++pass) {
    const Value down = thread / pieces + (first + pass * together);
    store_piece(b_, task_, tile.first_row + down, column, loaded[pass], down < tile.rows);
  }
}

void GroupedOutput::store_elements(const GroupedTile& tile, const Sums& sums, int first, int rows) const {
  const int strips = strips_of_a_block();
  for (int unit = 0; unit < gated_blocks() * strips; ++unit) {
    const int block = unit / strips;
    const Value strip = b_.warp() * strips + (block * task_.consumers() * strips + unit % strips);
    const Value column = tile.number * task_.tile_columns() + strip * 8 + lane_ / 4;
    for (int pair = first / 4; pair < (first + rows) / 4; ++pair) {
      const Value value = result(sums, block, unit % strips, pair / 2, pair % 2);
      const Value down = lane_ % 4 * 2 + (pair / 2 * 8 + pair % 2);
      b_.store(b_.global(task_.d), offset_in(b_, task_.d, tile.first_row + down, column), bytes_of(type_),
               {is_16_bit(type_) ? pack(type_, value, value) : value},
               (down < tile.rows) & (column < b_.parameter("columns", task_.d.columns)));
    }
  }
}

void GroupedOutput::store(const GroupedTile& tile, const Sums& sums) {
  lane_ = fresh_lane(b_);
  if (!task_.gates_apart()) return store_results(tile, sums);
  own_.clear();
  for (int index = 0; index < sums[0].size(); ++index) own_.push_back(finished(sums, 0, index));
  b_.when(not_equal(b_.warp() / 4, 0), [&] {
    for (int index = 0; index < sums[0].size(); ++index) b_.store(ups_, byte_of_up(index), 4, {own_[index]});
  });
  b_.sync_warps(kBarrierOfGates, task_.consumers());
  b_.when(equal(b_.warp() / 4, 0), [&] { store_results(tile, sums); });
  turn_.set(turn_.get() ^ 1);
}

void GroupedOutput::store_results(const GroupedTile& tile, const Sums& sums) const {
  const int all = task_.config().tile.m;
  for (int first = 0; first < all; first += slab_rows_) {
    const int rows = std::min(slab_rows_, all - first);
    const auto store_rows = [&] {
      if (!has_slabs_) return store_elements(tile, sums, first, rows);
      fill_slab(sums, first, rows);
      b_.sync_warps(b_.warp() / team_ + kFirstTeamBarrier, team_);
      empty_slab(tile, first, rows);
      slab_.set(slab_.get() ^ 1);
    };
    if (first == 0) {
      store_rows();
    } else {
      b_.when(with_slack(first < tile.rows, {.if_raised = "rows past the tile's last are masked"}), store_rows);
    }
  }
}

}  // namespace kw::recipe
