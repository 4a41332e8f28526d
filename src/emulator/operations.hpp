// What the operations do, in groups. The interpreter's switch hands each opcode to one of these.
#pragma once

#include <functional>

#include "emulator/machine.hpp"

namespace kw::emulator {

constexpr bool is_arithmetic(ir::Opcode code) { return code >= ir::Opcode::add && code <= ir::Opcode::unpack; }
void compute(const Step& step);

void load(const Step& step);  // From global or shared memory.
void store(const Step& step);
void atomic(const Step& step);
void prefetch(const Step& step);
void load_matrix(const Step& step);
void store_matrix(const Step& step);
void copy_async(const Step& step);
void copy_window(const Step& step);
void send(const Step& step);

void tensor_load(const Step& step);
void tensor_prefetch(const Step& step);
void tensor_store(const Step& step);
void move_tile(const Step& step);

void wave_mma(const Step& step);
void mma(const Step& step);
void wgmma(const Step& step);  // With A in shared memory or in registers.

void set_flag(const Step& step);
void await_flag(const Step& step);

// Those that return a bool can block. They return false then, and are tried again later.
bool sync_warps(const Step& step);
void arrive_warps(const Step& step);
void cluster_arrive(const Step& step);
bool cluster_wait(const Step& step);
void barrier_init(const Step& step);
void barrier_arrive(const Step& step);  // Any of the three arrivals.
void copy_arrive(const Step& step);
bool barrier_wait(const Step& step);
bool change_registers(const Step& step);

/// Counts the bytes that the lanes copy on a barrier. `move` makes the copy, given the moment when it will have ended.
void deliver(const Step& step, int barrier, LaneMask lanes, int64_t bytes,
             const std::function<void(race::Epoch)>& move);

/// Fences, commits, waits for groups and the like. Data moves at once, so they matter only to the search for hazards.
void note_order(const Step& step);

/// Why a blocked operation cannot go on.
Fault stuck(const Step& step);

/// What is left half done when every warp of the cluster has exited.
std::optional<Finding> check_exit(Machine& machine);

/// The first operand that is only data. Those before it decide an address, a branch or a barrier.
size_t first_data_operand(const ir::Op& op);

// While looking for hazards, these two see each operation before it runs.
void follow_poison(const Step& step);
void follow_sums(const Step& step);

}  // namespace kw::emulator
