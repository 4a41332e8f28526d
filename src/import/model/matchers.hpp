// The ways in which a quantization_config names modules.
#pragma once

#include <functional>

#include "import/yaml.hpp"

namespace kw::import::model {

using Matcher = std::function<bool(const std::string& module)>;

/// Whether a Python pattern matches the start of a name, in time that is bounded whatever the pattern.
Matcher starts_like(const Yaml& place, const std::string& pattern);

/// compressed-tensors names a module, a class, or a pattern.
Matcher target_matcher(const Yaml& target);

/// transformers skips the modules within a name or a pattern, and those whose names end in it.
Matcher skip_matcher(const Yaml& entry);

/// ModelOpt has the shell's `*` and `?`.
Matcher wildcard_matcher(const Yaml& entry);

Matcher ends_in(std::vector<std::string> names);

}  // namespace kw::import::model
