#include "import/model/format.hpp"

#include <algorithm>

namespace kw::import::model {
namespace {

constexpr int kLargestGroupOfBytes = 128;

}  // namespace

Format Format::by_row() const {
  Format joined = *this;
  if (w_scaling == Scaling::tensor) joined.w_scaling = Scaling::row;
  if (a_scaling == Scaling::tensor) joined.a_scaling = Scaling::row;
  return joined;
}

Scaling Format::scaling_for(int64_t k) const {
  return w_scaling == Scaling::group && k <= std::min(group, kLargestGroupOfBytes) ? Scaling::row : w_scaling;
}

WeightGroup Format::group_for(int64_t k, DataType of_model) const {
  if (w == DataType::int4)
    return {
        .size = group, .zeros = zeros, .scales = group_scales.value_or(of_model), .reordered = reordered && k > group};
  if (scaling_for(k) == Scaling::group) return {.size = std::min(group, kLargestGroupOfBytes)};
  return {};
}

}  // namespace kw::import::model
