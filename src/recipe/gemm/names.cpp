#include "recipe/gemm/names.hpp"

#include "recipe/gemm/plan.hpp"

namespace kw::recipe {
namespace {

// All that the code depends on in a problem.
std::vector<std::string> problem_tags(const GemmProblem& problem, const GemmConfig& config) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  std::vector<std::string> tags = {"gemm", std::string(name_of(problem.a.type))};
  const auto tag_if = [&](bool wanted, std::string_view tag, const auto& value) {
    if (wanted) tags.push_back(fmt::format("{}{}", tag, value));
  };
  tag_if(problem.d.type != problem.a.type, "", name_of(problem.d.type));
  tag_if(problem.batch != 1, "batch", "");
  for (const std::string name : {"a", "w"}) {
    const Matrix& input = tensors.at(name);
    const bool by_vectors = config.family == Family::staged && config.copy == tile::CopyMethod::registers;
    const int alignment = by_vectors ? whole_bytes(input) : row_alignment(input);
    tag_if(input.transposed, "t", name);
    tag_if(problem.batch != 1 && input.batch_stride == 0, "s", name);
    tag_if(alignment < kFullAlignment, fmt::format("a{}", name), alignment);
  }
  tag_if(whole_bytes(tensors.at("d")) < kFullAlignment, "ad", whole_bytes(tensors.at("d")));
  const auto unless_like_d = [&](DataType type) { return type == problem.d.type ? "" : name_of(type); };
  tag_if(problem.reads_c(), "beta", unless_like_d(problem.c.type));
  tag_if(problem.bias.has_value(), "bias", unless_like_d(problem.bias.value_or(problem.d.type)));
  tag_if(problem.activation != Activation::none, "", name_of(problem.activation));
  return tags;
}

}  // namespace

std::string readable_name(const GemmProblem& problem, const GemmConfig& config, NameOf what) {
  if (!config.name.empty()) return config.name;
  return fmt::format("{}_{}", join(problem_tags(problem, config), "_"), config_tags(config, what));
}

std::string file_stem(std::string_view head, std::string_view hash) {
  return fmt::format("{}_{}", head.substr(0, 41), hash.substr(0, 16));
}

}  // namespace kw::recipe
