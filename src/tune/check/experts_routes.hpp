// Which rows go to which expert, of which a problem's line gives only the totals.
#pragma once

#include "problem/moe/problem.hpp"

namespace kw::tune {

using Words = std::vector<int32_t>;

/// The words of topk_ids, or of offsets, for a call that is timed. All experts are alike, and a token's are distinct.
Words uniform_routes(const MoeProblem& problem, uint32_t seed);
Words uniform_routes(const GroupedProblem& problem, uint32_t seed);

/// Those of the call that is judged. A tenth of the experts get half of the rows, the last among them, and some get
/// none. Some ids are repeated or lead nowhere, and some rows lie past the last offset.
Words hard_routes(const MoeProblem& problem);
Words hard_routes(const GroupedProblem& problem);

/// Scattered ids lead to the last experts, and the others to none. Empty if the problem has no map.
Words expert_map(const MoeProblem& problem);

/// The rows of the output that are held to the reference: all, unless that would take too long.
struct Sample {
  Words rows;
  Words experts;      // For each route of those rows. -1 stands for none.
  int64_t used_rows;  // Those after them must be zero.
};
Sample sample_of(const MoeProblem& problem, const Words& ids);
Sample sample_of(const GroupedProblem& problem, const Words& offsets);

}  // namespace kw::tune
