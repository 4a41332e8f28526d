// A model's layers of experts, as the problems that kw.moe gets.
#pragma once

#include "import/model/quantisation.hpp"
#include "problem/moe/problem.hpp"
#include "target/target.hpp"

namespace kw::import::model {

struct ExpertsReading {
  MoeProblem problem;  // Without tokens.
  std::vector<std::string> notices;
};

/// `type` is the model's, and `parts` GPUs share it. Throws an `Error` that says why, if the layer is no such problem.
ExpertsReading read_experts(const Experts& experts, const Quantisation& quantisation, DataType type, int parts,
                            const Target& target);

}  // namespace kw::import::model
