// A grouped product's epilogue. A lane's sums are a few rows of W by many rows of A. It finishes and gates them in its
// registers, and a *team* of warps then turns them through a slab of shared memory, and stores whole runs of D's rows.
#pragma once

#include "recipe/gemm/epilogue.hpp"
#include "recipe/moe/scheduler.hpp"

namespace kw::recipe {

class GroupedOutput {
 public:
  GroupedOutput(ir::Builder& b, const GroupedTask& task);

  /// That last through the main loop.
  static int held_registers(const GroupedTask& task);

  /// The rest are for consumers. This one comes before their first tile.
  void begin();

  /// Loads a tile's scales and biases, ahead of its main loop.
  void fetch_terms(const GroupedTile& tile);
  void store(const GroupedTile& tile, const std::vector<ir::Registers>& sums);

 private:
  using Sums = std::vector<ir::Registers>;

  // A *strip* is eight neighbouring columns of D, which one warp holds.
  [[nodiscard]] int strips_of_a_block() const;  // In a warp.
  [[nodiscard]] int gated_blocks() const;
  [[nodiscard]] int slab_row_pieces() const { return gated_blocks() * strips_of_a_block() * team_; }
  [[nodiscard]] ir::Value finished(const Sums& sums, int block, int index) const;
  [[nodiscard]] ir::Value byte_of_up(int index) const;
  [[nodiscard]] ir::Value result(const Sums& sums, int block, int strip, int eight_rows, int which) const;
  [[nodiscard]] ir::Value byte_of(ir::Value row, ir::Value piece) const;

  void store_results(const GroupedTile& tile, const Sums& sums) const;
  void fill_slab(const Sums& sums, int first, int rows) const;
  void empty_slab(const GroupedTile& tile, int first, int rows) const;
  void store_elements(const GroupedTile& tile, const Sums& sums, int first, int rows) const;

  ir::Builder& b_;
  const GroupedTask& task_;
  Epilogue epilogue_;
  DataType type_;  // That results are rounded to.
  bool has_slabs_;
  int team_;  // Warps. The values of one scale must all be in one team.
  int slab_rows_;
  ir::Shared slabs_;
  ir::Registers slab_;  // Each team takes its two slabs by turns.
  ir::Shared ups_;      // These two are for gates that lie apart.
  ir::Registers turn_;

  // Of the tile at hand.
  ir::Value lane_;
  ir::Values own_;  // With gates apart, the finished sums.
  std::vector<Epilogue::Column> columns_;
  ir::Values row_scales_;  // A lane has those of every 32nd row.
};

}  // namespace kw::recipe
