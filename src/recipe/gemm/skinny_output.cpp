#include "recipe/gemm/skinny_output.hpp"

#include <utility>

#include "recipe/gemm/families.hpp"
#include "tile/fragment.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Value;
using ir::Values;

// A patch is 16 rows of D by a warp's 16 columns. A warp turns a few at a time through shared memory.
constexpr int kPatchBytes = 16 * 16 * 2;
constexpr int kPatchesTogether = 4;

}  // namespace

SkinnyOutput::SkinnyOutput(ir::Builder& b, const GemmTask& task, int blocks)
    : b_(b),
      task_(task),
      config_(task.config),
      map_(warpgroup_instruction(task, config_.tile.m).sum),
      epilogue_(b, task.out),
      blocks_(blocks),
      storers_(std::min(config_.waves.n, ceil_div(config_.tile.n, 16))) {}

int SkinnyOutput::held_registers(const GemmTask& task, int blocks) {
  const Destination& out = task.out;
  const int of_rows = out.row_scales && out.row_scales->block_rows > 0 ? task.config.tile.m / 4 : 0;
  return of_rows + 2 * blocks * ((out.bias ? 1 : 0) + (out.column_scales ? 1 : 0));
}

int SkinnyOutput::patch_slots() const { return std::min(kPatchesTogether, ceil_div(config_.tile.m, 16)); }

bool SkinnyOutput::stores_patches() const {
  return is_16_bit(task_.out.d.type) && task_.out.whole_bytes == 16 && config_.tile.m > 8;
}

void SkinnyOutput::place_patches() {
  if (stores_patches()) patches_ = b_.shared("patches", int64_t{storers_} * patch_slots() * kPatchBytes, 128);
}

// The first of the 16 columns of D that this warp holds in its block number `block`.
Value SkinnyOutput::first_column(const Work& work, int block) const {
  return work.column + warp_ * 16 + block * 16 * config_.waves.n;
}

void SkinnyOutput::fetch_terms(const Work& work, Value warp) {
  warp_ = warp;
  const tile::Position<Value> lane = tile::lane_position(b_, map_);
  for (int i = 0; i < 2 * blocks_; ++i)
    columns_.push_back(epilogue_.load_column(work.matrix, first_column(work, i / 2) + lane.row + i % 2 * 8));
  const bool one_for_all = task_.out.row_scales && task_.out.row_scales->block_rows == 0;
  for (int i = 0; i < config_.tile.m / 4; ++i) {
    const int down = i / 2 * 8 + i % 2;
    row_scales_[down] =
        one_for_all && i > 0 ? row_scales_[0] : epilogue_.load_row_scale(work.matrix, work.row + lane.column + down);
  }
}

void SkinnyOutput::store(const Work& work, const std::vector<Registers>& sums) {
  for (int block = 0; block < blocks_; ++block) store_block(work, block, sums[block]);
}

void SkinnyOutput::store_block(const Work& work, int block, const Registers& sums) {
  const Value column = first_column(work, block);
  const Value column_end = ragged() ? work.column + config_.tile.n : Value();
  const tile::Position<Value> lane = tile::lane_position(b_, map_);
  const Epilogue::Cursor cursor = epilogue_.at(work.plane, work.row + lane.column, column + lane.row, column_end);
  Values cells;
  Value held;
  for (int index = 0; index < sums.size(); ++index) {
    const auto [across, down] = tile::element_position(map_, index);
    const Value value =
        epilogue_.finish(cursor, down, across, sums.get(index), columns_[2 * block + across / 8], row_scales_[down]);
    if (!stores_patches()) {
      epilogue_.store(cursor, down, across, {value});
    } else if (index % 2 == 1) {
      cells.push_back(pack(task_.out.d.type, held, value));
    }
    held = value;
  }
  if (stores_patches()) store_patches(cells, work, column, column_end);
}

// A transposing matrix store gives each lane eight neighbours in a row of D, and so one 16-byte store a patch.
void SkinnyOutput::store_patches(const Values& cells, const Work& work, Value column, Value column_end) {
  const Value lane = b_.lane();
  const Value slots = warp_ * (patch_slots() * kPatchBytes) + lane * 16;
  const Value lane_row = lane / 16 * 8 + lane % 8;
  const Epilogue::Cursor cursor =
      epilogue_.at(work.plane, work.row + lane_row, column + lane / 8 % 2 * 8, column_end, {.unit = 8});
  const int patches = ceil_div(config_.tile.m, 16);
  for (int first = 0; first < patches; first += patch_slots()) {
    const int count = std::min(patch_slots(), patches - first);
    const auto whole = [&](int i) { return 16 * (first + i + 1) <= config_.tile.m; };
    if (std::exchange(patches_used_, true)) b_.sync_warp();
    for (int i = 0; i < count; ++i) {
      const auto begin = cells.begin() + std::ptrdiff_t{4} * (first + i);
      b_.store_matrix(patches_, slots + i * kPatchBytes, {begin, begin + (whole(i) ? 4 : 2)}, true);
    }
    b_.sync_warp();
    std::vector<Values> rows;
    rows.reserve(count);
    for (int i = 0; i < count; ++i) rows.push_back(b_.load(patches_, slots + i * kPatchBytes, 16, ir::Type::i32));
    for (int i = 0; i < count; ++i) {
      Epilogue::Cursor masked = cursor;
      const ir::Slack slack{.if_lowered = config_.tile.n == 8 ? "lane 15 holds columns past the tile" : nullptr};
      if (!whole(i)) masked.rows_left = select(with_slack(lane < 16, slack), cursor.rows_left, 0);
      epilogue_.store_words(masked, 16 * (first + i), 0, 16, rows[i]);
    }
  }
}

}  // namespace kw::recipe
