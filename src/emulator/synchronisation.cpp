#include <algorithm>

#include "emulator/operations.hpp"

namespace kw::emulator {
namespace {

using ir::Opcode;

WarpBarrier& warp_barrier(const Step& step) {
  const int64_t id = step.uniform(0);
  if (id < 0 || id >= std::ssize(step.block().warp_barriers)) fault("barrier", "there is no hardware barrier {}", id);
  return step.block().warp_barriers[id];
}

// Warps that have exited count as having arrived.
int64_t missing_from_cluster(const Step& step) {
  return std::ranges::count_if(step.machine.warps, [&](const Warp& other) {
    return other.cluster_arrivals < step.warp.cluster_arrivals && other.next < step.machine.kernel.ops.size();
  });
}

}  // namespace

void arrive_warps(const Step& step) {
  WarpBarrier& barrier = warp_barrier(step);
  if (barrier.arrived > 0 && barrier.expected != step.op.immediate) {
    fault("barrier", "hardware barrier {} is joined as one of {} warps and as one of {}", step.uniform(0),
          barrier.expected, step.op.immediate);
  }
  barrier.expected = step.op.immediate;
  if (++barrier.arrived == barrier.expected) barrier = {.generation = barrier.generation + 1};
}

bool sync_warps(const Step& step) {
  std::optional<int64_t>& awaited = step.warp.awaited_generation;
  if (!awaited) {
    awaited = warp_barrier(step).generation;
    arrive_warps(step);
  }
  if (warp_barrier(step).generation == awaited) return false;
  awaited.reset();
  return true;
}

void cluster_arrive(const Step& step) {
  if (step.warp.cluster_arrivals++ != step.warp.cluster_waits) {
    fault("barrier", "the warp arrives at the cluster's barrier again without having waited for it");
  }
}

bool cluster_wait(const Step& step) {
  if (step.warp.cluster_arrivals == step.warp.cluster_waits) {
    fault("deadlock", "the warp waits for the cluster's barrier without having arrived at it");
  }
  if (missing_from_cluster(step) > 0) return false;
  ++step.warp.cluster_waits;
  return true;
}

void barrier_init(const Step& step) {
  step.block().barriers[step.barrier_address(step.uniform(0))] = {step.op.immediate, step.op.immediate};
}

void barrier_arrive(const Step& step) {
  for (int lane = 0; lane < step.warp.lanes; ++lane) {
    if (!step.enabled(lane)) continue;
    Block& owner = step.op.code == Opcode::barrier_arrive_at ? step.peer(step.in(1)[lane]) : step.block();
    step.barrier(owner, step.in(0)[lane]).update(1, step.op.code == Opcode::barrier_expect ? step.in(1)[lane] : 0);
  }
}

bool barrier_wait(const Step& step) {
  return (step.barrier(step.block(), step.uniform(0)).phase & 1) != step.uniform(1);
}

bool change_registers(const Step& step) {
  const int64_t more = step.op.immediate - step.warp.registers;
  if (step.op.code == Opcode::grow_registers ? more < 0 : more > 0) {
    fault("registers", "a thread with {} registers cannot get to {} this way", step.warp.registers, step.op.immediate);
  }
  if (more > step.block().spare_registers) return false;
  step.block().spare_registers -= more;
  step.warp.registers = step.op.immediate;
  return true;
}

std::string describe_wait(const Step& step) {
  if (step.op.code == Opcode::barrier_wait) {
    const Barrier& barrier = step.barrier(step.block(), step.uniform(0));
    return fmt::format("phase {} of {}[{}], which lacks {} of {} arrivals and {} bytes", barrier.phase,
                       step.machine.kernel.buffers[step.op.barriers].name, step.uniform(0), barrier.pending_arrivals,
                       barrier.arrivals, barrier.pending_bytes);
  }
  if (step.op.code == Opcode::sync_warps) {
    return fmt::format("hardware barrier {}, where {} of {} warps have arrived", step.uniform(0),
                       warp_barrier(step).arrived, step.op.immediate);
  }
  if (step.op.code == Opcode::cluster_wait) {
    return fmt::format("the cluster's barrier, which lacks {} warps", missing_from_cluster(step));
  }
  return fmt::format("{} registers a thread, more than the other warps have given up", step.op.immediate);
}

}  // namespace kw::emulator
