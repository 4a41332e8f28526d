// The main loops in which rows of W take wgmma's 64-row side, and rows of A its flexible side. Dense and grouped GEMMs
// share them, and differ in which tiles come and in how the stages are filled.
#pragma once

#include "recipe/gemm/decode/decoder.hpp"
#include "recipe/gemm/hopper/promotion.hpp"

namespace kw::recipe {

/// Each loop adds the products of one tile to the sums, which have a block of registers for each 64 rows of W.
class SkinnyLoop {
 public:
  struct Stages {
    const tile::Ring::Cursor& cursor;
    const tile::Ring& ring;
    ir::Value sharer;  // As `Ring::release` takes it.
    const tile::SwizzledTiles& a;
    ir::Value steps;
    bool frees_last = true;   // Otherwise nobody waits for the last stage.
    bool overwrites = false;  // The sums hold nothing yet. There must then be a step.
  };

  /// A warpgroup's part of each stage.
  struct Share {
    int width;     // The rows of A that are multiplied. The sums may have room for more.
    int row_step;  // In W, between its blocks.
    int depth;
    ir::Value first_row;
    ir::Value first_panel;  // Along K. No value means 0.
  };

  SkinnyLoop(ir::Builder& b, const GemmTask& task, Stages stages, Share share, const std::vector<ir::Registers>& sums);

  void multiply(const tile::SwizzledTiles& w) const;

  /// For fp8. The scales may be null.
  void promote(const tile::SwizzledTiles& w, const Scratch& scratch, const tile::ScaleTiles* w_scales,
               const tile::ScaleTiles* a_scales) const;

  /// With two sets of fragments, one tile is decoded while the one before it is multiplied. Unless the schedule is
  /// `drain`, that goes on from stage to stage, and needs an even number of tiles in each.
  void decode(const Decoder& decoder, int fragment_sets) const;

 private:
  void decode_stage(const Decoder& decoder, ir::Value stage, ir::Value step, const std::vector<ir::Registers>& sets,
                    const ir::Builder::Body& after_first) const;
  void for_each_stage(const std::function<void(ir::Value stage, ir::Value step,
                                               const ir::Builder::Body& release_previous)>& body) const;
  [[nodiscard]] bool drains() const { return task_.config.schedule == Schedule::drain; }
  void release(const ir::Operand& stage) const { stages_.ring.release(stage, stages_.sharer); }
  void pin_sums() const;
  [[nodiscard]] ir::Value adds(ir::Value step, int depth) const;

  ir::Builder& b_;
  const GemmTask& task_;
  Stages stages_;
  Share share_;
  const std::vector<ir::Registers>& sums_;
  const MatrixInstruction& instruction_;
};

}  // namespace kw::recipe
