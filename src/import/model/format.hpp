// How a layer is quantised. python/kernwright/_checkpoints/schemes.py says the same of a checkpoint that is loaded.
#pragma once

#include <optional>

#include "problem/gemm/problem.hpp"

namespace kw::import::model {

/// fp8 is spelled in the OCP's flavour.
struct Format {
  DataType w;
  Scaling w_scaling = Scaling::none;
  Scaling a_scaling = Scaling::none;  // With none, the activations stay in 16 bits.
  int group = WeightGroup::kWholeRow;
  bool zeros = false;
  bool reordered = false;
  std::optional<DataType> group_scales;  // Of int4, unless they have the model's type.
  bool limits_inputs = false;

  bool operator==(const Format&) const = default;

  /// What K must be a multiple of, in a layer of experts. Other layers take 8-bit weights with any.
  [[nodiscard]] int multiple() const { return w == DataType::mxfp4 ? 32 : w == DataType::int4 ? 8 : 16; }

  /// Whether a block of scales would span a matrix of so many rows and the next.
  [[nodiscard]] bool splits_a_block(int64_t rows) const { return w_scaling == Scaling::block128 && rows % 128 != 0; }

  /// With a scale for each row in place of one for the matrix, as an expert's gate and up need once they are joined.
  [[nodiscard]] Format by_row() const;

  /// As the kernels take the scales of rows that have at most `k` elements.
  [[nodiscard]] Scaling scaling_for(int64_t k) const;
  [[nodiscard]] WeightGroup group_for(int64_t k, DataType of_model) const;
};

constexpr Format kMxfp4{.w = DataType::mxfp4, .w_scaling = Scaling::mx};

constexpr Format eight_bits(DataType type, Scaling scaling) {
  return {.w = type, .w_scaling = scaling, .a_scaling = scaling};
}

}  // namespace kw::import::model
