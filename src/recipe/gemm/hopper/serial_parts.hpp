// With reduce=block, one block sums the parts of a split K in turn, and adds them up as a cluster would. A layer whose
// small sizes want a split thus keeps its order of summation at large ones, which have tiles enough without it.
#pragma once

#include "recipe/gemm/task.hpp"

namespace kw::recipe {

/// Every role must go through the steps by parts, since the verifier shortens long loops and they must still agree.
void for_each_part(ir::Builder& b, const GemmTask& task, const Work& work,
                   const std::function<void(const Work& part)>& body);

/// The same for a consumer. `multiply` must overwrite `sums`, which in the end hold the total.
void sum_parts(ir::Builder& b, const GemmTask& task, const Work& work, const std::vector<ir::Registers>& sums,
               const std::function<void(const Work& part)>& multiply);

/// What that keeps in each lane, beside `sum_words` of sums.
inline int registers_of_parts(const Config& config, int sum_words) { return config.serial_parts() > 1 ? sum_words : 0; }

}  // namespace kw::recipe
