// `kernwright bench` takes `hipblaslt-bench`'s flags, so that a logged line runs with only its first word changed.
#pragma once

#include <string>
#include <vector>

namespace kw::cli {

/// The program's arguments, without its name. If the command is `bench`, hipBLASLt's flags among them become one
/// PROBLEM argument, and `--yaml FILE` becomes FILE.
std::vector<std::string> fold_bench_flags(const std::vector<std::string>& arguments);

}  // namespace kw::cli
