#include "recipe/attention/ragged/chunks.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Value;

constexpr int kBitsOfAnOctave = 3;

// Of a positive i32.
Value floor_log2(ir::Builder& b, Value value) {
  Value bits = b.integer(0);
  for (const int more : {16, 8, 4, 2, 1}) bits = bits + select(equal(value >> bits >> more, 0), 0, more);
  return bits;
}

}  // namespace

// Heads above 256 have short steps and many sums to merge.
ir::Sizes chunk_arguments(const AttentionProblem& problem) {
  return {{ir::kChunkSteps, problem.head_dim_v > 256 ? 32 : 16}, {ir::kSlotsOfABlock, 8}};
}

Expr most_chunks(const AttentionTask& task) {
  return ceil_divide(Expr::symbol("seq_kv"), Expr::symbol(ir::kChunkSteps) * task.config.tile.n);
}

Chunks::Chunks(ir::Builder& b)
    : b_(b), least_bits_(b.parameter("chunk_bits", ceil_log2(Expr::symbol(ir::kChunkSteps)))) {}

Chunks::Chunk Chunks::of(Value step) const {
  const Value doublings = floor_log2(b_, step >> least_bits_ >> kBitsOfAnOctave | 1);
  const Value bits = least_bits_ + doublings;
  return {(step >> bits) + (doublings << kBitsOfAnOctave), step >> bits << bits, 1 << bits};
}

Value Chunks::count(Value first_step, Value steps) const {
  const Value last = of(first_step + steps - select(equal(steps, 0), 0, 1)).number;
  return last - of(first_step).number + 1;
}

ChunkMerge::ChunkMerge(const References& references, const Row& so_far, const Row& next) {
  row.top = max(so_far.top, next.top);
  const References::Reference raised = references.of(row.top);
  factors.so_far = references.shrink(references.of(so_far.top), raised);
  factors.next = references.shrink(references.of(next.top), raised);
  row.total = factors.sum(so_far.total, next.total);
}

}  // namespace kw::recipe
