// One GEMM in the terms of aiter's columns, which its CSV files and its log share.
#pragma once

#include <map>

#include "import/tally.hpp"

namespace kw::import {

/// Cells by the names of their columns, in lower case.
using AiterRow = std::map<std::string, std::string, std::less<>>;

/// Of a cell such as torch.bfloat16. Nothing if it names none of ours.
std::optional<DataType> find_torch_type(const std::string& cell);

/// Whether aiter's files have the column, and it describes the problem.
bool is_problem_column(std::string_view column);

/// Whether such a column is read in the family.
bool is_read_in(AiterFamily family, std::string_view column);

/// Refuses the row if a column that the family does not read, aiter's or any other, makes it another problem. A family
/// that the user `imposed` overrides aiter's.
Reading read_aiter_row(const AiterRow& row, AiterFamily family, bool imposed, bool fnuz);

}  // namespace kw::import
