// Only the tokens change from step to step, and one config suits them all.
#include "runtime/operations.hpp"

namespace kw::runtime {

bool same_layer(const WriteCacheProblem& left, const WriteCacheProblem& right) {
  const auto traits_of = [](const WriteCacheProblem& of) {
    return std::tuple(of.heads, of.k.head_dim, of.v.head_dim, of.quantised(), of.rotation ? of.rotation->heads_q : 0);
  };
  return traits_of(left) == traits_of(right);
}

Extents extents_of(const WriteCacheProblem& problem) { return {1, problem.tokens, 1}; }

WriteCacheProblem resized(WriteCacheProblem problem, const Extents& extents) {
  problem.tokens = extents[1];
  if (problem.rotation) problem.rotation->slot_count.reset();
  return problem;
}

WriteCacheProblem at_a_usual_size(const WriteCacheProblem& problem) { return resized(problem, {1, 256, 1}); }

std::vector<Problem> across_sizes(const WriteCacheProblem& problem) {
  std::vector<Problem> problems;
  for (const int64_t tokens : {1, 256, 1 << 14, 1 << 20}) add_if_valid(problems, resized(problem, {1, tokens, 1}));
  return problems;
}

std::vector<Problem> across_alignments(const WriteCacheProblem& /*problem*/) { return {}; }

std::vector<Problem> in_typical_batches(const WriteCacheProblem& problem) { return {at_a_usual_size(problem)}; }

bool set_size(WriteCacheProblem& problem, std::string_view key, int64_t value) {
  if (key == "tokens" || key == "pages") {
    (key == "tokens" ? problem.tokens : problem.pages) = value;
    return true;
  }
  if (auto& rotation = problem.rotation) {
    if (key == "positions") rotation->positions = value;
    if (key == "slot_count") rotation->slot_count = value;
    if (key == "ldcos_sin") rotation->cos_sin.leading = value;
    if (key == "positions" || key == "slot_count" || key == "ldcos_sin" || set_stride(rotation->q, "q", key, value))
      return true;
  }
  for (const std::string& name : problem.names()) {
    WriteCacheProblem::Part& part = problem.part(name);
    if (set_stride(part.source, name, key, value) || set_stride(part.cache, name + "_cache", key, value)) return true;
  }
  return false;
}

// Two ranges, so that a table can hold one config for decode and another for prefill.
Extents range_of(const WriteCacheProblem& problem) { return {1, problem.tokens <= 256 ? 256 : 1 << 14, 1}; }

Layout layout_of(const WriteCacheProblem& problem) {
  Layout layout{};
  size_t next = 0;
  for (const auto& [name, matrix] : problem.tensors())
    layout.at(next++) = matrix.type == DataType::i32 ? 0 : whole_bytes(matrix);
  return layout;
}

std::vector<Extents> anchors_of(const WriteCacheProblem& problem) { return {extents_of(problem)}; }

std::vector<Extents> extents_up_to(const WriteCacheProblem& /*first*/, const WriteCacheProblem& most) {
  return {{1, 1, 1}, extents_of(most)};
}

}  // namespace kw::runtime
