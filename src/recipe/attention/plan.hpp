// From (problem, config, target) to a plan for attention. It depends on the problem's head sizes, options, layouts and
// alignments; the lengths, the batch, the heads, the window and the page size are run-time parameters.
//
// A config's tile is rows x keys x columns of V, and its split_k is the number of parts that the keys are split into.
#pragma once

#include "problem/attention/problem.hpp"
#include "recipe/attention/tile_scheduler.hpp"
#include "recipe/common/candidate.hpp"

namespace kw::recipe {

Screening screen(const AttentionProblem& problem, const Config& config, const Target& target,
                 const WorkspaceLimit& workspace);

/// The config must have passed `screen`.
ir::Plan make_plan(const AttentionProblem& problem, const Config& config, const Target& target,
                   const AttentionSchedulerMaker& make_scheduler = dense_attention_scheduler);

/// "attention_bf16_d128_causal_staged_64x64x128_w4x1", or the config's own name if it has one.
std::string readable_name(const AttentionProblem& problem, const Config& config, NameOf what = NameOf::solution);

/// The problem's sizes, and the config's run-time arguments.
ir::Sizes sizes_for(const AttentionProblem& problem, const Config& config, const Target& target);

/// Whether a row has the same bits under every config that the problem's layer accepts.
bool all_configs_sum_alike(const AttentionProblem& problem, const Target& target);

}  // namespace kw::recipe
