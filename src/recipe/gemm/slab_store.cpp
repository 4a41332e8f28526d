#include "recipe/gemm/slab_store.hpp"

namespace kw::recipe {
namespace {

using ir::Value;
using ir::Values;

constexpr int kRows = 16;

// The byte of an element in a slot. Whole slabs have the copy engine's 128-byte swizzle.
Value byte_of(Value row, Value chunk, int width) {
  return row * (width * 2) + (width == SlabStore::kColumns ? chunk ^ row % 8 : chunk) * 16;
}

}  // namespace

SlabStore::SlabStore(ir::Builder& b, const GemmTask& task, int warps, int slots, int64_t offset,
                     std::optional<int> only_slabs)
    : b_(b),
      epilogue_(b, task.out),
      by_engine_(task.out.whole_bytes == 16),
      planes_(task.batched),
      lanes_meet_between_tiles_(task.out.has_column_terms() || task.scales ||
                                task.config.schedule == Schedule::pingpong),
      slots_(by_engine_ ? slots : 1),
      only_slabs_(only_slabs),
      buffer_(b.shared_at("slabs", offset, int64_t{warps} * slots_ * kSlotBytes)) {
  if (!by_engine_) return;
  const int width = task.config.tile.n;
  const int rank = planes_ ? 3 : 2;
  if (width >= kColumns) whole_map_ = b.map(task.out.d, rank, kColumns, kRows, 2 * kColumns);
  if (width % kColumns != 0) tail_map_ = b.map(task.out.d, rank, width % kColumns, kRows, 0);
}

void SlabStore::prefetch_maps() const {
  for (const ir::Map map : {whole_map_, tail_map_}) {
    if (map.index != ir::kNone) b_.map_prefetch(map);
  }
}

void SlabStore::begin(Value warp) {
  first_slot_ = warp * slots_;
  next_slot_ = b_.counter("slot", 0);
}

void SlabStore::store(const Values& cells, Value plane, Value row, Value column) {
  const auto width = static_cast<int>(cells.size()) * 4;
  const Value turn = next_slot_.get();
  const Value slot = (first_slot_ + turn) * kSlotBytes;
  next_slot_.set(select(equal(turn, slots_ - 1), 0, turn + 1));
  // A store is committed if its slot will be needed again, and awaited when it is.
  const int number = stored_++;
  const int last_committed = only_slabs_ ? std::min(number, *only_slabs_ - slots_ - 1) : number;
  if (!only_slabs_ || number >= slots_) {
    if (by_engine_) b_.store_wait(std::min(number - 1, last_committed) - (number - slots_));
    b_.sync_warp();
    if (!by_engine_ && lanes_meet_between_tiles_)
      b_.could_be_left_out("before a tile's first slab, its lanes have just met");
  }

  const Value lane = b_.lane();
  for (int chunk = 0; chunk < width / 8; chunk += 2) {
    const auto first = cells.begin() + std::ptrdiff_t{2} * chunk;
    const Values pair(first, first + (chunk + 1 < width / 8 ? 4 : 2));
    b_.store_matrix(buffer_, slot + byte_of(lane % kRows, lane / kRows + chunk, width), pair, false);
  }

  if (by_engine_) b_.proxy_fence();
  b_.sync_warp();
  if (!by_engine_) {
    copy_by_lanes(slot, width, plane, row, column);
    return;
  }
  b_.one_lane([&] {
    b_.tensor_store(width == kColumns ? whole_map_ : tail_map_,
                    planes_ ? Values{column, row, plane} : Values{column, row}, buffer_, slot);
    if (last_committed == number) b_.store_commit();
  });
}

// One element a lane, along a row: at any alignment a warp's store then touches only three sectors.
void SlabStore::copy_by_lanes(Value slot, int width, Value plane, Value row, Value column) const {
  constexpr int kRowsTogether = 4;
  const int lanes = b_.declared().warp_size;
  b_.loop(kRows / kRowsTogether, [&](Value round) {
    const Value top = round * kRowsTogether;
    const Epilogue::Cursor cursor =
        epilogue_.at(plane, row + top, column + b_.lane(), width % lanes != 0 ? column + width : Value());
    std::vector<Values> elements;
    for (int down = 0; down < kRowsTogether; ++down) {
      for (int across = 0; across < width; across += lanes) {
        const Value mine = (b_.lane() + across) % width;
        elements.push_back(
            b_.load(buffer_, slot + byte_of(top + down, mine / 8, width) + mine % 8 * 2, 2, ir::Type::i32));
      }
    }
    auto element = elements.begin();
    for (int down = 0; down < kRowsTogether; ++down) {
      for (int across = 0; across < width; across += lanes) epilogue_.store_words(cursor, down, across, 2, *element++);
    }
  });
}

void SlabStore::end() const {
  if (!by_engine_) return;
  if (only_slabs_) b_.one_lane([&] { b_.store_commit(); });
  b_.store_wait(0);
}

}  // namespace kw::recipe
