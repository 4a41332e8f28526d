// Tensile's benchmark files, which give problems with pinned configs. docs/files.md has the rules.
#pragma once

#include "import/problem_list.hpp"
#include "import/yaml.hpp"
#include "target/target.hpp"

namespace kw::import::tensile {

/// Whether the text has the key BenchmarkProblems or GlobalParameters.
bool is_benchmark(std::string_view text);

/// The target that the file names, if any. An error if that is not exactly one of ours.
std::optional<std::string> target_of(const Yaml& file);

void read_benchmark(const std::string& path, const Yaml& file, const Target& target, ProblemList& list);

}  // namespace kw::import::tensile
