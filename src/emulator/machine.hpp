// The state of one emulated cluster, and checked access to it.
#pragma once

#include "emulator/emulator.hpp"
#include "emulator/slots.hpp"
#include "emulator/steering.hpp"
#include "race/shadow.hpp"

namespace kw::emulator {

using race::LaneMask;
class Hazards;
class SteeringMemory;

/// What comparisons of floats give when floats are not computed. With `mixed` they are true before every third vote
/// of a warp, and neighbouring warps are out of step.
enum class Comparisons : uint8_t { all_false, all_true, mixed };

struct Mode {
  const ir::Arguments* arguments = nullptr;  // Without them, only what steers moves, and no float is computed.
  bool poisoned_outputs = false;
  Order order = Order::ascending;
  Hazards* hazards = nullptr;
  int period = 0;  // Set when only the corners run.
  Comparisons float_comparisons = Comparisons::all_false;
  const SteeringOfLaunch* steering = nullptr;  // These two are set unless `arguments` is.
  SteeringMemory* steering_memory = nullptr;
  const SharedReads* shared_reads = nullptr;

  [[nodiscard]] int64_t whose_turn(int64_t turn, int64_t count) const {
    return order == Order::ascending ? turn : count - 1 - turn;
  }
};

/// A barrier in shared memory or in hardware. A phase ends when no arrivals and no bytes are pending.
struct Barrier {
  int64_t arrivals = 0;  // 0 until it is initialised.
  int64_t pending_arrivals = 0;
  int64_t pending_bytes = 0;
  int64_t phase = 0;
  Site latest;  // To arrive.
};

constexpr int kHardwareBarriers = 16;

struct Block {
  int rank = 0;  // In the cluster.
  int64_t index = 0;
  int running_warps = 0;
  int64_t spare_registers = 0;  // Given up by warps, summed over them.
  std::vector<std::byte> shared;
};

/// Which halves of each lane's word are undefined, and where that began.
struct Poison {
  std::array<LaneMask, 2> halves{};
  race::Taint origin = 0;

  [[nodiscard]] LaneMask lanes() const { return halves[0] | halves[1]; }
};

/// How far a register array is through the steps that separate wgmma's use of it from any other.
struct SumsState {
  int64_t group = 0;                   // Of its latest wgmma.
  race::Site issued = race::kNoSite;   // Set until that wgmma is awaited and the array pinned.
  race::Site touched = race::kNoSite;  // Set until a fence follows.
  race::Site written = race::kNoSite;  // Set until a pin follows.
  bool only_read = false;              // It holds fragments of A, which the wait alone sets free.
};

/// A warp is a program counter and a register file.
struct Warp {
  int rank = 0;  // Of its block in the cluster.
  int index = 0;
  size_t next = 0;
  int lanes = 0;  // The active ones are the first: all, or one inside `one_lane`.
  int64_t registers = 0;
  std::optional<int64_t> awaited_phase;  // Of the hardware barrier that it has arrived at.
  int64_t cluster_arrivals = 0;
  int64_t cluster_waits = 0;
  Site cluster_arrival;
  Site copy_arrival;  // Set until a commit and a wait cover the copies that it is for.
  bool copies_committed = false;
  int64_t votes = 0;
  int64_t wgmmas = 0;
  int64_t committed_groups = 0;
  int64_t retired_groups = 0;

  struct Storage {
    std::vector<int> iterations;  // Of the loops that it is in.
    std::vector<int64_t> values;  // An f32 is held as its bits.
    std::vector<uint32_t> arrays;

    // Only kept while looking for hazards.
    std::vector<Poison> value_poison;
    std::vector<Poison> array_poison;
    std::vector<SumsState> sums;
  } held;
};

/// A value's lanes. A uniform value has one cell, which every lane reads.
struct Lanes {
  int64_t* cells;
  int mask;

  int64_t& operator[](int lane) const { return cells[lane & mask]; }
};

inline float as_float(int64_t cell) { return std::bit_cast<float>(static_cast<uint32_t>(cell)); }
inline int64_t as_cell(float value) { return std::bit_cast<int32_t>(value); }

/// Bytes that have passed the bounds check, as data and as shadow. Either may be missing.
struct Place {
  std::byte* data = nullptr;
  race::Shadow* shadow = nullptr;
  int64_t address = 0;  // In the shadow's units: bytes of shared memory, elements of a tensor.
  int unit_bytes = 1;
  int tensor = ir::kNone;

  [[nodiscard]] Place after(int64_t bytes) const {
    return {data == nullptr ? nullptr : data + bytes, shadow,
            address + (bytes >> std::countr_zero(static_cast<unsigned>(unit_bytes))), unit_bytes, tensor};
  }
};

struct Machine {
  Machine(const ir::BoundLaunch& bound, const Mode& how);

  /// Makes the blocks of cluster `number` ready to start.
  void reset(int64_t number);

  [[nodiscard]] Spot barrier_spot(int barrier) const;

  const ir::BoundLaunch& launch;
  const ir::Kernel& kernel;
  Mode mode;
  bool numeric;
  Hazards* hazards;
  Slots slots;
  std::vector<int64_t> parameters;
  std::vector<std::byte*> tensors;
  std::vector<Block> blocks;
  std::vector<Warp> warps;

  // Each block has its hardware barriers, and then those of each buffer of barriers.
  int barriers_of_a_block = kHardwareBarriers;
  std::vector<int> first_barrier;  // By buffer.
  std::vector<Barrier> barriers;

  std::map<std::pair<int, int64_t>, race::Release> flags;  // That this launch has set, by tensor and offset.
};

/// One operation, as one warp executes it.
class Step {
 public:
  Step(Machine& state, Warp& executing, const ir::Op& operation) : machine(state), warp(executing), op(operation) {}

  /// In a run without data: whether the operation reads or writes integers that steer.
  [[nodiscard]] bool moves_steering() const {
    return !machine.numeric && machine.mode.steering->moves[&op - machine.kernel.ops.data()];
  }

  [[nodiscard]] Lanes value(int id) const {
    const Slots::Slot& slot = machine.slots.values[id];
    return {&warp.held.values[slot.cell], slot.mask};
  }
  [[nodiscard]] Lanes in(size_t operand) const { return value(op.operands[operand]); }
  [[nodiscard]] Lanes out(size_t result = 0) const { return value(op.results[result]); }
  [[nodiscard]] int64_t uniform(size_t operand) const { return in(operand)[0]; }
  [[nodiscard]] ir::Type type(int id) const { return machine.kernel.values[id].type; }

  /// The lanes that are active and that the predicate lets through.
  [[nodiscard]] LaneMask enabled() const;

  /// The lanes of register `index` of an array, by default the operation's.
  [[nodiscard]] uint32_t* registers(int64_t index) const { return registers(op.array, index); }
  [[nodiscard]] uint32_t* registers(int array, int64_t index) const {
    return &warp.held.arrays[(machine.slots.arrays[array] + index) * machine.kernel.warp_size];
  }

  [[nodiscard]] Poison& poison(int id) const { return warp.held.value_poison[machine.slots.values[id].number]; }
  [[nodiscard]] Poison& register_poison(int64_t index) const { return register_poison(op.array, index); }
  [[nodiscard]] Poison& register_poison(int array, int64_t index) const {
    return warp.held.array_poison[machine.slots.arrays[array] + index];
  }

  [[nodiscard]] Block& block() const { return machine.blocks[warp.rank]; }
  [[nodiscard]] int warp_in_cluster() const { return warp.rank * machine.kernel.warps + warp.index; }
  [[nodiscard]] Site site() const;

  /// A block of the cluster that must still be running.
  [[nodiscard]] Block& peer(int64_t rank) const;

  /// The address of `bytes` at `offset` of a shared buffer, once it is checked.
  [[nodiscard]] int64_t shared_address(int buffer, int64_t offset, int64_t bytes, int64_t alignment) const;
  [[nodiscard]] Place shared_place(Block& owner, int64_t address) const;

  /// `bytes` at an element of the operation's tensor, once they are checked.
  [[nodiscard]] Place global_place(int64_t element, int64_t bytes, int64_t alignment) const;
  [[nodiscard]] Place global_place(int tensor, int64_t plane, int64_t row, int64_t column) const;

  /// Only that an element lies in the operation's tensor.
  void check_inside(int64_t element) const;

  /// Copies to global memory, if data moves.
  void write_global(const Place& to, const void* from, int64_t bytes) const;

  /// The number, in the cluster, of one of the operation's barriers.
  [[nodiscard]] int barrier(const Block& owner, int64_t index) const;

  Machine& machine;
  Warp& warp;
  const ir::Op& op;
};

template <typename Visit>
void each_lane_of(LaneMask lanes, const Visit& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

/// The lane that an `exchange` reads.
inline int partner_of(const Step& step, int lane) {
  const int64_t other = lane ^ step.in(1)[lane];
  if (other < 0 || other >= step.warp.lanes) fault("out_of_bounds", "there is no lane {} to exchange with", other);
  return static_cast<int>(other);
}

/// Where the 128-, 64- or 32-byte swizzle puts a shared address.
inline int64_t swizzled(int64_t address, int64_t width) {
  return width == 0 ? address : address ^ (address >> 7 & (width / 16 - 1)) << 4;
}

}  // namespace kw::emulator
