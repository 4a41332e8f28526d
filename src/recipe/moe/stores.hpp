// How a grouped product's results reach D.
#pragma once

#include "recipe/moe/task.hpp"

namespace kw::recipe {

/// Results that are quantised are rounded to bf16 first, as they are if a launch of its own does that.
inline DataType rounded_type(const GroupedTask& task) { return task.d_scales ? DataType::bf16 : task.d.type; }

ir::Value offset_in(ir::Builder& b, const ir::Tensor& tensor, ir::Value row, ir::Value column);

/// Eight rounded results. If they are quantised, each 16 lanes must have one block's.
void store_piece(ir::Builder& b, const GroupedTask& task, ir::Value row, ir::Value column, const ir::Values& piece,
                 ir::Value wanted);

/// For the consumers of all blocks: fills the rows of D that no tile has with zeros.
void zero_the_rest(ir::Builder& b, const GroupedTask& task, ir::Value blocks);

}  // namespace kw::recipe
