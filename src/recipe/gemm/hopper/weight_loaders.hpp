// Warps that bring W to shared memory through their registers, so that no call has to copy it first. They take what the
// copy engine cannot: rows that are not aligned to 16 bytes, transposed bytes, and any part of aiter's layout.
#pragma once

#include "recipe/gemm/decode/code_rows.hpp"
#include "recipe/gemm/hopper/loader_shares.hpp"
#include "recipe/gemm/task.hpp"
#include "tile/ring.hpp"

namespace kw::recipe {

/// W as loaders leave it in shared memory: in plain rows, which run along K unless its elements have 16 bits.
inline tile::MatrixOperand as_loaded(const tile::MatrixOperand& w) {
  return {.tensor = w.tensor, .transposed = w.transposed && is_16_bit(w.tensor.type)};
}

/// Stages in shared memory, each a run of boxes whose rows have the copy engine's swizzle.
struct SwizzledBoxes {
  ir::Shared buffer;
  int tile_bytes;
  int row_bytes;  // Of a box.
};
inline SwizzledBoxes boxes_of(const CodeRows& w) { return {w.buffer(), w.tile_bytes(), w.box_bytes()}; }
inline SwizzledBoxes boxes_of(const tile::SwizzledTiles& w) {
  return {w.buffer(), w.tile_bytes(), tile::SwizzledTiles::kRowBytes};
}

class WeightLoaders {
 public:
  /// `loader` numbers this warp among them.
  WeightLoaders(ir::Builder& b, const GemmTask& task, const LoaderShares& shares, ir::Value loader, SwizzledBoxes to);

  /// Brings the first steps into L2. That is coherent, so the previous kernel may still be writing W.
  void prefetch_start(const Work& work) const;

  /// Fills a stage for each step. What lies outside W becomes zeros. `also` comes as soon as the stage is free.
  void load(const Work& work, const tile::Ring::Cursor& cursor,
            const std::function<void(ir::Value stage, ir::Value step)>& also) const;

 private:
  /// A place in W as it is stored. Columns count units of storage.
  struct Place {
    ir::Value plane;
    ir::Value row;
    ir::Value column;
    bool masked = true;  // Or else the whole tile is known to lie inside W.

    [[nodiscard]] Place moved(ir::Value down, ir::Value across) const {
      return {plane, row + down, column + across, masked};
    }
  };

  [[nodiscard]] Place corner_of(const Work& work, ir::Value step) const;
  [[nodiscard]] ir::Value rows() const;
  [[nodiscard]] ir::Value columns() const;
  [[nodiscard]] int steps_ahead() const;
  void prefetch(const Work& work, ir::Value step) const;

  using Runs = std::vector<ir::Values>;  // The pieces of each `lane_bytes` that a lane takes of a row.
  [[nodiscard]] std::vector<Runs> load_rows(const Place& first, int count, int rows_between, int runs) const;
  [[nodiscard]] ir::Values joined(const ir::Values& pieces) const;
  [[nodiscard]] ir::Value destination(ir::Value stage, ir::Value row, ir::Value byte) const;
  void copy_rows(const Place& corner, ir::Value batch, ir::Value stage) const;
  void transpose_cells(const Place& corner, ir::Value batch, ir::Value stage) const;

  ir::Builder& b_;
  const GemmTask& task_;
  const tile::MatrixOperand& w_;
  LoaderShares shares_;
  ir::Value loader_;
  SwizzledBoxes to_;
  int size_;  // Of a unit.
};

}  // namespace kw::recipe
