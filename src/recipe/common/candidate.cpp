#include "recipe/common/candidate.hpp"

#include "problem/matrix.hpp"

namespace kw::recipe {

ir::Sizes with_run_time_arguments(ir::Sizes sizes, const Config& config, const Target& target) {
  sizes[ir::kComputeUnits] = target.compute_units;
  sizes[ir::kBandRows] = config.group_m == kAllRows ? kMaxExtent : config.group_m;
  sizes[ir::kPrefetchSteps] = config.prefetch;
  sizes[ir::kOverlaps] = config.overlap != Overlap::off ? 1 : 0;
  sizes[ir::kStartNextEarly] = config.overlap == Overlap::early ? 1 : 0;
  sizes[ir::kChiplets] = target.chiplets;
  sizes[ir::kParts] = config.split_k;
  return sizes;
}

}  // namespace kw::recipe
