// One operand's block scales in each stage of a ring. A warp copies them word by word, so any strides will do.
#pragma once

#include "tile/operand.hpp"

namespace kw::tile {

class ScaleTiles {
 public:
  struct Shape {
    int outer;
    int granule;  // Rows that share an entry. A tile starts on a multiple of it, and it divides the scales' blocks.
    int blocks;   // Along the depth of one stage.
    int stages;
    int outer_read = 0;     // Rows whose entries are read, if more than `outer`. The extra ones are undefined.
    bool overhangs = true;  // A tile may reach past the last row.
  };

  ScaleTiles(ir::Builder& b, const ScaleOperand& operand, Shape shape);

  [[nodiscard]] int granule() const { return shape_.granule; }

  /// Where a lane's next scales lie. The offset is carried from step to step: beside running wgmmas, 64-bit products
  /// are slow enough to hold up the whole ring.
  struct Source {
    ir::Registers offset;
    ir::Value rows_left;
  };

  /// For the tile whose first row is given.
  [[nodiscard]] Source aim(ir::Value plane, ir::Value outer, ir::Value first_step) const;

  /// The same for a tile whose second half starts at another row. It has 32 entries at most.
  [[nodiscard]] Source aim_at_halves(ir::Value plane, ir::Value first, ir::Value second) const;

  /// For lanes that each bring one entry, from any row of the scales.
  void gather(ir::Value stage, ir::Value entry, ir::Value row, ir::Value step, ir::Value wanted) const;

  /// For a whole warp. Starts the copies of the source's next step. Scales outside the operand become 0.
  void copy(ir::Value stage, const Source& source, ir::Value step) const;

  /// `count` entries, from a multiple of that on.
  [[nodiscard]] ir::Values read(ir::Value stage, ir::Value block, const ir::Operand& entry, int count,
                                ir::Type type) const;

 private:
  ir::Builder& b_;
  const ScaleOperand& operand_;
  Shape shape_;
  int entries_;
  int pitch_;  // Bytes between blocks.
  ir::Shared buffer_;
};

}  // namespace kw::tile
