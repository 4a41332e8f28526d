// From a quantization_config to the format of each layer. python/kernwright/_checkpoints/configs.py has the same rules.
#pragma once

#include "import/model/format.hpp"
#include "import/model/matchers.hpp"

namespace kw::import::model {

struct Rule {
  Matcher matches;
  std::optional<Format> format;  // With none, the layers stay in 16 bits.
  std::string refusal;           // The scheme, if that is because it has no kernels.
};

/// The first that matches a module decides.
std::vector<Rule> rules_of(const Yaml& quantization_config);

/// The layers that quantisers leave alone, as swap_linears does.
Matcher usually_kept();

}  // namespace kw::import::model
