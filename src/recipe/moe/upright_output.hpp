// The epilogue of an upright grouped product. A warp holds 16 rows of D, and passes 128 columns at a time through a
// slab of its own.
#pragma once

#include "recipe/gemm/epilogue.hpp"
#include "recipe/moe/scheduler.hpp"

namespace kw::recipe {

class UprightOutput {
 public:
  UprightOutput(ir::Builder& b, const GroupedTask& task);

  /// Comes ahead of a tile's main loop.
  void fetch_terms(const GroupedTile& tile) { epilogue_.load_shared_terms(tile.matrix); }
  void store(const GroupedTile& tile, const ir::Registers& sums) const;

 private:
  [[nodiscard]] ir::Value result(const ir::Registers& sums, int index) const;

  ir::Builder& b_;
  const GroupedTask& task_;
  Epilogue epilogue_;
  ir::Shared slabs_;
};

}  // namespace kw::recipe
