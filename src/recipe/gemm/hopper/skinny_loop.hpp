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
    std::function<tile::Ring::Cursor()> cursor;
    std::function<void(const ir::Operand& stage)> release;
    const tile::SwizzledTiles& a;
    ir::Value steps;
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

  /// Unless the schedule is `drain`, it leaves the last stage to `release_last`.
  void multiply(const tile::SwizzledTiles& w, const std::function<void(const ir::Registers&)>& release_last) const;

  /// For fp8. The scales may be null.
  void promote(const tile::SwizzledTiles& w, const Scratch& scratch, const tile::ScaleTiles* w_scales,
               const tile::ScaleTiles* a_scales) const;

  /// With two sets of fragments, one tile is decoded while the one before it is multiplied.
  void decode(const Decoder& decoder, int fragment_sets) const;

 private:
  void decode_stage(const Decoder& decoder, ir::Value stage, ir::Value step,
                    const std::vector<ir::Registers>& sets) const;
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
