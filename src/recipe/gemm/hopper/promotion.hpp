// wgmma sums fp8 in 14 bits and truncates, so it sums only a period of K at a time, in scratch registers. Ordinary
// instructions then add each such partial sum, times its block scales if it has any, to the f32 total.
#pragma once

#include "recipe/gemm/task.hpp"
#include "tile/ring.hpp"
#include "tile/scale_tiles.hpp"
#include "tile/swizzled_tiles.hpp"

namespace kw::recipe {

/// Of a block scale's word.
ir::Type scale_type(const Arithmetic& arithmetic);

/// total + partial * one * other, for the scales of A and W in either order.
ir::Value add_scaled(const Arithmetic& arithmetic, ir::Value total, ir::Value partial, ir::Value one, ir::Value other);

/// The block scales of both inputs in a ring's stages. It declares nothing if the task has none.
class StageScales {
 public:
  /// `columns_read` is at least the tile's N.
  StageScales(ir::Builder& b, const GemmTask& task, int columns_read);

  [[nodiscard]] const tile::ScaleTiles* a() const { return a_ ? &*a_ : nullptr; }
  [[nodiscard]] const tile::ScaleTiles* w() const { return w_ ? &*w_ : nullptr; }

  /// For the ring's copier: all the steps of one unit of work.
  void copy(const Work& work, const tile::Ring::Cursor& cursor) const;

 private:
  ir::Builder& b_;
  std::optional<tile::ScaleTiles> a_;
  std::optional<tile::ScaleTiles> w_;
};

/// How a warpgroup's step is cut into partial sums that fit its spare registers.
struct Scratch {
  /// The warpgroup has `blocks` of 64 rows by `columns`, and `depth` of each step. Nothing is needed without a period.
  Scratch(const Arithmetic& arithmetic, int blocks, int columns, int depth, int spare_registers);

  int periods = 0;  // In a step.
  int pieces = 1;   // That the columns are cut into.
  int width = 0;    // Of a piece.
  int count = 0;    // Partial sums in flight together.

  [[nodiscard]] int registers() const { return count * width / 2; }
};

class Promotion {
 public:
  struct Side {
    const tile::SwizzledTiles& tiles;
    const tile::ScaleTiles* scales;
  };

  /// The warpgroup's share of a stage.
  struct Place {
    ir::Value first_row;
    int row_step;           // Between its blocks.
    int rows = 0;           // That the stage really has, if wgmma reads past them.
    ir::Value first_panel;  // Along K. No value means 0.
  };

  Promotion(ir::Builder& b, const GemmTask& task, const Scratch& scratch, Side rows, Side columns, Place place);

  using Sums = std::vector<ir::Registers>;
  using Release = std::function<void(ir::Value stage)>;

  /// Adds the products of the cursor's next `steps` stages to `sums`. `release` gets each as soon as it is read.
  void multiply(const tile::Ring::Cursor& cursor, ir::Value steps, const Sums& sums, const Release& release) const;

  /// The same for a step or more, and two stages or more. The tensor cores idle from a step's last addition to the next
  /// one's first wgmma, unless another warpgroup fills the gap. So this waits for the next stage, and works out where
  /// its tiles lie and reads its scales, while the last wgmmas still run. `between` comes after each step.
  void multiply_ahead(const tile::Ring::Cursor& cursor, ir::Value steps, const Sums& sums, const Release& release,
                      const ir::Builder::Body& between) const;

 private:
  struct Part {
    int period;
    int block;
    int first_column;
  };
  class Factors;
  struct Step;
  enum class Reading : uint8_t { never, by_step, by_part, as_needed };  // Of the scales.

  [[nodiscard]] Reading reading_for(size_t parts) const;
  [[nodiscard]] ir::Value lane_row() const;
  [[nodiscard]] Step step_at(ir::Value stage, size_t blocks, ir::Value lane_row) const;
  void issue(const Step& step, const Part& part, const ir::Registers& partial) const;
  void add_up(Step step, const Sums& sums, const ir::Builder::Body& meanwhile, const Release& release) const;

  ir::Builder& b_;
  const Arithmetic& arithmetic_;
  Scratch scratch_;
  const MatrixInstruction& instruction_;
  Side rows_;
  Side columns_;
  Place place_;
};

}  // namespace kw::recipe
