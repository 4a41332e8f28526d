#include "emulator/interpreter.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "emulator/hazards.hpp"
#include "emulator/operations.hpp"

namespace kw::emulator {
namespace {

using ir::Opcode;

void declare_array(const Step& step) {
  const ir::Kernel& kernel = step.machine.kernel;
  std::fill_n(step.registers(0), kernel.arrays[step.op.array].count * kernel.warp_size, ~0U);  // NaN, as an f32.
}

// Those of an array of i64 follow all its low words. Other arrays have none.
uint32_t* high_words(const Step& step) {
  const ir::RegisterArray& array = step.machine.kernel.arrays[step.op.array];
  return array.type == ir::Type::i64 ? step.registers(array.count + step.op.immediate) : nullptr;
}

// A uniform register keeps its value in the first lane alone.
void read_register(const Step& step) {
  const Lanes result = step.out();
  const uint32_t* from = step.registers(step.op.immediate);
  const int lanes = result.mask == 0 ? 1 : step.warp.lanes;
  for (int lane = 0; lane < lanes; ++lane) result.cells[lane] = static_cast<int32_t>(from[lane]);
  const uint32_t* high = high_words(step);
  for (int lane = 0; high != nullptr && lane < lanes; ++lane)
    result.cells[lane] = static_cast<int64_t>(uint64_t{high[lane]} << 32 | from[lane]);
}

void write_register(const Step& step) {
  const Lanes value = step.in(0);
  uint32_t* to = step.registers(step.op.immediate);
  const int lanes = step.machine.kernel.arrays[step.op.array].uniform ? 1 : step.warp.lanes;
  for (int lane = 0; lane < lanes; ++lane) to[lane] = static_cast<uint32_t>(value[lane]);
  uint32_t* high = high_words(step);
  for (int lane = 0; high != nullptr && lane < lanes; ++lane) high[lane] = static_cast<uint32_t>(value[lane] >> 32);
}

void exchange(const Step& step) {
  for (int lane = 0; lane < step.warp.lanes; ++lane) step.out()[lane] = step.in(0)[partner_of(step, lane)];
}

void any_lane(const Step& step) {
  ++step.warp.votes;
  step.out()[0] = 0;
  for (int lane = 0; lane < step.warp.lanes; ++lane) step.out()[0] |= step.in(0)[lane];
}

// In a cluster, a shared address carries the block's rank in its top bits.
int64_t shared_address(const Step& step) {
  return int64_t{step.warp.rank} << 24 | step.machine.kernel.buffers[step.op.buffer].offset;
}

// A jump names the operation before the one to run next.
void begin_loop(const Step& step) {
  if (step.uniform(2) <= 0) fault("deadlock", "a loop with a step of {} never ends", step.uniform(2));
  step.out()[0] = step.uniform(0);
  if (step.uniform(0) < step.uniform(1)) {
    step.warp.held.iterations.push_back(0);
  } else {
    step.warp.next = step.op.partner;
  }
}

void end_loop(const Step& step, const Step& opener) {
  constexpr int kRoundsAtEachEnd = 2;
  const int64_t end = opener.uniform(1);
  const int64_t stride = opener.uniform(2);
  int64_t& counter = opener.out()[0] += stride;
  if (!std::in_range<int32_t>(counter))
    fault("overflow", "a loop's counter reaches {}, which overflows 32 bits", counter);
  if (counter >= end) return step.warp.held.iterations.pop_back();

  step.warp.next = step.op.partner;
  int& iteration = ++step.warp.held.iterations.back();
  const Mode& mode = step.machine.mode;
  if (const int period = mode.period;
      period > 0 && iteration == kRoundsAtEachEnd && !mode.steering->every_round[step.op.partner]) {
    const int64_t skipped = std::max<int64_t>(ceil_div(end - counter, stride) - kRoundsAtEachEnd, 0) / period * period;
    counter += skipped * stride;
    iteration += static_cast<int>(skipped);
  }
}

void end_scope(const Step& step) {
  const Step opener(step.machine, step.warp, step.machine.kernel.ops[step.op.partner]);
  if (opener.op.code == Opcode::loop_begin) end_loop(step, opener);
  if (opener.op.code != Opcode::one_lane_begin) return;
  step.warp.lanes = step.machine.kernel.warp_size;
  note_order(step);
}

// Returns false if the operation has to wait.
bool execute(const Step& step) {
  const ir::Op& op = step.op;
  Warp& warp = step.warp;
  if (step.machine.hazards != nullptr) {
    follow_sums(step);
    follow_poison(step);
  }
  switch (op.code) {
    case Opcode::parameter: step.out()[0] = step.machine.parameters[op.immediate]; break;
    case Opcode::lane:
      for (int lane = 0; lane < warp.lanes; ++lane) step.out()[lane] = lane;
      break;
    case Opcode::warp: step.out()[0] = warp.index; break;
    case Opcode::block: step.out()[0] = step.block().index; break;
    case Opcode::shared_address: step.out()[0] = shared_address(step); break;

    case Opcode::add:
    case Opcode::subtract:
    case Opcode::multiply:
    case Opcode::floor_divide:
    case Opcode::remainder:
    case Opcode::minimum:
    case Opcode::maximum:
    case Opcode::bit_and:
    case Opcode::bit_or:
    case Opcode::bit_xor:
    case Opcode::shift_left:
    case Opcode::shift_right:
    case Opcode::less:
    case Opcode::less_equal:
    case Opcode::equal:
    case Opcode::not_equal:
    case Opcode::select:
    case Opcode::widen:
    case Opcode::narrow:
    case Opcode::join:
    case Opcode::multiply_add:
    case Opcode::exp2:
    case Opcode::log2:
    case Opcode::reciprocal:
    case Opcode::to_float:
    case Opcode::scale_pair:
    case Opcode::subtract_from_pair:
    case Opcode::pack:
    case Opcode::widen_pair:
    case Opcode::unpack: compute(step); break;

    case Opcode::exchange: exchange(step); break;
    case Opcode::first_lane: step.out()[0] = step.in(0)[0]; break;
    case Opcode::any_lane: any_lane(step); break;

    case Opcode::declare_array: declare_array(step); break;
    case Opcode::read_register: read_register(step); break;
    case Opcode::write_register: write_register(step); break;

    case Opcode::if_begin:
      if (step.uniform(0) == 0) warp.next = op.partner;
      break;
    case Opcode::else_begin: warp.next = op.partner; break;
    case Opcode::loop_begin: begin_loop(step); break;
    case Opcode::one_lane_begin: warp.lanes = 1; break;
    case Opcode::end: end_scope(step); break;

    case Opcode::load_global:
    case Opcode::load_window:
    case Opcode::load_shared: load(step); break;
    case Opcode::store_global:
    case Opcode::store_shared: store(step); break;
    case Opcode::atomic_global:
    case Opcode::atomic_shared: atomic(step); break;
    case Opcode::prefetch_global: prefetch(step); break;
    case Opcode::load_matrix: load_matrix(step); break;
    case Opcode::store_matrix: store_matrix(step); break;
    case Opcode::copy_async: copy_async(step); break;
    case Opcode::send: send(step); break;
    case Opcode::tensor_load: tensor_load(step); break;
    case Opcode::tensor_prefetch: tensor_prefetch(step); break;
    case Opcode::tensor_store: tensor_store(step); break;
    case Opcode::copy_window: copy_window(step); break;
    case Opcode::move_tile: move_tile(step); break;
    case Opcode::mma: (step.machine.kernel.wavefronts ? wave_mma : mma)(step); break;
    case Opcode::wgmma:
    case Opcode::wgmma_from_registers: wgmma(step); break;

    case Opcode::sync_warps: return sync_warps(step);
    case Opcode::arrive_warps: arrive_warps(step); break;
    case Opcode::cluster_arrive: cluster_arrive(step); break;
    case Opcode::cluster_wait: return cluster_wait(step);
    case Opcode::barrier_init: barrier_init(step); break;
    case Opcode::barrier_arrive:
    case Opcode::barrier_arrive_at:
    case Opcode::barrier_expect: barrier_arrive(step); break;
    case Opcode::copy_arrive: copy_arrive(step); break;
    case Opcode::barrier_wait: return barrier_wait(step);
    case Opcode::set_flag: set_flag(step); break;
    case Opcode::await_flag: await_flag(step); break;
    case Opcode::shrink_registers:
    case Opcode::grow_registers: return change_registers(step);

    case Opcode::await_copies:
    case Opcode::await_shared:
    case Opcode::copy_commit:
    case Opcode::copy_wait:
    case Opcode::store_commit:
    case Opcode::store_wait:
    case Opcode::sync_warp:
    case Opcode::barrier_publish:
    case Opcode::proxy_fence:
    case Opcode::await_previous_kernel:
    case Opcode::wgmma_commit:
    case Opcode::wgmma_wait: note_order(step); break;

    case Opcode::pin_array:  // `follow_sums` has dealt with these two.
    case Opcode::wgmma_fence:
    case Opcode::map_prefetch:  // And these are hints.
    case Opcode::settle_array:
    case Opcode::keep_order:
    case Opcode::start_next_kernel: break;
  }
  return true;
}

// Names every place in the recipe where warps are stuck. A wrong count or register split is the cause of the rest.
Finding deadlock(Machine& machine) {
  std::map<size_t, Finding> places;
  for (Warp& warp : machine.warps) {
    if (warp.next == machine.kernel.ops.size()) continue;
    const Step step(machine, warp, machine.kernel.ops[warp.next]);
    const Finding finding = stuck(step).seen_at(step.site());
    if (finding.kind != "deadlock") return finding;
    places.try_emplace(warp.next, finding);
  }
  Finding all = places.begin()->second;
  all.message = "no warp can move";
  all.lines.clear();
  for (const auto& [place, finding] : places) {
    all.message += "; " + finding.message;
    all.lines.push_back(finding.lines.front());
  }
  return all;
}

// Returns whether anything changed. Arriving at a barrier is a change even if the warp then has to wait.
bool run_until_blocked(Machine& machine, Warp& warp) {
  const std::vector<ir::Op>& ops = machine.kernel.ops;
  if (warp.next == ops.size()) return false;
  const bool had_arrived = warp.awaited_phase.has_value();
  bool moved = false;
  for (; warp.next < ops.size() && execute({machine, warp, ops[warp.next]}); ++warp.next) moved = true;
  if (warp.next == ops.size()) --machine.blocks[warp.rank].running_warps;
  return moved || had_arrived != warp.awaited_phase.has_value();
}

}  // namespace

std::optional<Finding> run_cluster(Machine& machine, int64_t number) {
  machine.reset(number);
  if (machine.hazards != nullptr) machine.hazards->begin_cluster(number);
  const std::vector<ir::Op>& ops = machine.kernel.ops;
  for (bool moved = true; moved;) {
    moved = false;
    for (int64_t turn = 0, warps = std::ssize(machine.warps); turn < warps; ++turn) {
      Warp& warp = machine.warps[machine.mode.whose_turn(turn, warps)];
      try {
        moved = run_until_blocked(machine, warp) || moved;
      } catch (const Fault& seen) {
        return seen.seen_at(Step(machine, warp, ops[warp.next]).site());
      } catch (const race::Hazard& hazard) {
        return machine.hazards->translate(hazard).seen_at(Step(machine, warp, ops[warp.next]).site());
      }
    }
  }
  const bool finished = std::ranges::all_of(machine.warps, [&](const Warp& warp) { return warp.next == ops.size(); });
  return finished ? check_exit(machine) : deadlock(machine);
}

}  // namespace kw::emulator
