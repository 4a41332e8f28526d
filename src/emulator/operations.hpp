// What the operations do, in groups. The interpreter's switch hands each opcode to one of these.
#pragma once

#include "emulator/machine.hpp"

namespace kw::emulator {

void compute(const Step& step);  // Any arithmetic opcode.

void load(const Step& step);  // From global or shared memory.
void store(const Step& step);
void load_matrix(const Step& step);
void store_matrix(const Step& step);
void copy_async(const Step& step);
void send(const Step& step);

void tensor_load(const Step& step);
void tensor_prefetch(const Step& step);
void tensor_store(const Step& step);

void mma(const Step& step);
void wgmma(const Step& step);

// Those that return a bool can block. They return false then, and are tried again later.
bool sync_warps(const Step& step);
void arrive_warps(const Step& step);
void cluster_arrive(const Step& step);
bool cluster_wait(const Step& step);
void barrier_init(const Step& step);
void barrier_arrive(const Step& step);  // Any of the three arrivals.
bool barrier_wait(const Step& step);
bool change_registers(const Step& step);

/// What a blocked operation is waiting for.
std::string describe_wait(const Step& step);

}  // namespace kw::emulator
