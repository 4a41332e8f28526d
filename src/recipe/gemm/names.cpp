#include "recipe/gemm/names.hpp"

#include "recipe/gemm/lane_loads.hpp"
#include "recipe/gemm/plan.hpp"

namespace kw::recipe {
namespace {

// All that the code depends on in a problem.
std::vector<std::string> problem_tags(const GemmProblem& problem, const Config& config) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  std::vector<std::string> tags = {"gemm", std::string(name_of(problem.a.type))};
  const auto tag_if = [&](bool wanted, std::string_view tag, const auto& value) {
    if (wanted) tags.push_back(fmt::format("{}{}", tag, value));
  };
  tag_if(problem.w.type != problem.a.type, "x", name_of(problem.w.type));
  tag_if(problem.d.type != problem.a.type, "", name_of(problem.d.type));
  tag_if(problem.mx_block != 32, "mx", problem.mx_block);
  std::ranges::move(group_tags(problem), std::back_inserter(tags));
  tag_if(problem.quantised_from.has_value(), "from", name_of(tensors.at("a").type));
  tag_if(problem.quantised_from.has_value(), "a", name_of(problem.a_scaling));
  tag_if(problem.fast_accum, "fast", "");
  tag_if(problem.batch_invariant, "invariant", "");
  tag_if(problem.w.shuffle == Shuffle::packed, "packed", "");
  tag_if(problem.batch != 1, "batch", "");
  tag_if(takes_whole_steps(problem, config), "whole", "");
  tag_if(has_tail(problem, config), "tail", "");
  tag_if(has_ragged_w(problem, config), "ragged", "");
  for (const std::string name : {"a", "w"}) {
    const Matrix& input = tensors.at(name);
    const bool by_vectors = config.family == Family::staged && config.copy == tile::CopyMethod::registers;
    const int alignment = by_vectors ? whole_bytes(input) : row_alignment(input);
    const bool loaded = name == "w" && has_loaders(config);
    const int piece = loaded ? loaded_piece_bytes(problem) : piece_bytes(problem, input);
    tag_if(input.transposed, "t", name);
    tag_if(input.shuffle == Shuffle::aiter, "aiter", name);
    tag_if(problem.batch != 1 && input.batch_stride == 0, "s", name);
    tag_if(alignment < kFullAlignment, fmt::format("a{}", name), alignment);
    const bool gathered =
        !lanes_load_in_place(problem, name, config) && conversion_of(problem, name, config) == Conversion::gather;
    const bool seldom_gathered = name == "w" && config.copy == tile::CopyMethod::buffer;
    tag_if(((gathered || loaded) && piece < alignment) || (gathered && seldom_gathered), fmt::format("k{}", name),
           piece);
    if (!tensors.contains(name + "_scale")) continue;
    // The strides of f32 scales are run-time arguments, but e8m0 has a kernel of its own for each layout.
    const Matrix& scales = tensors.at(name + "_scale");
    const bool mx = problem.scaling(name) == Scaling::mx;
    tag_if(!mx, name, name_of(problem.scaling(name)));
    tag_if(mx && scales.transposed, "t", name + "scale");
    if (config.on_wavefronts()) {
      tag_if(problem.scaling(name) == Scaling::block128 && scales.transposed, "t", name + "scale");
      tag_if(mx && !scales_lie_in_words(problem, name), "u", name + "scale");
    }
    tag_if(mx && scales.shuffle == Shuffle::aiter, "aiter", name + "scale");
    tag_if(mx && problem.batch != 1 && scales.batch_stride == 0, "s", name + "scale");
  }
  tag_if(whole_bytes(tensors.at("d")) < kFullAlignment, "ad", whole_bytes(tensors.at("d")));
  const auto unless_like_d = [&](DataType type) { return type == problem.d.type ? "" : name_of(type); };
  tag_if(problem.reads_c(), "beta", unless_like_d(problem.c.type));
  tag_if(problem.bias.has_value(), "bias", unless_like_d(problem.bias.value_or(problem.d.type)));
  tag_if(problem.activation != Activation::none, "", name_of(problem.activation));
  return tags;
}

}  // namespace

std::vector<std::string> group_tags(const GemmProblem& problem) {
  const WeightGroup& group = problem.group;
  if (problem.w_scaling == Scaling::group) return {fmt::format("g{}", group.size)};
  if (problem.w.type != DataType::int4) return {};
  const Cell cell = Cell::of(problem.w.type, group);
  std::vector<std::string> tags = {fmt::format("g{}{}", cell.group_depth(), group.zeros ? "z" : "")};
  if (group.scales != problem.a.type) tags.push_back(fmt::format("s{}", name_of(group.scales)));
  if (group.reordered) tags.emplace_back("reordered");
  return tags;
}

std::string readable_name(const GemmProblem& problem, const Config& config, NameOf what) {
  if (!config.name.empty()) return config.name;
  return fmt::format("{}_{}", join(problem_tags(problem, config), "_"), config_tags(config, what));
}

std::string file_stem(std::string_view head, std::string_view hash) {
  return fmt::format("{}_{}", head.substr(0, 41), hash.substr(0, 16));
}

}  // namespace kw::recipe
