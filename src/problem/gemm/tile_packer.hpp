// Writes the tiles that tiles.hpp describes.
#pragma once

#include <atomic>

#include "problem/gemm/packing.hpp"

namespace kw {

class TilePacker {
 public:
  /// Both must outlive it.
  TilePacker(const GemmProblem& source, const UnpackedWeights& weights);

  /// Adds one row to the cells of its panel, which start as zeros. Threads may take different panels.
  void add_row(int64_t plane, int64_t row, std::byte* panel);

  [[nodiscard]] bool met_wide_scales() const { return wide_scales_; }

 private:
  struct Row;
  using Pairs = std::array<uint8_t, 8>;  // The 16 codes of a fragment's row.

  [[nodiscard]] Pairs pairs_at(const Row& row, int64_t k) const;
  [[nodiscard]] uint32_t scale_of(const Row& row, int64_t group) const;
  void add_codes(const Row& row, int64_t k, const Pairs& pairs) const;
  void add_mxfp4(const Row& row);
  void add_nvfp4(const Row& row) const;
  void add_int4(const Row& row) const;

  const GemmProblem& source_;
  const UnpackedWeights& weights_;
  Cell cell_;
  Matrix codes_;
  Matrix scales_;  // Zero points lie as they do.
  std::atomic<bool> wide_scales_ = false;
};

}  // namespace kw
