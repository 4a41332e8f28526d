#include "recipe/attention/list_tiles.hpp"

#include "recipe/common/block_scan.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Registers;
using ir::Type;
using ir::Value;
using ir::Values;

constexpr ir::Slack kIdleRound{.if_raised = "no thread has anything in that round"};

Value size(ir::Builder& b, const char* name) { return b.parameter(name, Expr::symbol(name)); }

Value clamped(ir::Builder& b, const ir::Tensor& tensor, Value index, Value most, Value when) {
  const Value given = b.load(b.steering(tensor), widen(index), 4, Type::i32, when)[0];
  return min(with_slack(max(given, 0), {.if_lowered = "what lies below 0 is empty too"}), most);
}

// Offsets, each of which is raised to the one before it, so that no two sequences overlap.
class Offsets {
 public:
  Offsets(ir::Builder& b, const ir::Tensor& tensor, const char* most)
      : b_(b),
        tensor_(tensor),
        most_(size(b, most)),
        first_(b.first_lane(clamped(b, tensor, b.integer(0), most_, {}))),
        end_(b.counter("end", first_)) {}

  // The first row of this thread's sequence, and how many it has.
  [[nodiscard]] std::pair<Value, Value> next(Value sequence, Value exists) const {
    const Value end = clamped(b_, tensor_, sequence + 1, most_, exists);
    const Scanned highest = scan_block(b_, tensor_.name + "_scan", {end}, ir::max)[0];
    const Value first = max(highest.before, end_.get());
    end_.set(max(highest.all, end_.get()));
    return {first, max(first, end) - first};
  }

  [[nodiscard]] Value first() const { return first_; }
  [[nodiscard]] Value end() const { return end_.get(); }

 private:
  ir::Builder& b_;
  const ir::Tensor& tensor_;
  Value most_;
  Value first_;
  Registers end_;
};

}  // namespace

ListedTiles list_tiles(ir::Builder& b, const AttentionTask& task, Value group, const TileVisitor& visit) {
  const int threads = b.declared().threads();
  const int rows = task.config.tile.m;
  const Value thread = b.warp() * task.target.warp_size + b.lane();
  const Value batch = size(b, "batch");
  std::optional<Offsets> of_queries;
  std::optional<Offsets> of_keys;
  if (task.cu_seqlens_q) of_queries.emplace(b, *task.cu_seqlens_q, "seq_q");
  if (task.cu_seqlens_k) of_keys.emplace(b, *task.cu_seqlens_k, "seq_kv");
  const ir::Shared sequences = b.shared("sequences", int64_t{16} * threads, 16);
  const ir::Shared first_tiles = b.shared("first_tiles", int64_t{4} * threads, 4);
  const Registers tiles = b.counter("tiles", 0);

  b.loop(0, batch, threads, [&](Value first_sequence) {
    b.note_loop_slack(kIdleRound);
    const Value sequence = first_sequence + thread;
    const Value exists = sequence < batch;
    Values sizes = {b.integer(0), select(exists, size(b, "seq_q"), 0), b.integer(0), size(b, "seq_kv")};
    if (task.kv_lens) sizes[3] = clamped(b, *task.kv_lens, sequence, sizes[3], exists);
    if (of_queries) std::tie(sizes[0], sizes[1]) = of_queries->next(sequence, exists);
    if (of_keys) std::tie(sizes[2], sizes[3]) = of_keys->next(sequence, exists);
    const Scanned count = scan_block(b, "tile_scan", {(sizes[1] * group + (rows - 1)) / rows})[0];
    b.store(sequences, thread * 16, 16, sizes);
    b.store(first_tiles, thread * 4, 4, {count.before});
    if (b.declared().wavefronts) b.await_shared();
    b.sync_block();

    b.loop(0, count.all, threads, [&](Value first_tile) {
      b.note_loop_slack(kIdleRound);
      const Value number = first_tile + thread;
      const Value wanted = with_slack(number < count.all, {.if_raised = "nobody reads the tile past the last"});
      Value owner = b.integer(0);
      Value owners_first = b.integer(0);
      for (int leap = threads / 2; leap > 0; leap /= 2) {
        const Value first = b.load(first_tiles, (owner + leap) * 4, 4, Type::i32)[0];
        const Value further = wanted & (first <= number);
        owner = select(further, owner + leap, owner);
        owners_first = select(further, first, owners_first);
      }
      const Values its = b.load(sequences, owner * 16, 16, Type::i32);
      const Value first_row = select(wanted, number - owners_first, 0) * rows;
      visit(tiles.get() + number, {first_sequence + owner, its[0], its[1], its[2], its[3], first_row}, wanted);
    });
    tiles.set(tiles.get() + count.all);
  });
  if (of_queries) return {tiles.get(), of_queries->first(), of_queries->end()};
  return {tiles.get(), b.integer(0), batch * size(b, "seq_q")};
}

Value schedule_signature(ir::Builder& b, const AttentionTask& task, const Expr& more) {
  constexpr int64_t kPrime = 2147483647;
  const AttentionProblem& problem = task.problem;
  int64_t kind = task.config.tile.m * 256 + task.config.tile.n;
  for (const bool trait :
       {problem.ragged, problem.paged(), problem.kv_lens, problem.batch_invariant, problem.window.has_value(),
        problem.causal == Causal::top_left, problem.causal == Causal::none})
    kind = 2 * kind + (trait ? 1 : 0);
  Expr sum = more * 1299709 + kind;
  int64_t factor = 1;
  for (const char* name : {"batch", "seq_q", "seq_kv", "heads_q", "heads_kv", "window"}) {
    factor = factor * 48271 % (1 << 28);
    sum = sum + Expr::symbol(name) * factor;
  }
  return b.parameter("signature", sum % kPrime);
}

}  // namespace kw::recipe
