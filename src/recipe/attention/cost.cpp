#include "recipe/attention/cost.hpp"

#include <algorithm>

#include "recipe/attention/backend.hpp"

namespace kw::recipe {

double expected_cost(const AttentionProblem& problem, const std::function<double(const AttentionProblem&)>& cost) {
  const AttentionProblem even = problem.evened();
  const double evenly = cost(even);
  if (!problem.ragged || !problem.paged() || even.seq_q == 1) return evenly;
  AttentionProblem decodes = even;
  AttentionProblem prompt = even;
  decodes.seq_q = 1;
  prompt.batch = 1;
  prompt.seq_q = problem.seq_q - even.batch + 1;
  prompt.seq_kv = std::max(prompt.seq_kv, prompt.seq_q);
  return (evenly + cost(decodes) + cost(prompt)) / 2;
}

int64_t keys_read(const AttentionProblem& problem) {
  if (problem.empty()) return 0;
  return problem.visible(problem.seq_q - 1, problem.seq_kv).end - problem.visible(0, problem.seq_kv).first;
}

double keys_of_a_tile(const AttentionProblem& problem, const Config& config) {
  const double scores = problem.flops() / 2 / real(problem.head_dim + problem.head_dim_v);
  const double seen = scores / real(problem.batch) / real(problem.heads_q * problem.seq_q);
  return std::min(real(keys_read(problem)), seen + config.tile.m / real(problem.group()) / 2);
}

double bytes_of_a_key(const AttentionProblem& problem) {
  return real(problem.head_dim + (problem.v_in_k ? 0 : problem.head_dim_v)) * bytes_of(problem.k.type);
}

double bytes_of_a_head(const AttentionProblem& problem) { return real(keys_read(problem)) * bytes_of_a_key(problem); }

double bytes_of_keys(const AttentionProblem& problem) {
  return real(problem.batch) * real(problem.heads_kv) * bytes_of_a_head(problem);
}

double blocks_of_a_part(const AttentionProblem& problem, const Config& config) {
  return real(problem.batch) * real(problem.heads_kv) * real(ceil_div(problem.group() * problem.seq_q, config.tile.m)) *
         real(ceil_div(problem.head_dim_v, config.tile.k));
}

double floor_microseconds(const AttentionProblem& problem) {
  if (problem.ragged && problem.batch > 0) return floor_microseconds(problem.evened());
  const double rows = real(problem.batch) * real(problem.heads_q * problem.seq_q);
  const double bytes = bytes_of_keys(problem) + 2 * rows * real(problem.head_dim + problem.head_dim_v);
  return std::max(bytes / kPeakBytesPerMicrosecond, problem.flops() / kPeakFlopsPerMicrosecond);
}

double estimated_microseconds(const AttentionProblem& problem, const Config& config, int64_t shared_bytes,
                              const Target& target) {
  const bool streams = config.on_wavefronts() && config.family == Family::skinny;  // It may need no shared memory.
  if (problem.empty() || (shared_bytes == 0 && !streams)) return 0;
  const double warps = real(problem.ragged ? 1 : problem.batch) * real(problem.heads_q * problem.seq_q) *
                       real(ceil_div(problem.head_dim_v, 16));
  const double combining = config.uses_partials() ? ceil_div(config.split_k, 32) * (0.75 + warps / 3100) : 0;
  return combining +
         attention_backend(problem, config.family, target).microseconds(problem, config, shared_bytes, target);
}

}  // namespace kw::recipe
