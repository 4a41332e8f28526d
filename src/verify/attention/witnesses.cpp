#include <algorithm>
#include <numeric>

#include "verify/attention/operation.hpp"

namespace kw::verify {
namespace {

struct Shape {
  int heads_kv = 1;
  int group = 1;
  int queries;
  int keys;
  std::vector<int32_t> lengths;  // One for each sequence, if the problem has kv_lens. Otherwise they only count them.
  int window;
  int page_size;
  int parts;
  int compute_units = 1;
  Scores scores = Scores::level;
  std::vector<int32_t> offsets;  // Of a ragged problem's queries. If empty, each sequence has all `queries`.
  int chunk_steps = 2;           // These three are for batch invariance.
  int slots = 8;
  int chunks_of_a_length = 8;
};

std::vector<int32_t> offsets_of(const std::vector<int32_t>& counts, int first = 0) {
  std::vector<int32_t> offsets = {first};
  for (const int32_t count : counts) offsets.push_back(offsets.back() + count);
  return offsets;
}

// For a plan that deals out its work on the device. More compute units mean more cuts.
std::vector<Shape> shapes_of_steps(const Tiling& tile) {
  const int m = tile.m;
  const int n = tile.n;
  std::vector<Shape> shapes = {
      // A long decode is cut into 13 pieces, one more than are combined at once.
      {1, 3, 1, 25 * n, {25 * n - 1}, 25 * n, 16, 1, 13, Scores::steep},
      // The window starts just after a run of keys does, and just before one ends. A sequence ends with its last page.
      {1, 1, 1, n + 16, {n + 16, n + 14}, n - 2, 16, 1, 3},
      {2, 1, 2, 5 * n, {5 * n, 2 * n + 1, 3 * n + 16}, 4 * n + 1, 32, 1, 7, Scores::huge},
      // A chunk whose tiles are cut, with all their rows.
      {1, 2, m / 2 + 1, 4 * n, {4 * n - 15}, 3 * n + 16, 16, 1, 4, Scores::steep},
      // A prompt beside decodes, an empty sequence, and rows that pad the step at both ends.
      {2,
       1,
       2 * m + 6,
       3 * n,
       {n, 2 * n + 1, 7, 3 * n},
       n + 2,
       17,
       1,
       3,
       Scores::steep,
       offsets_of({1, 2 * m, 0, 2}, 1)},
      // Offsets that are negative, fall, and run past the end.
      {1, 2, 9, n, {n, 3, n + 5, 20, 9}, n, 16, 1, 2, Scores::level, {-4, 3, 1, 7, 2, 40}},
      // Bands of heads, the last of which is narrower. The last of five whole tiles is the longest.
      {3, 1, 4 * m + 1, 4 * m + 1, {4 * m + 1}, 4 * m, 16, 1, 2},
      {1, 1, 5 * m, 2 * n, {9, 2 * n}, 2 * n, 16, 1, 1, Scores::level, offsets_of({2 * m, 3 * m})},
      // A group that fills two tiles.
      {1, 2 * m, 1, 3 * n, {3 * n - 17}, 3 * n, 16, 1, 3},
      // Whole tiles give some blocks more than their share, so the others stream.
      {1, 1, 5 * m + 1, 2 * n, {2 * n, 9}, 2 * n, 16, 1, 2, Scores::level, offsets_of({5 * m, 1})},
  };
  shapes.front().chunk_steps = shapes.front().chunks_of_a_length = 1;  // So that the chunks grow, and then stop.
  // More sequences than are listed at once. Those on both sides of that edge have queries, or the offsets fall there.
  constexpr int kMany = 258;
  std::vector<int32_t> counts(kMany);
  for (const int sequence : {0, 31, 32, 200, 255, 256, 257}) counts[sequence] = 1 + sequence % 2;
  for (const int fallen : {1, 2}) {
    Shape& crowd =
        shapes.emplace_back(1, 1, 10, 20, std::vector(kMany, 20), 20, 16, 1, 2, Scores::level, offsets_of(counts));
    std::fill_n(crowd.offsets.begin() + (kMany - 3) + fallen, fallen, 2);
  }
  return shapes;
}

// For such a plan with batch invariance.
std::vector<Shape> shapes_of_chunks(const Tiling& tile) {
  const int m = tile.m;
  const int n = tile.n;
  return {
      // The slots of a cut tile just fit the workspace, and then they do not.
      {1, 1, m, 3 * n, {3 * n}, 3 * n, 16, 1, 3, Scores::steep, {}, 1, 1},
      {1, 1, m / 2 + 1, 4 * n, {4 * n}, 4 * n, 16, 1, 2, Scores::level, {}, 1, 1},
      // A full tile that is not its sequence's last is cut, and so is a decode of one more chunk than are merged at
      // once.
      {1, 1, m + 2, 4 * n, {4 * n, 1}, 4 * n, 16, 1, 8, Scores::level, {}, 1},
      {1, 1, 1, 13 * n, {13 * n}, 13 * n, 16, 1, 2, Scores::level, {}, 1},
      // Warps that have no row go through tiles of one chunk, until a stage of Q comes round again.
      {2, 1, 1, n, {n, 9, 3}, n, 16, 1, 1},
      // Blocks finish one tile and begin the next, with a window that starts inside a chunk.
      {3, 2, 1, 8 * n, {8 * n - 3}, 6 * n, 16, 1, 4, Scores::steep},
  };
}

std::vector<Shape> shapes_of(const Tiling& tile) {
  const int parts = tile.split_at_run_time ? 2 : 1;
  const int m = tile.m;
  const int n = tile.n;
  const int wrapping = (2 * tile.stages + 1) * n * parts;
  const int square = 2 * m + 3;
  std::vector<Shape> shapes = {
      {1, 1, 1, 1, {1}, 0, 1, parts},                              // All parts of a split but one are empty.
      {1, 1, m + 1, n + 1, {n + 1}, n - 1, n, parts},              // Just outside a tile, both ways.
      {1, 2, m / 2, m / 2 + n * parts, {m / 2 + n}, n, 5, parts},  // Whole tiles.
      {2, 1, 5, 2 * n - 3, {-3, 0, 2}, 1, 2, parts, 2},            // Rows and sequences that see nothing.
      {1, 3, 3, wrapping - 3, {wrapping + 4}, wrapping - 9, 7, parts, 1, Scores::steep},  // The ring wraps twice.
      {1, 1, 18, 3 * n + 16, {3 * n + 16, 2 * n + 14}, 2 * n - 18, 3, parts},  // A window and a length hide keys.
      {1, 1, 16, 3 * n + 1, {3 * n + 1}, 3 * n - 1, 16, parts},  // The window hides one key, and a page holds one.
      {1, 1, 1, 3 * n + 17, {3 * n + 17, 3 * n + 17}, 3 * n, 16, parts},  // The last pages hold one key each.
      {1, 2, 2, 3 * n, {3 * n - 1}, 3 * n, 9, parts, 1, Scores::huge},
      // The diagonal crosses several tiles, and a block takes some of each length.
      {tile.persistent ? 3 : 1, 1, square, square + 1, {square + 1}, n + 1, 19, parts, 2},
      {2, 1, m + n + 2, 2, {5}, 3, 1, parts},  // More queries than keys, so each tile takes one step.
      {1, 1, 2, 0, {0}, 1, 2, parts},          // No keys at all.
  };
  if (tile.split_at_run_time) {
    shapes.push_back({1, 7, 1, 34 * n, {34 * n}, 34 * n, 48, 33});  // More parts than are blended at once.
    // Between these two, every part's highest score differs from the first one's.
    for (const int keys : {8 * n, 9 * n}) shapes.push_back({1, 7, 1, keys, {keys}, keys, 16, 8, 1, Scores::steep});
  } else if (tile.split_k > 1) {  // One block takes the parts, and the first just has no second step, or just has one.
    for (const int keys : {tile.split_k * n, tile.split_k * n + 1, (tile.split_k + 1) * n + 17})
      shapes.push_back({1, 3, 1, keys, {keys}, keys, 16, 1, 1, keys % n == 0 ? Scores::level : Scores::steep});
  }
  return shapes;
}

// Strides with a gap after every row, head and sequence, which are aligned no better than the real ones.
void imitate(Storage& storage, const Matrix& real, const Matrix& tight) {
  const int64_t whole = kFullAlignment / std::min(bytes_of(real.type), 2);
  const int64_t remainder = row_alignment(real) / bytes_of(real.type) % whole;
  const auto like = [&](int64_t least) { return round_up(least + 1, whole) + remainder; };
  const int64_t leading = like(tight.columns);
  if (storage.leading != 0) storage.leading = leading;
  const auto repeats = [&](int64_t count, int64_t stride) { return count > 1 && stride == 0 && real.span() > 0; };
  const int64_t head_stride = like(tight.rows * leading);
  storage.head_stride = repeats(real.heads, real.head_stride) ? 0 : head_stride;
  storage.batch_stride = repeats(real.batch, real.batch_stride) ? 0 : like(tight.heads * head_stride);
}

Witness witness_of(const AttentionProblem& real, const Shape& shape, const Tiling& tiling) {
  AttentionProblem small = real;
  small.batch = std::ssize(shape.lengths);
  small.heads_kv = shape.heads_kv;
  small.heads_q = int64_t{shape.heads_kv} * shape.group;
  small.seq_q = shape.queries;
  small.seq_kv = shape.keys;
  std::vector<int32_t> query_offsets = shape.offsets;
  std::vector<int32_t> key_offsets;
  if (real.ragged && shape.offsets.empty()) {
    query_offsets = offsets_of(std::vector<int32_t>(small.batch, shape.queries));
    small.seq_q = query_offsets.back();
  }
  if (real.packed_keys()) {
    key_offsets = offsets_of(shape.lengths, shape.keys > 0 ? 2 : 0);
    small.seq_kv = std::min<int64_t>(std::ranges::max(key_offsets) + 1, small.batch * shape.keys + key_offsets.front());
  }
  small.scale.reset();
  if (small.softcap) small.softcap = 1;
  small.split_kv = 0;
  if (shape.keys >= 3 * tiling.n) {
    const int shortest = real.kv_lens ? std::min(std::ranges::min(shape.lengths), shape.keys) : shape.keys;
    small.first_position = shortest - shape.queries;
  }
  if (real.window) small.window = std::max(shape.window, 0);
  if (real.paged()) {
    small.page_size = shape.page_size;
    small.pages = small.batch * small.pages_of_a_sequence();
    small.page_table_leading = small.pages_of_a_sequence() + 1;
  }
  std::map<std::string, Storage*> storages = {{"q", &small.q}, {"k", &small.k}, {"v", &small.v}, {"o", &small.o}};
  for (const auto& [name, storage] : storages) storage->leading.reset();
  if (small.bias) storages["bias"] = &*small.bias;
  if (small.score_scale) storages["score_scale"] = &*small.score_scale;
  for (const auto& [name, storage] : storages) {
    if (storage->leading != 0) storage->leading.reset();  // With 0, one row of scores stands for all.
  }
  const std::map<std::string, Matrix> tensors = real.tensors();
  for (const auto& [name, tight] : small.tensors()) {
    if (storages.contains(name)) imitate(*storages.at(name), tensors.at(name), tight);
  }
  ir::Sizes sizes = on_small_machine(small.sizes(), shape.compute_units, shape.parts);
  if (real.batch_invariant) {
    sizes.insert({{ir::kChunkSteps, shape.chunk_steps},
                  {ir::kChunksOfALength, shape.chunks_of_a_length},
                  {ir::kSlotsOfABlock, shape.slots}});
  }
  return {.problem = small,
          .sizes = sizes,
          .scores = shape.scores,
          .terrace = tiling.n,
          .lengths = shape.lengths,
          .query_offsets = query_offsets,
          .key_offsets = key_offsets};
}

}  // namespace

std::vector<Witness> witnesses_of(const AttentionProblem& real, const ir::Plan& plan, const Tiling& tiling) {
  std::vector<Witness> found;
  std::vector<Shape> shapes = shapes_of(tiling);
  if (std::ranges::count(plan.launches, "schedule", &ir::Launch::role) > 0) {
    std::ranges::copy_if(shapes_of_steps(tiling), std::back_inserter(shapes),
                         [&](const Shape& shape) { return real.ragged || shape.offsets.empty(); });
    if (real.batch_invariant) std::ranges::copy(shapes_of_chunks(tiling), std::back_inserter(shapes));
    for (Shape& shape : shapes) shape.parts = std::max(shape.parts, tiling.split_at_run_time ? 2 : 1);
  }
  for (Shape& shape : shapes) {
    const auto refused = [&] {
      return ir::unmet_precondition(plan, witness_of(real, shape, tiling).sizes).has_value();
    };
    // A plan may assume whole runs of keys in a page, or a window that covers a tile.
    if (real.paged() && refused()) shape.page_size = round_up(shape.page_size, 16);
    if (refused()) shape.window += tiling.n - 1;
    if (!refused()) found.push_back(witness_of(real, shape, tiling));
  }
  return found;
}

emulator::Controls controls_of(const Witness& witness, const AttentionProblem& problem) {
  emulator::Controls controls;
  if (problem.kv_lens) {
    controls["kv_lens"] = [&witness, &problem](int64_t sequence) {
      if (!witness.lengths.empty()) return witness.lengths.at(sequence);
      return static_cast<int32_t>(problem.seq_kv - (problem.batch - 1 - sequence) * 37 % (problem.seq_kv + 1));
    };
  }
  const auto offsets = [&problem](const std::vector<int32_t>& given, int64_t total) {
    return [&given, total, batch = problem.batch](int64_t index) {
      return given.empty() ? static_cast<int32_t>(total * index / batch) : given.at(index);
    };
  };
  if (problem.ragged) controls["cu_seqlens_q"] = offsets(witness.query_offsets, problem.seq_q);
  if (problem.packed_keys()) controls["cu_seqlens_k"] = offsets(witness.key_offsets, problem.seq_kv);
  if (problem.paged()) {
    controls["page_table"] = [&problem](int64_t offset) {
      const int64_t entries = problem.pages_of_a_sequence();
      const int64_t leading = problem.page_table_leading.value_or(entries);
      const int64_t number = leading == 0 ? offset : offset / leading * entries + offset % leading;
      const int64_t page = (problem.pages - number % problem.pages) % problem.pages;
      return static_cast<int32_t>(page == 0 ? -3 : (page == problem.pages - 1 ? page + 5 : page));
    };
  }
  return controls;
}

int64_t tiles_of(const AttentionProblem& problem, const Tiling& tiling) {
  const AttentionProblem even = problem.evened();
  return even.batch * even.heads_kv * ceil_div(even.group() * round_up(even.seq_q, 64), tiling.m);
}

Work work_of(const AttentionProblem& problem, const Tiling& tiling) {
  const AttentionProblem even = problem.evened();
  return {even.batch * even.heads_kv * ceil_div(even.group() * even.seq_q, tiling.m) * tiling.split_k,
          ceil_div(ceil_div(even.seq_kv, tiling.n), tiling.split_k)};
}

}  // namespace kw::verify
