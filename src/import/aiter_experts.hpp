// One layer of experts in the terms of aiter's fmoe tables.
#pragma once

#include <array>

#include "import/aiter_row.hpp"

namespace kw::import {

/// A table that has these columns is of that kind.
inline constexpr auto kFmoeSizes =
    std::to_array<std::string_view>({"token", "model_dim", "inter_dim", "expert", "topk"});

/// Whether it describes the layer.
bool is_fmoe_column(std::string_view column);

/// Whether it says what aiter's tuner found, or how aiter lays the weights out.
bool is_fmoe_remark(std::string_view column);

/// Refuses the row if a column, aiter's or any other, makes it a layer that has no kernels.
Reading read_fmoe_row(const AiterRow& row, bool fnuz);

}  // namespace kw::import
