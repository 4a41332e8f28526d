#include "recipe/gemm/specialised_output.hpp"

#include <algorithm>

#include "recipe/gemm/families.hpp"
#include "tile/fragment.hpp"

namespace kw::recipe {

using ir::Registers;
using ir::Type;
using ir::Value;
using ir::Values;

SpecialisedOutput::SpecialisedOutput(ir::Builder& b, const GemmTask& task, int blocks)
    : b_(b),
      task_(task),
      epilogue_(b, task.out),
      map_(warpgroup_instruction(task, task.config.tile.n).sum),
      blocks_(blocks),
      deferred_(task.config.schedule == Schedule::defer) {
  if (task.out.bias) bias_ = b.shared("bias", int64_t{task.config.waves.count()} / 4 * 4 * task.config.tile.n, 8);
}

std::vector<SpecialisedOutput::Slab> SpecialisedOutput::slabs() const {
  const int width = task_.config.tile.n;
  std::vector<Slab> all;
  for (int block = 0; block < blocks_; ++block) {
    for (int column = 0; column < width; column += SlabStore::kColumns) {
      all.push_back({block, column, std::min(SlabStore::kColumns, width - column)});
    }
  }
  return all;
}

int64_t SpecialisedOutput::place_slots(int64_t offset, int64_t room) {
  if (task_.out.d.type == DataType::f32) return offset;
  const int warps = task_.config.waves.count();
  const int64_t slots = std::clamp<int64_t>(room / warps / SlabStore::kSlotBytes, 1, std::ssize(slabs()));
  slab_store_.emplace(
      b_, task_, warps, static_cast<int>(slots), offset,
      task_.config.cluster_parts() > 1 ? std::optional(static_cast<int>(slabs().size())) : std::nullopt);
  return offset + b_.declared().buffers.back().bytes;
}

void SpecialisedOutput::prefetch_maps() const {
  if (slab_store_) slab_store_->prefetch_maps();
}

void SpecialisedOutput::begin(Value warp, Value first_row) {
  warp_ = warp;
  first_row_ = first_row;
  if (slab_store_) slab_store_->begin(warp);
  if (!deferred_) return;
  for (const Slab& slab : slabs()) waiting_.push_back(b_.registers("waiting", Type::i32, slab.width / 4));
  waiting_plane_ = b_.counter("waiting_plane", 0);
  waiting_row_ = b_.counter("waiting_row", 0);
  waiting_column_ = b_.counter("waiting_column", 0);
  stored_slabs_ = b_.counter("stored_slabs", std::ssize(waiting_));
}

Values SpecialisedOutput::fetch_bias(const Work& work) const {
  Values fetched;
  for (int first = 0; task_.out.bias && first < task_.config.tile.n; first += 128) {
    fetched.push_back(epilogue_.load_bias(work.column + thread() + first));
  }
  return fetched;
}

void SpecialisedOutput::share_bias(const Values& fetched) const {
  if (fetched.empty()) return;
  const Value barrier = warp_ / 4 + kFirstBarrier;
  // A slower warp may still be reading the bias of the tile before, unless there was none or they have met since.
  if (task_.config.cluster_parts() == 1 && task_.config.schedule != Schedule::pingpong) b_.sync_warps(barrier, 4);
  int first = 0;
  for (const Value value : fetched) {
    const Value column = thread() + first;
    b_.store(bias_, bias_slot() + column * 4, 4, {value},
             first + 128 > task_.config.tile.n ? column < task_.config.tile.n : Value());
    first += 128;
  }
  b_.sync_warps(barrier, 4);
}

// Gives the bias of a column, counted from the lane's first. It reads pairs, and keeps the latest.
std::function<Value(int)> SpecialisedOutput::bias_reader() const {
  const Value start = bias_slot() + tile::lane_position(b_, map_).column * 4;
  return [this, start, held = -1, pair = Values()](int column) mutable {
    if (!task_.out.bias) return Value();
    if (held != column / 2) pair = b_.load(bias_, start + column / 2 * 8, 8, Type::f32);
    held = column / 2;
    return pair[column % 2];
  };
}

void SpecialisedOutput::store(const Work& work, const std::vector<Registers>& sums) {
  const tile::Position<Value> lane = tile::lane_position(b_, map_);
  const Value row = work.row + first_row_;
  const Epilogue::Cursor cursor = epilogue_.at(work.plane, row + lane.row, work.column + lane.column);
  const std::function<Value(int)> bias_at = bias_reader();
  if (!slab_store_) {
    for (int block = 0; block < blocks_; ++block)
      epilogue_.store_fragment(cursor, 64 * block, 0, map_, sums[block], 0, bias_at);
    return;
  }

  const auto finished = [&](int block, int index) {
    const auto [down, across] = tile::element_position(map_, index);
    const Value bias = bias_at(across);
    return epilogue_.finish(cursor, 64 * block + down, across, sums[block].get(index), bias);
  };
  size_t number = 0;
  for (const Slab& slab : slabs()) {
    Values cells;
    for (int index = slab.column / 2; index < (slab.column + slab.width) / 2; index += 2) {
      const Value left = finished(slab.block, index);
      const Value right = finished(slab.block, index + 1);
      cells.push_back(pack(task_.out.d.type, left, right));
      if (deferred_) waiting_[number].set(static_cast<int>(cells.size()) - 1, cells.back());
    }
    if (!deferred_) slab_store_->store(cells, work.plane, row + 64 * slab.block, work.column + slab.column);
    ++number;
  }
  if (!deferred_) return;
  waiting_plane_.set(work.plane);
  waiting_row_.set(row);
  waiting_column_.set(work.column);
  stored_slabs_.set(0);
}

void SpecialisedOutput::store_deferred_slab(int first) {
  if (!deferred_ || !slab_store_) return;
  const Value next = stored_slabs_.get();
  b_.when(not_equal(next, std::ssize(waiting_)), [&] {
    const std::vector<Slab> all = slabs();
    for (int number = first; number < std::ssize(all); ++number) {
      b_.when(equal(next, number), [&] {  // Registers need constant indices.
        Values cells;
        for (int i = 0; i < all[number].width / 4; ++i) cells.push_back(waiting_[number].get(i));
        slab_store_->store(cells, waiting_plane_.get(), waiting_row_.get() + 64 * all[number].block,
                           waiting_column_.get() + all[number].column);
      });
    }
    stored_slabs_.set(next + 1);
  });
}

void SpecialisedOutput::store_all_deferred(int first) {
  if (first >= std::ssize(waiting_)) return;
  b_.loop(stored_slabs_.get(), std::ssize(waiting_), 1, [&](Value /*slab*/) {
    b_.note_loop_slack({.if_raised = "a round with no slab waiting does nothing"});
    store_deferred_slab(first);
  });
}

void SpecialisedOutput::end() {
  store_all_deferred(0);
  if (slab_store_) slab_store_->end();
}

}  // namespace kw::recipe
