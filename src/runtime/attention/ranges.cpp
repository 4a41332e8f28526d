// How an attention layer's sizes are cut into ranges.
#include <algorithm>

#include "runtime/operations.hpp"

namespace kw::runtime {
namespace {

// A split of the keys is chosen to fill the GPU, so small batches are told apart more finely than lengths.
int64_t last_batch(int64_t batch) { return std::min(rounded_up(batch, 3), kMaxExtent); }
int64_t last_keys(int64_t keys) { return rounded_up(std::max<int64_t>(keys, 32), 2); }
int64_t last_queries(int64_t queries) { return rounded_up(queries, queries <= 8 ? 3 : 2); }

// Ragged work is dealt out on the device, so a config depends on little but the tokens of an average sequence. Each
// range of the batch, the tokens and the keys ends at so many times the end of the one before.
constexpr Extents kFirstRaggedRange = {4, 16, 4096};
constexpr Extents kRaggedGrowth = {4, 4, 8};

int64_t last_of_ragged(size_t which, int64_t size) {
  int64_t last = kFirstRaggedRange[which];
  while (last < size) last *= kRaggedGrowth[which];
  return std::min(last, kMaxLength);
}

std::vector<Extents> ragged_extents_up_to(const AttentionProblem& most) {
  std::vector<Extents> all;
  for (int64_t batch = 1; batch <= most.batch; batch = last_of_ragged(0, batch) + 1) {
    for (int64_t tokens = 1; tokens <= most.seq_q; tokens = last_of_ragged(1, tokens) + 1) {
      for (int64_t keys = 1; keys <= most.seq_kv; keys = last_of_ragged(2, keys) + 1)
        all.push_back({batch, tokens, keys});
    }
  }
  return all;
}

}  // namespace

bool set_size(AttentionProblem& problem, std::string_view key, int64_t value) {
  for (const auto& [name, size] : {std::pair("batch", &problem.batch),
                                   {problem.ragged ? "tokens" : "seq_q", &problem.seq_q},
                                   {"seq_kv", &problem.seq_kv}}) {
    if (key != name) continue;
    *size = value;
    return true;
  }
  if (problem.paged() && (key == "pages" || key == "ldpage_table")) {
    (key == "pages" ? problem.pages : problem.page_table_leading.emplace()) = value;
    return true;
  }
  return set_stride(problem.q, "q", key, value) || set_stride(problem.k, "k", key, value) ||
         set_stride(problem.v, "v", key, value) || set_stride(problem.o, "o", key, value) ||
         (problem.bias && set_stride(*problem.bias, "bias", key, value)) ||
         (problem.score_scale && set_stride(*problem.score_scale, "score_scale", key, value));
}

Extents range_of(const AttentionProblem& problem) {
  if (problem.ragged)
    return {last_of_ragged(0, problem.batch), last_of_ragged(1, problem.seq_q), last_of_ragged(2, problem.seq_kv)};
  // With batch invariance, each number of queries has a config of its own.
  const int64_t queries = problem.batch_invariant ? problem.seq_q : last_queries(problem.seq_q);
  return {last_batch(problem.batch), queries, last_keys(problem.seq_kv)};
}

Layout layout_of(const AttentionProblem& problem) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  Layout layout{};
  size_t next = 0;
  for (const char* name : {"q", "k", "v", "o"}) {
    layout.at(next++) = row_alignment(tensors.at(name));
    layout.at(next++) = whole_bytes(tensors.at(name));
  }
  return layout;
}

// A ragged range also has those with the fewest tokens to a sequence, and with the most.
std::vector<Extents> anchors_of(const AttentionProblem& problem) {
  if (!problem.ragged) return {extents_of(problem)};
  const auto first = [last = range_of(problem)](size_t which) {
    return last[which] == kFirstRaggedRange[which] ? 1 : last[which] / kRaggedGrowth[which] + 1;
  };
  return {{problem.batch, first(1), problem.seq_kv}, {first(0), problem.seq_q, problem.seq_kv}, extents_of(problem)};
}

std::vector<Extents> extents_up_to(const AttentionProblem& first, const AttentionProblem& most) {
  if (most.ragged) return ragged_extents_up_to(most);
  const bool prefill = first.seq_q == first.seq_kv;
  const int64_t longest = prefill ? std::max(most.seq_q, most.seq_kv) : most.seq_kv;
  std::vector<Extents> all;
  for (int64_t batch = 1; batch <= most.batch; batch = last_batch(batch) + 1) {
    for (int64_t keys = 1; prefill && keys <= longest; keys = first.batch_invariant ? keys + 1 : last_queries(keys) + 1)
      all.push_back({batch, keys, keys});
    for (int64_t keys = 1; !prefill && keys <= longest; keys = last_keys(keys) + 1) {
      const auto next = [&](int64_t queries) {
        return first.batch_invariant ? queries + 1 : last_queries(queries) + 1;
      };
      for (int64_t queries = first.seq_q; queries <= most.seq_q; queries = next(queries))
        all.push_back({batch, queries, last_keys(keys)});
    }
  }
  return all;
}

}  // namespace kw::runtime
