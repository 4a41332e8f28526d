#pragma once

#include "import/problem_list.hpp"

namespace kw::import {

/// Reads one of aiter's GEMM lists, untuned or tuned, or any CSV with the columns M, N and K. Returns false, having
/// read nothing, if no such header is near the top of `text`.
bool read_aiter_csv(const std::string& path, std::string_view text, const ReadOptions& options, ProblemList& list);

}  // namespace kw::import
