#include "recipe/attention/sample.hpp"

#include "recipe/attention/backend.hpp"

namespace kw::recipe {
namespace {

// Heads lie one after another, or side by side in each row.
Storage sample_layout(Rng& rng, DataType type, int64_t heads, int64_t outer, int64_t inner, bool aligned, bool plain) {
  Storage storage{.type = type, .transposed = !plain && rng.one_in(5)};
  const int64_t rows = storage.transposed ? inner : outer;
  const int64_t columns = storage.transposed ? outer : inner;
  const int64_t run = round_up(columns + rng.among({0, 0, rng.between(1, 9)}), aligned ? 8 : 1);
  const bool side_by_side = !storage.transposed && rng.one_in(3);
  storage.leading = side_by_side ? run * heads : run;
  storage.head_stride = side_by_side ? run : run * rows;
  storage.batch_stride = run * rows * heads + rng.among({0, 8});
  if (!aligned && rng.one_in(5)) storage.alignment = std::max(bytes_of(type), rng.among({2, 4, 8}));
  return storage;
}

std::optional<Storage> sample_scores(Rng& rng, const AttentionProblem& problem) {
  if (!rng.one_in(5)) return std::nullopt;
  Storage storage{.type = rng.among({problem.type(), DataType::f32}), .transposed = rng.one_in(4)};
  for (std::optional<int64_t>* stride : {&storage.leading, &storage.head_stride, &storage.batch_stride}) {
    if (rng.one_in(3)) *stride = 0;
  }
  return storage;
}

}  // namespace

AttentionProblem sample_attention_problem(Rng& rng, ProblemRange range) {
  const bool plain = range != ProblemRange::all && !rng.one_in(12);
  const bool bare = plain && range == ProblemRange::bare;
  const bool huge = rng.one_in(8);
  const auto length = [&] {
    if (huge) return rng.among({1, rng.between(1, 5000), rng.between(1, 70000)});
    return rng.one_in(50) ? 0 : rng.among({1, rng.between(1, 20), rng.between(1, 150), 16 * rng.between(1, 8)});
  };
  const auto dimension = [&] {
    if (plain) return rng.among({64, 128, 8 * rng.between(1, 32)});
    return rng.among({32, 64, 64, 128, rng.between(1, 100), 8 * rng.between(1, rng.among({16, 64}))});
  };
  AttentionProblem problem{.batch = rng.between(1, huge ? 40 : 3),
                           .heads_kv = rng.between(1, huge ? 8 : 2),
                           .seq_q = length(),
                           .seq_kv = length(),
                           .head_dim = dimension()};
  problem.heads_q = problem.heads_kv * rng.among({1, 1, 2, 4, 7});
  problem.head_dim_v = rng.one_in(3) ? dimension() : problem.head_dim;
  problem.causal = rng.among({Causal::none, Causal::bottom_right, Causal::top_left});
  if (rng.one_in(4)) problem.window = rng.between(bare ? 60 : 0, bare ? 200 : 90);
  problem.lse = rng.one_in(2);
  problem.kv_lens = rng.one_in(3);
  problem.page_size = !bare && rng.one_in(4) ? rng.among({1, 16, 24, 256}) : 0;
  problem.pages = problem.paged() ? problem.batch * problem.pages_of_a_sequence() + 2 : 0;
  if (!bare) problem.split_kv = rng.among({0, 0, 1, rng.between(2, 9), huge ? 128 : 2});

  const DataType type = rng.among({DataType::bf16, DataType::f16});
  const bool aligned = plain || rng.one_in(2);
  const int64_t keys = problem.paged() ? problem.page_size : problem.seq_kv;
  problem.q = sample_layout(rng, type, problem.heads_q, problem.seq_q, problem.head_dim, aligned, plain);
  problem.k = sample_layout(rng, type, problem.heads_kv, keys, problem.head_dim, aligned, plain);
  problem.v = sample_layout(rng, type, problem.heads_kv, keys, problem.head_dim_v, aligned, plain);
  problem.o = sample_layout(rng, type, problem.heads_q, problem.seq_q, problem.head_dim_v, aligned, plain);
  if (!bare) problem.score_scale = sample_scores(rng, problem);
  if (!bare) problem.bias = sample_scores(rng, problem);
  if (rng.one_in(5)) problem.softcap = 30;
  if (rng.one_in(5)) problem.sinks = rng.among({type, DataType::f32});
  problem.alibi = !bare && rng.one_in(5);
  validate(problem);
  return problem;
}

AttentionProblem sample_served_problem(Rng& rng, const Target& target) {
  AttentionProblem problem = sample_attention_problem(rng, ProblemRange::bare);
  problem.ragged = !rng.one_in(4);
  const bool quantised = rng.one_in(4);
  if (rng.one_in(6)) {
    problem.head_dim_v = rng.among({320, 512});
    problem.head_dim = rng.among({512, kMaxLatentDim});
    problem.v_in_k = problem.head_dim > kMaxHeadDim || rng.one_in(2);
  }
  problem.head_dim = round_up(problem.head_dim, quantised ? 16 : 8);
  problem.head_dim_v = round_up(problem.head_dim_v, quantised ? 16 : 8);
  problem.q = problem.k = problem.v = problem.o = {.type = problem.type()};
  if (quantised) {
    problem.k.type = problem.v.type = in_flavour(DataType::e4m3, target.can.fnuz);
    for (CacheScale* scale : {&problem.k_scale, &problem.v_scale})
      *scale = rng.among({CacheScale::none, CacheScale::tensor, CacheScale::head});
  }
  if (problem.ragged && problem.causal == Causal::top_left) problem.causal = Causal::bottom_right;
  if (problem.window) problem.window = rng.between(0, 200);
  problem.page_size = problem.ragged && rng.one_in(3) ? 0 : rng.among({1, 16, 16, 24, 64});
  problem.pages = problem.batch * problem.pages_of_a_sequence() + (problem.paged() ? 2 : 0);
  if (problem.ragged) problem.kv_lens = problem.paged();
  problem.bias = problem.score_scale = std::nullopt;
  problem.split_kv = 0;
  problem.alibi = rng.one_in(5);
  problem.batch_invariant = rng.one_in(6);
  validate(problem);
  return problem;
}

AttentionSample sample_attention(uint64_t seed, uint64_t number, const Target& target) {
  Rng rng(seed, number);
  std::vector<const AttentionBackend*> lots;
  for (const AttentionBackend* backend : attention_backends()) {
    if (backend->runs_on(target)) lots.insert(lots.end(), backend->sample_weight, backend);
  }
  const bool alone = lots.size() == 1;
  const AttentionBackend& backend = *lots.at(alone ? 0 : rng.between(0, static_cast<int>(lots.size()) - 1));
  auto [problem, config] = backend.sample(rng, target);
  if (target.can.dependent_launch) config.overlap = rng.among({Overlap::early, Overlap::late, Overlap::off});
  if (backend.splits_keys && !(problem.ragged && problem.batch_invariant)) config.split_k = rng.among({1, 1, 3});
  if (problem.split_kv > 0) config.split_k = problem.split_kv;
  const bool in_turn = backend.has_serial_parts && config.split_k <= 9 && config.prefetch % 2 == 1;
  if (config.split_k > 1) config.reduce = in_turn ? Reduce::block : Reduce::workspace;
  return {problem, config};
}

}  // namespace kw::recipe
