// From an f32 sum to an element of D: alpha, C, bias, activation, rounding and masks. Every family ends in this.
#pragma once

#include "recipe/gemm/task.hpp"

namespace kw::recipe {

class Epilogue {
 public:
  Epilogue(ir::Builder& b, const Destination& out);

  /// A lane's first element. Its others are named by constant steps down and across from it.
  struct Cursor {
    ir::Value rows_left;
    ir::Value columns_left;
    ir::Value in_d;
    ir::Value in_c;
  };

  /// Columns from `column_end` on, if it is given, are masked like those past the edge.
  [[nodiscard]] Cursor at(ir::Value plane, ir::Value row, ir::Value column, ir::Value column_end = {},
                          ir::Slack slack = {}) const;

  /// No value if there is no bias; 0 past the edge.
  [[nodiscard]] ir::Value load_bias(ir::Value column, bool within_tile = false) const;

  [[nodiscard]] ir::Value finish(const Cursor& cursor, int down, int across, ir::Value sum, ir::Value bias) const;

  /// Rounds and stores neighbours in a row, with the widest stores that D's alignment allows. The first must lie on
  /// a multiple of their number.
  void store(const Cursor& cursor, int down, int across, const ir::Values& values) const;

  /// Stores `bytes` of elements that are rounded and packed already.
  void store_words(const Cursor& cursor, int down, int across, int bytes, const ir::Values& words) const;

  /// `finish` and `store` for one fragment whose first element is `down` and `across` from the cursor.
  /// `bias_at(across)` gives a column's bias.
  void store_fragment(const Cursor& cursor, int down, int across, const LaneMap& map, const ir::Registers& sums,
                      int first, const std::function<ir::Value(int)>& bias_at) const;

 private:
  [[nodiscard]] ir::Value leading(const ir::Tensor& tensor) const;
  [[nodiscard]] ir::Value inside(const Cursor& cursor, int down, int across, int vector) const;
  [[nodiscard]] ir::Value load_float(const ir::Tensor& tensor, ir::Value offset, ir::Value wanted) const;

  ir::Builder& b_;
  const Destination& out_;
};

}  // namespace kw::recipe
