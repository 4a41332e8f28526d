// The problems of a model, from its config.json. docs/models.md has the rules, which
// python/kernwright/_models/problems.py follows too.
#pragma once

#include "import/model/options.hpp"
#include "import/problem_list.hpp"
#include "import/yaml.hpp"
#include "target/target.hpp"

namespace kw::import::model {

void read_config(const std::string& path, const Yaml& config, const Options& options, const Target& target,
                 ProblemList& list);

}  // namespace kw::import::model
