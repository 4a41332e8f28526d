// The GEMM and attention problems of a model, from its config.json. docs/files.md has the rules.
#pragma once

#include "import/problem_list.hpp"
#include "import/yaml.hpp"

namespace kw::import::model {

void read_config(const std::string& path, const Yaml& config, const ReadOptions& options, ProblemList& list);

}  // namespace kw::import::model
