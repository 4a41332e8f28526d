#include "ir/opcode.hpp"

#include <array>

#include "base/error.hpp"

namespace kw::ir {

std::span<const std::string_view> spellings(Atomic /*tag*/) {
  static constexpr auto kNames = std::to_array<std::string_view>({"add", "min", "max"});
  return kNames;
}

Signature signature_of(Opcode code) {
  switch (code) {
    case Opcode::parameter: return {"parameter", ""};
    case Opcode::lane: return {"lane", ""};
    case Opcode::warp: return {"warp", ""};
    case Opcode::block: return {"block", ""};
    case Opcode::shared_address: return {"shared_address", ""};
    case Opcode::add: return {"add", "NN"};
    case Opcode::subtract: return {"subtract", "NN"};
    case Opcode::multiply: return {"multiply", "NN"};
    case Opcode::floor_divide: return {"floor_divide", "ii"};
    case Opcode::remainder: return {"remainder", "ii"};
    case Opcode::minimum: return {"minimum", "II"};
    case Opcode::maximum: return {"maximum", "NN"};
    case Opcode::bit_and: return {"bit_and", "BB"};
    case Opcode::bit_or: return {"bit_or", "BB"};
    case Opcode::bit_xor: return {"bit_xor", "BB"};
    case Opcode::shift_left: return {"shift_left", "II"};
    case Opcode::shift_right: return {"shift_right", "II"};
    case Opcode::less: return {"less", "NN"};
    case Opcode::less_equal: return {"less_equal", "NN"};
    case Opcode::equal: return {"equal", "NN"};
    case Opcode::not_equal: return {"not_equal", "NN"};
    case Opcode::select: return {"select", "pTT"};
    case Opcode::widen: return {"widen", "i"};
    case Opcode::narrow: return {"narrow", "l"};
    case Opcode::join: return {"join", "ii"};
    case Opcode::multiply_add: return {"multiply_add", "fff"};
    case Opcode::exp2: return {"exp2", "f"};
    case Opcode::log2: return {"log2", "f"};
    case Opcode::reciprocal: return {"reciprocal", "f"};
    case Opcode::to_float: return {"to_float", "i"};
    case Opcode::scale_pair: return {"scale_pair", "ii"};
    case Opcode::subtract_from_pair: return {"subtract_from_pair", "ii"};
    case Opcode::pack: return {"pack", "ff"};
    case Opcode::unpack: return {"unpack", "i"};
    case Opcode::widen_pair: return {"widen_pair", "i"};
    case Opcode::exchange: return {"exchange", "wi", Issue::whole_warp};
    case Opcode::first_lane: return {"first_lane", "i", Issue::whole_warp};
    case Opcode::any_lane: return {"any_lane", "p", Issue::whole_warp};
    case Opcode::declare_array: return {"declare_array", ""};
    case Opcode::read_register: return {"read_register", ""};
    case Opcode::write_register: return {"write_register", "T"};
    case Opcode::pin_array: return {"pin_array", "", Issue::whole_warp, Role::synchronises};
    case Opcode::settle_array: return {"settle_array", "", Issue::whole_warp, Role::hint};
    case Opcode::if_begin: return {"if_begin", "p"};
    case Opcode::else_begin: return {"else_begin", ""};
    case Opcode::loop_begin: return {"loop_begin", "iii"};
    case Opcode::one_lane_begin: return {"one_lane_begin", "", Issue::whole_warp};
    case Opcode::end: return {"end", ""};
    case Opcode::load_global: return {"load_global", "l"};
    case Opcode::store_global: return {"store_global", "lw+"};
    case Opcode::atomic_global: return {"atomic_global", "li"};
    case Opcode::prefetch_global: return {"prefetch_global", "l", Issue::any_lanes, Role::hint};
    case Opcode::load_shared: return {"load_shared", "i"};
    case Opcode::store_shared: return {"store_shared", "iw+"};
    case Opcode::atomic_shared: return {"atomic_shared", "ii"};
    case Opcode::load_matrix: return {"load_matrix", "i", Issue::whole_warp};
    case Opcode::store_matrix: return {"store_matrix", "ii+", Issue::whole_warp};
    case Opcode::copy_async: return {"copy_async", "ili"};
    case Opcode::copy_commit: return {"copy_commit", "", Issue::any_lanes, Role::synchronises};
    case Opcode::copy_wait: return {"copy_wait", "", Issue::any_lanes, Role::synchronises};
    case Opcode::copy_arrive: return {"copy_arrive", "i", Issue::whole_warp, Role::synchronises};
    case Opcode::send: return {"send", "iiiwwww"};
    case Opcode::map_prefetch: return {"map_prefetch", "", Issue::one_lane, Role::hint};
    case Opcode::tensor_load: return {"tensor_load", "iiii+", Issue::one_lane};
    case Opcode::tensor_prefetch: return {"tensor_prefetch", "i+", Issue::one_lane, Role::hint};
    case Opcode::tensor_store: return {"tensor_store", "ii+", Issue::one_lane};
    case Opcode::store_commit: return {"store_commit", "", Issue::one_lane, Role::synchronises};
    case Opcode::store_wait: return {"store_wait", "", Issue::any_lanes, Role::synchronises};
    case Opcode::load_window: return {"load_window", "ili"};
    case Opcode::copy_window: return {"copy_window", "ilii+"};
    case Opcode::move_tile: return {"move_tile", "iliil", Issue::whole_warp};
    case Opcode::await_copies: return {"await_copies", "", Issue::whole_warp, Role::synchronises};
    case Opcode::await_shared: return {"await_shared", "", Issue::whole_warp, Role::synchronises};
    case Opcode::keep_order: return {"keep_order", "", Issue::whole_warp, Role::hint};
    case Opcode::sync_warp: return {"sync_warp", "", Issue::whole_warp, Role::synchronises};
    case Opcode::sync_warps: return {"sync_warps", "i", Issue::whole_warp, Role::synchronises};
    case Opcode::arrive_warps: return {"arrive_warps", "i", Issue::whole_warp, Role::synchronises};
    case Opcode::cluster_arrive: return {"cluster_arrive", "", Issue::whole_warp, Role::synchronises};
    case Opcode::cluster_wait: return {"cluster_wait", "", Issue::whole_warp, Role::synchronises};
    case Opcode::barrier_init: return {"barrier_init", "i", Issue::one_lane, Role::synchronises};
    case Opcode::barrier_publish: return {"barrier_publish", "", Issue::any_lanes, Role::synchronises};
    case Opcode::barrier_arrive: return {"barrier_arrive", "i", Issue::any_lanes, Role::synchronises};
    case Opcode::barrier_arrive_at: return {"barrier_arrive_at", "ii", Issue::any_lanes, Role::synchronises};
    case Opcode::barrier_expect: return {"barrier_expect", "ii", Issue::any_lanes, Role::synchronises};
    case Opcode::barrier_wait: return {"barrier_wait", "ii", Issue::any_lanes, Role::synchronises};
    case Opcode::set_flag: return {"set_flag", "l", Issue::whole_warp, Role::synchronises};
    case Opcode::await_flag: return {"await_flag", "l", Issue::whole_warp, Role::synchronises};
    case Opcode::proxy_fence: return {"proxy_fence", "", Issue::any_lanes, Role::synchronises};
    case Opcode::shrink_registers: return {"shrink_registers", "", Issue::whole_warp};
    case Opcode::grow_registers: return {"grow_registers", "", Issue::whole_warp};
    case Opcode::await_previous_kernel: return {"await_previous_kernel", "", Issue::any_lanes, Role::synchronises};
    case Opcode::start_next_kernel: return {"start_next_kernel", "", Issue::any_lanes, Role::hint};
    case Opcode::mma: return {"mma", "i+", Issue::whole_warp};
    case Opcode::wgmma: return {"wgmma", "llpi", Issue::whole_warp};
    case Opcode::wgmma_from_registers: return {"wgmma_from_registers", "lp", Issue::whole_warp};
    case Opcode::wgmma_fence: return {"wgmma_fence", "", Issue::whole_warp, Role::synchronises};
    case Opcode::wgmma_commit: return {"wgmma_commit", "", Issue::whole_warp, Role::synchronises};
    case Opcode::wgmma_wait: return {"wgmma_wait", "", Issue::whole_warp, Role::synchronises};
  }
  internal_error("unknown opcode");
}

}  // namespace kw::ir
