// The list of a grouped product's tiles, which one launch makes on the device from the real sizes of the groups.
//
// A group's rows are cut into *bands* of `group_m` tiles. The blocks that run together take all of a band's tiles with
// a few columns, so they read each weight at the same time, and once from memory.
#pragma once

#include "ir/builder.hpp"
#include "ir/plan.hpp"

namespace kw::recipe {

/// Its words, as one kernel sees them. There is an entry for each row of tiles.
class TileList {
 public:
  TileList(ir::Builder& b, const ir::Tensor& words) : b_(b), words_(b.global(words)) {}

  /// Enough entries for any sizes of the groups.
  static ir::Expr most_entries(const ir::Expr& rows, int tile_rows);
  static ir::Tensor allocate(ir::Plan& plan, const ir::Expr& rows, int tile_rows);

  struct Totals {
    ir::Value entries;
    ir::Value rows;
  };

  /// All of a band's entries are alike.
  struct Band {
    ir::Value matrix;
    ir::Value first_row;
    ir::Value rows;
    ir::Value first_entry;
  };

  [[nodiscard]] Totals totals() const;

  /// A warp holds a band in one register, a word in each of its first lanes.
  [[nodiscard]] ir::Value band_of(ir::Value entry, ir::Value wanted) const;
  static Band gathered(ir::Builder& b, ir::Value words);

  void set(const Totals& totals, ir::Value when) const;

  /// For a whole warp, each of whose lanes has a group, which may be empty.
  void add_groups(const Band& group, int tile_rows) const;

 private:
  ir::Builder& b_;
  ir::Global words_;
};

}  // namespace kw::recipe
