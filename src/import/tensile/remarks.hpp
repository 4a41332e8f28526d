// What the user is told about a Tensile file, each thing once.
#pragma once

#include <set>
#include <string>

namespace kw::import::tensile {

struct Remarks {
  std::set<std::string> ignored;  // Names of parameters.
  std::set<std::string> changed;  // Sentences on what is read as something near it.
};

}  // namespace kw::import::tensile
