// Where a consumer warp's sums go when its piece ends: to O if the piece is a whole tile, and otherwise to its slot.
#pragma once

#include "recipe/attention/ragged/buffers.hpp"
#include "recipe/attention/ragged/tile_rows.hpp"
#include "recipe/attention/specialised/optimistic_softmax.hpp"

namespace kw::recipe {

class ResultStore {
 public:
  /// `warp` is counted along the rows, and `part` along V's columns.
  ResultStore(ir::Builder& b, const AttentionTask& task, const RaggedBuffers& buffers, ir::Value warp, int part,
              const ir::Registers& sums);

  void store(const TileRows& rows, const SoftmaxRows& weights, ir::Value slot) const;

 private:
  [[nodiscard]] ir::Value row_of(int half) const { return first_row_ + b_.lane() / 4 + 8 * half; }

  /// Picks the lane that stores what a row has only one of. No value if it is in another warp.
  [[nodiscard]] ir::Value reporter() const;

  void store_piece(const Partials& partials, const TileRows& rows, const SoftmaxRows& weights, ir::Value slot) const;
  void store_result(const TileRows& rows, const SoftmaxRows& weights) const;

  ir::Builder& b_;
  const AttentionTask& task_;
  const AttentionProblem& problem_;
  const RaggedBuffers& buffers_;
  const ir::Registers& sums_;
  ir::Value warp_;  // Among all consumers.
  ir::Value first_row_;
  int first_column_;
  int columns_;  // The last part's sums may run past the head.
};

}  // namespace kw::recipe
