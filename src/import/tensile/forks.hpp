// The product of a size group's fork lists.
#pragma once

#include <map>

#include "import/tensile/remarks.hpp"
#include "import/yaml.hpp"

namespace kw::import::tensile {

/// Of one file, counting only the parameters that are honoured.
constexpr int64_t kMostCombinations = 1 << 16;

/// A value for each parameter that the group names.
using Combination = std::map<std::string, Yaml, std::less<>>;

/// A list such as ForkParameters, whose items are maps, as one map. The last of a name wins.
Combination by_name(const Yaml& list, std::string_view what);

/// Every combination of the parameters in `honoured`; the others are noted as ignored. `so_far` counts the file's.
std::vector<Combination> combinations_of(const Yaml& group, std::span<const std::string_view> honoured, int64_t& so_far,
                                         Remarks& remarks);

}  // namespace kw::import::tensile
