// Stores 16-bit results through shared memory, a slab of 16 rows by up to 64 columns at a time. Each warp has slots
// of its own, so no warp waits for another.
#pragma once

#include "recipe/gemm/epilogue.hpp"

namespace kw::recipe {

class SlabStore {
 public:
  static constexpr int kColumns = 64;
  static constexpr int kSlotBytes = 16 * kColumns * 2;

  /// Takes `slots` slots for each of `warps` warps, from byte `offset` of shared memory on.
  /// `only_slabs` is given if each warp stores just that many, with a call of `store` for each.
  SlabStore(ir::Builder& b, const GemmTask& task, int warps, int slots, int64_t offset, std::optional<int> only_slabs);

  /// For one lane.
  void prefetch_maps() const;

  /// Sets up the calling warp, which is number `warp` of those that store.
  void begin(ir::Value warp);

  /// `cells` are the slab's 8x8 cells, two for every eight columns: the upper, then the lower.
  void store(const ir::Values& cells, ir::Value plane, ir::Value row, ir::Value column);

  /// A block must not exit while the copy engine still reads its slots.
  void end() const;

 private:
  void copy_by_lanes(ir::Value slot, int width, ir::Value plane, ir::Value row, ir::Value column) const;

  ir::Builder& b_;
  Epilogue epilogue_;
  bool by_engine_;  // Otherwise D's rows are not aligned enough for it.
  bool planes_;
  bool lanes_meet_between_tiles_;
  int slots_;
  std::optional<int> only_slabs_;
  int stored_ = 0;
  ir::Shared buffer_;
  ir::Map whole_map_;
  ir::Map tail_map_;  // For the last slab of a tile whose width is not a multiple of 64. Not swizzled.
  ir::Value first_slot_;
  ir::Registers next_slot_;
};

}  // namespace kw::recipe
