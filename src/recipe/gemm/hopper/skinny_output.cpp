#include "recipe/gemm/hopper/skinny_output.hpp"

#include <utility>

#include "recipe/gemm/hopper/warpgroup.hpp"
#include "tile/fragment.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Value;
using ir::Values;

// A patch is 16 rows of D by a warp's 16 columns. A warp turns a few at a time through shared memory.
constexpr int kPatchBytes = 16 * 16 * 2;
constexpr int kPatchesTogether = 4;
constexpr int kLastBarrier = 15;  // Store groups count down from it, and the sums of teams up from 1.

int storers_in_groups(const Config& config, int group) {
  return std::min(config.waves.n, round_up(ceil_div(config.tile.n, 16), group));
}

// Whole lines reach L2 faster than a warp's own 32 bytes of each row do. But the warps of a store group must finish
// their sums in the same block of a cluster.
int store_group_of(const Config& config) {
  if (config.tile.m < 32) return 1;
  for (const int group : {4, 2}) {
    const int storers = storers_in_groups(config, group);
    const bool has_barriers = storers / group + (config.k_groups > 1 ? storers : 0) <= kLastBarrier;
    if (config.tile.n > 8 * group && storers % (group * config.cluster_parts()) == 0 && has_barriers) return group;
  }
  return 1;
}

}  // namespace

SkinnyOutput::SkinnyOutput(ir::Builder& b, const GemmTask& task, int blocks, bool store_groups)
    : b_(b),
      task_(task),
      config_(task.config),
      map_(warpgroup_instruction(task, config_.tile.m).sum),
      epilogue_(b, task.out, Epilogue::Fewer::columns),
      blocks_(blocks),
      store_group_(store_groups && stores_patches() ? store_group_of(config_) : 1),
      storers_(storers_in_groups(config_, store_group_)),
      patches_used_(config_.persistent != 0) {}

int SkinnyOutput::held_registers(const GemmTask& task, int blocks) {
  const Destination& out = task.out;
  const int of_rows = out.row_scales ? task.config.tile.m / 4 : 0;
  return of_rows + static_cast<int>(out.tensor_scales.size()) +
         2 * blocks * ((out.bias ? 1 : 0) + (out.column_scales ? 1 : 0));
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
  epilogue_.load_shared_terms(work.matrix);
  const tile::Position<Value> lane = tile::lane_position(b_, map_);
  for (int i = 0; i < 2 * blocks_; ++i)
    columns_.push_back(epilogue_.load_column(work.matrix, first_column(work, i / 2) + lane.row + i % 2 * 8));
  for (int i = 0; i < config_.tile.m / 4; ++i) {
    const int down = i / 2 * 8 + i % 2;
    row_scales_[down] = epilogue_.load_row_scale(work.matrix, work.row + lane.column + down);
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

// Of 16 bytes in a store group's patches, which lie side by side. Eight rows of one chunk fall into different banks.
Value SkinnyOutput::byte_of(Value row, Value chunk) const {
  return warp_ / store_group_ * (store_group_ * patch_slots() * kPatchBytes) + row * (32 * store_group_) +
         (chunk ^ row / (4 / store_group_) % (2 * store_group_)) * 16;
}

void SkinnyOutput::meet_store_group() const {
  if (store_group_ == 1) return b_.sync_warp();
  b_.sync_warps(kLastBarrier - warp_ / store_group_, store_group_);
}

// A transposing matrix store lays the sums out as rows of D. The store group then reads them back along those rows, 16
// bytes a lane, so that a store group of four stores whole lines.
void SkinnyOutput::store_patches(const Values& cells, const Work& work, Value column, Value column_end) {
  const Value lane = b_.lane();
  const Value member = warp_ % store_group_;
  const Value written = byte_of(lane / 16 * 8 + lane % 8, member * 2 + lane / 8 % 2);
  const Value lane_row = (member * 32 + lane) / (2 * store_group_);
  const Value chunk = lane % (2 * store_group_);
  const Value read = byte_of(lane_row, chunk);
  const Epilogue::Cursor cursor =
      epilogue_.at(work.plane, work.row + lane_row, column - member * 16 + chunk * 8, column_end, {.unit = 8});
  const int patches = ceil_div(config_.tile.m, 16);
  for (int first = 0; first < patches; first += patch_slots()) {
    const int count = std::min(patch_slots(), patches - first);
    const auto whole = [&](int i) { return 16 * (first + i + 1) <= config_.tile.m; };
    if (std::exchange(patches_used_, true)) meet_store_group();
    for (int i = 0; i < count; ++i) {
      const auto begin = cells.begin() + std::ptrdiff_t{4} * (first + i);
      b_.store_matrix(patches_, written + i * store_group_ * kPatchBytes, {begin, begin + (whole(i) ? 4 : 2)}, true);
    }
    meet_store_group();
    std::vector<Values> rows;
    rows.reserve(count);
    for (int i = 0; i < count; ++i)
      rows.push_back(b_.load(patches_, read + i * store_group_ * kPatchBytes, 16, ir::Type::i32));
    for (int i = 0; i < count; ++i) {
      Epilogue::Cursor masked = cursor;
      if (!whole(i)) masked.rows_left = select(lane_row < 8, cursor.rows_left, 0);
      epilogue_.store_words(masked, 16 * (first + i), 0, 16, rows[i]);
    }
  }
}

}  // namespace kw::recipe
