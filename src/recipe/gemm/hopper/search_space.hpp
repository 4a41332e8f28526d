// The default search space. It is made of *bases*: configs whose tile width and stages are still to be chosen.
#pragma once

#include <vector>

#include "problem/gemm/problem.hpp"
#include "recipe/common/config.hpp"
#include "recipe/gemm/arithmetic.hpp"
#include "target/target.hpp"

namespace kw::recipe {

/// In rows of clusters. The tiles in flight together then form a near square, which moves the fewest bytes into L2.
inline int usual_band(const Config& config) { return std::max(1, 2048 / config.tile.m / config.cluster.m); }

/// To be decoded without draining, a step must be a multiple of this: two tiles for each team.
inline int undrained_depth(const Config& config) { return 2 * kTileSide * config.k_groups; }

/// The bases of one family, with the pins applied. Some break the family's rules; `screen` tells.
std::vector<Config> search_space_of(Family family, const GemmProblem& problem, const Target& target, const Pins& pins);

/// The distance between tile widths worth trying.
int width_step(const GemmProblem& problem, Family family);

/// The base at each tile width worth trying.
std::vector<Config> widths_of(const Config& base, const GemmProblem& problem, const Pins& pins);

/// The base at the smallest tiles that its waves allow, for pins that none of the usual tiles suits.
std::vector<Config> smallest_tiles_of(const Config& base, const GemmProblem& problem);

/// The depth beyond which more stages are not expected to help.
int most_useful_stages(const Config& config, const GemmProblem& problem);

/// Of a skinny tile. It may be doubled any number of times.
int least_depth(const Arithmetic& arithmetic, int teams);

}  // namespace kw::recipe
