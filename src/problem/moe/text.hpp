// The problem line: "moe tokens=16 experts=128 top_k=8 hidden=2048 inner=768 dtype=bf16 w=e4m3 scale=block128".
#pragma once

#include "problem/moe/problem.hpp"

namespace kw {

/// The keys of the canonical line, in order. Those at their default are left out, apart from sizes and types.
std::vector<ProblemField> fields_of(const MoeProblem& problem);

std::string to_text(const MoeProblem& problem);

/// Reads and validates what follows the word "moe".
MoeProblem parse_moe(std::string_view text);

}  // namespace kw
