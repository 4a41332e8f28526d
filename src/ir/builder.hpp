// What a recipe writes a kernel with: one method for each operation that has an effect.
//
// Shared offsets count bytes from the start of a buffer; global offsets are i64 and count elements. A `when`
// predicate masks lanes: a masked load gives zero. Never put two loads in one C++ expression: their order would
// depend on the host compiler.
#pragma once

#include <functional>
#include <span>

#include "ir/recorder.hpp"
#include "target/target.hpp"

namespace kw::ir {

struct Shared {
  int index = kNone;
};
struct Barriers {
  int index = kNone;
};
struct Global {
  int index = kNone;
};
struct Map {
  int index = kNone;
};

/// Mutable registers with constant indices.
class Registers {
 public:
  Registers() = default;
  Registers(Recorder* recorder, int array, int count) : recorder_(recorder), array_(array), count_(count) {}

  [[nodiscard]] Value get(int index = 0, Here at = Here::current()) const;
  void set(int index, const Operand& value) const;
  void set(const Operand& value) const { set(0, value); }
  void fill(const Operand& value) const;
  [[nodiscard]] int size() const { return count_; }
  [[nodiscard]] Type type() const { return recorder_->array_type(array_); }
  [[nodiscard]] int array() const { return array_; }

 private:
  Recorder* recorder_ = nullptr;
  int array_ = kNone;
  int count_ = 0;
};

using Values = std::vector<Value>;

class Builder {
 public:
  using Body = std::function<void()>;
  using LoopBody = std::function<void(Value)>;

  Builder(int warp_size, int warps, int cluster = 1);
  Builder(const Target& target, int warps, int cluster = 1);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() = default;

  /// The kernel so far: its declarations, without operations.
  [[nodiscard]] const Kernel& declared() const { return kernel_; }

  /// Validates the kernel and hands it over.
  Kernel finish();

  // ---- Declarations. Declaring a name again gives the same thing.
  Value parameter(const std::string& name, const Expr& value, Type type = Type::i32, Here at = Here::current());
  Value scalar(const std::string& name, Here at = Here::current()) { return parameter(name, 0, Type::f32, at); }
  Global global(const Tensor& tensor);

  /// `global`, for an input whose values decide addresses, branches or masks of lanes: lengths, offsets, routes or a
  /// page table. The verifier's witnesses must supply them. What the plan writes itself needs no such declaration.
  Global steering(const Tensor& input);

  Map map(const Tensor& tensor, int rank, int box_columns, const Expr& box_rows, int swizzle_bytes, int rows_before = 0,
          int box_heads = 1);
  Shared shared(const std::string& name, int64_t bytes, int alignment);
  Shared shared_at(const std::string& name, int64_t offset, int64_t bytes);  // May overlay other buffers.
  Barriers barriers(const std::string& name, int count);
  Registers registers(const std::string& name, Type type, int count, Here at = Here::current());
  Registers vectors(const std::string& name, int count, Here at = Here::current());  // Of four i32 each.
  Registers counter(const std::string& name, const Operand& initial);                // One warp-uniform i32.
  void note_registers(int live, int grown = 0);
  void note_overlapping_tiles() { kernel_.tiles_overlap = true; }

  // ---- Values.
  Value integer(int value) { return recorder_.constant(Type::i32, value); }
  Value real(float value) { return recorder_.constant(Type::f32, std::bit_cast<uint32_t>(value)); }
  Value truth(bool value) { return recorder_.constant(Type::predicate, value ? 1 : 0); }
  [[nodiscard]] Value lane() const { return lane_; }
  [[nodiscard]] Value warp() const { return warp_; }
  [[nodiscard]] Value block() const { return block_; }
  Value address_of(Shared buffer, Here at = Here::current());

  // ---- Between lanes.
  Value exchange(const Operand& value, const Operand& mask);  // Of the lane whose number differs in these bits.

  // Branches and loops may depend on these two.
  Value first_lane(const Operand& value);
  Value any_lane(const Operand& condition);

  // ---- Structure. Conditions and bounds must be the same in every lane.
  void when(const Operand& condition, const Body& then, const Body& otherwise = nullptr);
  void loop(const Operand& begin, const Operand& end, const Operand& step, const LoopBody& body);
  void loop(const Operand& count, const LoopBody& body) { loop(Operand(0, count.place), count, 1, body); }
  void note_loop_slack(Slack slack) { recorder_.scope_slack() = slack; }  // In its body. See `with_slack`.
  void one_lane(const Body& body, Here at = Here::current());  // Always the same lane; the rest wait at its end.

  // ---- Memory, lane by lane. One or two bytes travel in the low end of a word. Each lane has an offset of its own,
  // so these also gather and scatter rows.
  Values load(Global from, const Operand& offset, int bytes, Type type, Value when = {});
  Values stream(Global from, const Operand& offset, Value when);  // 16 bytes that no block of this unit needs again.
  void store(Global to, const Operand& offset, int bytes, const Values& words, Value when = {});
  void prefetch(Global from, const Operand& offset, Value when);  // The element's 128 bytes, into L2.
  Values load(Shared from, const Operand& offset, int bytes, Type type, Value when = {});
  void store(Shared to, const Operand& offset, int bytes, const Values& words, Value when = {});

  /// Changes an i32 and gives what it held before. Atomics of one kind do not race with each other, but they order
  /// nothing: only a barrier or the end of the launch lets anything else touch that word.
  Value atomic(Atomic kind, Global at, const Operand& offset, const Operand& value, Value when = {});
  Value atomic(Atomic kind, Shared at, const Operand& offset, const Operand& value, Value when = {});

  /// 8x8 cells of 16-bit elements, one a word. Lanes 8c to 8c+7 give the rows of cell c.
  Values load_matrix(Shared from, const Operand& row_offset, int cells, bool transposed);
  void store_matrix(Shared to, const Operand& row_offset, const Values& cells, bool transposed);

  /// Copies `valid_bytes` and fills the rest of `bytes` with zeros. Copies are committed and awaited in groups.
  void copy_async(Shared to, const Operand& offset, Global from, Value source, int bytes, Value valid_bytes,
                  Value when = {});
  void copy_commit(Here at = Here::current()) { plain(Opcode::copy_commit, at); }
  void copy_wait(int pending, Here at = Here::current()) { plain(Opcode::copy_wait, at, pending); }

  /// Each lane arrives at the barrier once all its copies so far have landed. The warp must still commit and await
  /// them all, with nothing left pending, before it exits.
  void copy_arrive(Barriers barriers, const Operand& index);

  /// Stores four words in block `rank` of the cluster, and counts their bytes on a barrier of that block.
  void send(Shared to, const Operand& offset, Barriers barriers, Value index, Value rank, const Values& words);

  // ---- Memory, a box at a time. A load fills what lies outside the tensor with zeros; a store leaves it out.
  void map_prefetch(Map map, Here at = Here::current());

  /// With `blocks`, a mask of the cluster, the box and its bytes arrive at the same offsets in each of them.
  void tensor_load(Shared to, const Operand& offset, Map map, const Values& corner, Barriers barriers, Value index,
                   Value blocks = {});
  void tensor_prefetch(Map map, const Values& corner, Here at = Here::current());  // Into L2.
  void tensor_store(Map map, const Values& corner, Shared from, const Operand& offset);
  void store_commit(Here at = Here::current()) { plain(Opcode::store_commit, at); }

  /// Waits until all but `pending` committed stores have read their shared memory.
  void store_wait(int pending, Here at = Here::current()) { plain(Opcode::store_wait, at, pending); }

  // ---- Memory on wavefronts. A window is the 2 GiB of a tensor from a `start` that all lanes share, and the offsets
  // into it are i32. A lane that is not `wanted`, or whose offset is `kNowhere`, gets zeros, with no branch.
  struct Window {
    Global tensor;
    Value start;
    Value shift;  // Shared too, and added to the offsets. It costs no instruction to change. See `kMostShiftBytes`.
  };
  Values load_window(const Window& from, const Operand& offset, int bytes, Value wanted = {}, Type type = Type::i32);

  /// Up to four copies, which land one after another from the shared `offset` on, and lane after lane. How far a copy
  /// lands after the first is added to its lanes' offsets too.
  void copy_window(Shared to, const Operand& offset, const Window& from, const Values& lane_offsets, int bytes);

  /// What is left of the tensor, counted from the tile's first element. Neither may be negative.
  struct Remainder {
    Value rows;
    Value columns;
  };

  /// What lies past the remainder becomes zeros, unless that is empty: nothing is written then.
  void move_tile(Shared to, const Operand& offset, Global from, Value start, Value leading, Remainder left,
                 const MovedTile& tile);

  /// Waits until all but the wave's latest `pending` copies of those two kinds have landed. They land in order.
  void await_copies(int pending, Here at = Here::current()) { plain(Opcode::await_copies, at, pending); }

  /// Waits for the wave's loads from and stores to shared memory. A barrier orders only what has been awaited.
  void await_shared(Here at = Here::current()) { plain(Opcode::await_shared, at); }

  /// A hint: move no instruction across this.
  void keep_order(Here at = Here::current()) { plain(Opcode::keep_order, at); }

  // ---- Synchronisation.
  void sync_warp(Here at = Here::current()) { plain(Opcode::sync_warp, at); }
  void sync_block(Here at = Here::current()) { sync_warps(Operand(0, at), kernel_.warps); }
  void sync_warps(const Operand& id, int warps);    // Hardware barrier `id`, 0 to 15.
  void arrive_warps(const Operand& id, int warps);  // Counts towards it without waiting.
  void cluster_arrive(Here at = Here::current()) { plain(Opcode::cluster_arrive, at); }
  void cluster_wait(Here at = Here::current()) { plain(Opcode::cluster_wait, at); }
  void barrier_init(Barriers barriers, const Operand& index, int arrivals);
  void barrier_publish(Here at = Here::current()) { plain(Opcode::barrier_publish, at); }
  void barrier_arrive(Barriers barriers, const Operand& index, Value when = {});
  void barrier_arrive_at(Barriers barriers, const Operand& index, Value rank, Value when = {});
  void barrier_expect(Barriers barriers, const Operand& index, const Operand& bytes, Value when = {});  // And arrive.
  void barrier_wait(Barriers barriers, const Operand& index, const Operand& parity);

  /// A flag is an i32 that an earlier launch has cleared, and that is set once. A warp that has awaited it sees the
  /// stores that the warp which set it made before. That warp's cluster must have a lower number, and so start no
  /// later.
  void set_flag(Global flags, const Operand& offset);
  void await_flag(Global flags, const Operand& offset);

  void proxy_fence(Here at = Here::current()) { plain(Opcode::proxy_fence, at); }
  void shrink_registers(int count, Here at = Here::current()) { plain(Opcode::shrink_registers, at, count); }
  void grow_registers(int count, Here at = Here::current()) { plain(Opcode::grow_registers, at, count); }
  void await_previous_kernel(Here at = Here::current()) { plain(Opcode::await_previous_kernel, at); }
  void start_next_kernel(Here at = Here::current()) { plain(Opcode::start_next_kernel, at); }

  /// Says why the synchronising operation just written could be left out. A null reason says nothing.
  void could_be_left_out(const char* reason) { recorder_.latest_slack().if_raised = reason; }

  // ---- Matrix instructions.
  void mma(const MatrixInstruction& instruction, Registers sums, int first, const Values& a, const Values& b,
           const Values& scales = {}, Here at = Here::current());  // The scales' words are A's, then B's.

  /// If `wanted_rows` is given, the rows of A from there on may hold anything and may be written meanwhile. The
  /// emulator holds the recipe to that: their sums are undefined.
  void wgmma(const MatrixInstruction& instruction, Registers sums, const Operand& a_descriptor, Value b_descriptor,
             Value accumulate, int64_t transposes, Value wanted_rows = {});

  /// A is the fragment from `first` on in `fragments`, which are locked like the sums until a wait.
  void wgmma(const MatrixInstruction& instruction, Registers sums, Registers fragments, int first,
             const Operand& b_descriptor, Value accumulate = {}, bool transposed_b = false);
  void wgmma_fence(Here at = Here::current()) { plain(Opcode::wgmma_fence, at); }
  void wgmma_commit(Here at = Here::current()) { plain(Opcode::wgmma_commit, at); }
  void wgmma_wait(int pending, Here at = Here::current()) { plain(Opcode::wgmma_wait, at, pending); }

  /// The compiler does not know that a wait changes registers. This keeps their uses on their side of it.
  void pin(Registers registers, Here at = Here::current());

  /// A hint: work these registers out by here. Left for later, that would keep what they come from alive.
  void settle(Registers registers, Here at = Here::current());

 private:
  void plain(Opcode code, Here at, int64_t immediate = 0);

  /// `op` with its operands, `first` and then `rest`, and the place of `first`.
  Op with(Op op, const Operand& first, const Values& rest = {}, Value when = {});
  Value value_of(const Operand& operand) { return {&recorder_, recorder_.node_of(operand)}; }
  Registers declare(const RegisterArray& array, Here at);

  Kernel kernel_;
  Recorder recorder_;
  Value lane_;
  Value warp_;
  Value block_;
};

}  // namespace kw::ir
