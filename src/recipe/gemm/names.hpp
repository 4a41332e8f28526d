// Readable names. They are labels: what identifies a kernel is its key. docs/configs.md gives the scheme.
#pragma once

#include "problem/gemm/problem.hpp"
#include "recipe/common/config.hpp"

namespace kw::recipe {

/// "gemm_bf16_bias_skinny_16x32x256_w1x4_s4_k2", or the config's own name if it has one.
std::string readable_name(const GemmProblem& problem, const Config& config, NameOf what = NameOf::solution);

/// At most 64 characters: as much of `head` as fits, 16 digits of `hash`, and room for an extension of five letters.
std::string file_stem(std::string_view head, std::string_view hash);

/// What the code depends on in a `WeightGroup`.
std::vector<std::string> group_tags(const GemmProblem& problem);

}  // namespace kw::recipe
