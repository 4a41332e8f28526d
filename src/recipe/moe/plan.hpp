// The plans of grouped GEMMs and of layers of experts.
#pragma once

#include "problem/moe/problem.hpp"
#include "recipe/moe/product.hpp"

namespace kw::recipe {

/// An outline has only the products' declarations for its launches.
ir::Plan make_plan(const GroupedProblem& problem, const Config& config, const Target& target,
                   Detail detail = Detail::whole);
ir::Plan make_plan(const MoeProblem& problem, const Config& config, const Target& target,
                   Detail detail = Detail::whole);

ir::Sizes sizes_for(const GroupedProblem& problem, const Config& config, const Target& target);
ir::Sizes sizes_for(const MoeProblem& problem, const Config& config, const Target& target);

/// A lone token's routes seldom share an expert, so they are not worth a launch that sorts them.
inline bool sorts_routes(const MoeProblem& problem) { return problem.tokens != 1; }

/// Whether the first product's tiles hold whole blocks of activations, which its epilogue can then quantise.
bool quantises_in_epilogue(const MoeProblem& problem, const Config& config);

}  // namespace kw::recipe
