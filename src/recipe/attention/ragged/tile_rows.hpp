#pragma once

#include "recipe/attention/ragged/schedule.hpp"
#include "recipe/attention/softmax.hpp"

namespace kw::recipe {

/// Where a row of a tile lies in Q and in O.
class TileRows {
 public:
  TileRows(ir::Builder& b, const AttentionTask& task, const ScheduleWords::Tile& tile, ir::Value head);

  struct Row {
    ir::Value exists;
    ir::Value query;  // Within its sequence.
    ir::Value head;
  };

  /// One that does not exist stands in the place of the sequence's last.
  [[nodiscard]] Row at(ir::Value within_tile) const;

  [[nodiscard]] ir::Value count() const { return rows_of(b_, task_, tile_); }

  [[nodiscard]] ir::Value start_in(const HeadTensor& tensor, const Row& row) const;

  /// Gives the row's result its sink. `reports`, if there is one, picks the lane that stores its LSE.
  [[nodiscard]] ir::Value final_factor(const Row& row, RowResult result, ir::Value reports) const;

 private:
  ir::Builder& b_;
  const AttentionTask& task_;
  ScheduleWords::Tile tile_;
  ir::Value head_;
  tile::Divisor group_;
};

}  // namespace kw::recipe
