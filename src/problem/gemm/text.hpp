// The problem line: "gemm m=16 n=4096 k=4096 a=bf16 w=bf16 out=bf16".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "problem/gemm/problem.hpp"
#include "problem/line.hpp"

namespace kw {

/// The keys of the canonical line, in order. Those at their default are left out, apart from sizes and types.
std::vector<ProblemField> fields_of(const GemmProblem& problem);

/// The canonical line: problems that mean the same have the same text.
std::string to_text(const GemmProblem& problem);

/// The keys of one tensor's strides. `tight` is the same tensor without any strides of the caller's.
void add_layout(std::vector<ProblemField>& fields, const std::string& name, const Matrix& matrix, const Matrix& tight);

/// Reads what follows the word "gemm", but for its groups.
GemmProblem read_gemm(std::string_view keys);

/// The same, and validates it.
GemmProblem parse_gemm(std::string_view keys);

/// The keys of a `WeightGroup`, which a layer of experts has too.
WeightGroup read_group(const LineKeys& keys, DataType a, DataType w, Scaling scaling);
void add_group(std::vector<ProblemField>& fields, const GemmProblem& problem);

}  // namespace kw
