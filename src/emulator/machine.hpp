// The state of one emulated cluster, and checked access to it.
#pragma once

#include <array>
#include <map>

#include "emulator/emulator.hpp"
#include "emulator/slots.hpp"

namespace kw::emulator {

/// Thrown where a fault is seen. The interpreter adds who and where.
class Fault : public std::runtime_error {
 public:
  Fault(const char* kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] const char* kind() const { return kind_; }

 private:
  const char* kind_;
};

template <typename... Args>
[[noreturn]] void fault(const char* kind, fmt::format_string<Args...> text, Args&&... args) {
  throw Fault(kind, fmt::format(text, std::forward<Args>(args)...));
}

/// A barrier in shared memory. A phase ends when no arrivals and no bytes are pending.
struct Barrier {
  int64_t arrivals = 0;
  int64_t pending_arrivals = 0;
  int64_t pending_bytes = 0;
  int64_t phase = 0;

  void update(int64_t arrived, int64_t bytes);
};

/// A hardware barrier that counts warps.
struct WarpBarrier {
  int64_t expected = 0;
  int64_t arrived = 0;
  int64_t generation = 0;
};

struct Block {
  int64_t index = 0;
  int running_warps = 0;
  int64_t spare_registers = 0;  // Given up by warps, summed over them.
  std::vector<std::byte> shared;
  std::map<int64_t, Barrier> barriers;  // By address.
  std::array<WarpBarrier, 16> warp_barriers;
};

/// A warp is a program counter and a register file.
struct Warp {
  int rank = 0;  // Of its block in the cluster.
  int index = 0;
  size_t next = 0;
  int lanes = 0;  // The active ones are the first: all, or one inside `one_lane`.
  int64_t registers = 0;
  std::optional<int64_t> awaited_generation;  // Of the hardware barrier that it has arrived at.
  int64_t cluster_arrivals = 0;
  int64_t cluster_waits = 0;
  std::vector<int64_t> values;  // An f32 is held as its bits.
  std::vector<uint32_t> arrays;
};

/// A value's lanes. A uniform value has one cell, which every lane reads.
struct Lanes {
  int64_t* cells;
  int mask;

  int64_t& operator[](int lane) const { return cells[lane & mask]; }
};

inline float as_float(int64_t cell) { return std::bit_cast<float>(static_cast<uint32_t>(cell)); }
inline int64_t as_cell(float value) { return std::bit_cast<int32_t>(value); }

struct Machine {
  /// Without `arguments`, no data moves and no float is computed.
  Machine(const ir::BoundLaunch& bound, const ir::Arguments* arguments);

  /// Makes the blocks of cluster `number` ready to start.
  void reset(int64_t number);

  const ir::BoundLaunch& launch;
  const ir::Kernel& kernel;
  bool numeric;
  Slots slots;
  std::vector<int64_t> parameters;
  std::vector<std::byte*> tensors;
  std::vector<Block> blocks;
  std::vector<Warp> warps;
};

/// One operation, as one warp executes it.
class Step {
 public:
  Step(Machine& state, Warp& executing, const ir::Op& operation) : machine(state), warp(executing), op(operation) {}

  [[nodiscard]] Lanes value(int id) const {
    return {&warp.values[machine.slots.values[id]], machine.kernel.values[id].uniform ? 0 : ~0};
  }
  [[nodiscard]] Lanes in(size_t operand) const { return value(op.operands[operand]); }
  [[nodiscard]] Lanes out(size_t result = 0) const { return value(op.results[result]); }
  [[nodiscard]] int64_t uniform(size_t operand) const { return in(operand)[0]; }
  [[nodiscard]] ir::Type type(int id) const { return machine.kernel.values[id].type; }
  [[nodiscard]] bool enabled(int lane) const { return op.predicate == ir::kNone || value(op.predicate)[lane] != 0; }

  /// The lanes of register `index` of the operation's array.
  [[nodiscard]] uint32_t* registers(int64_t index) const {
    return &warp.arrays[machine.slots.arrays[op.array] + index * machine.kernel.warp_size];
  }

  [[nodiscard]] Block& block() const { return machine.blocks[warp.rank]; }

  /// A block of the cluster that must still be running.
  [[nodiscard]] Block& peer(int64_t rank) const;

  /// The address of `bytes` at `offset` of a shared buffer, once it is checked.
  [[nodiscard]] int64_t shared_address(int buffer, int64_t offset, int64_t bytes, int64_t alignment) const;

  /// The same for the operation's global tensor. Null when no data moves.
  [[nodiscard]] std::byte* global_address(int64_t element, int64_t bytes, int64_t alignment) const;

  [[nodiscard]] int64_t barrier_address(int64_t index) const;
  [[nodiscard]] Barrier& barrier(Block& owner, int64_t index) const;

  Machine& machine;
  Warp& warp;
  const ir::Op& op;
};

/// Where the 128-, 64- or 32-byte swizzle puts a shared address.
inline int64_t swizzled(int64_t address, int64_t width) {
  return width == 0 ? address : address ^ (address >> 7 & (width / 16 - 1)) << 4;
}

}  // namespace kw::emulator
