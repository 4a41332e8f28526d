// aiter's lists of GEMMs and of layers of experts, untuned or tuned, and any other CSV with the columns M, N and K.
#pragma once

#include "import/line_reader.hpp"
#include "import/problem_list.hpp"

namespace kw::import {

/// Whether such a header is near the top of `text`.
bool is_aiter_csv(std::string_view text);

void read_aiter_csv(LineReader& file, const ReadOptions& options, ProblemList& list);

}  // namespace kw::import
