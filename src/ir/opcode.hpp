// Every operation of the IR. The signature table, the printer and the emulator each switch over all of them, so a
// new one does not compile until it is validated, printed and emulated. `Builder` documents what each one does.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace kw::ir {

enum class Opcode : uint8_t {
  // Where a thread is, and what it was given.
  parameter,
  lane,
  warp,
  block,
  shared_address,

  // Arithmetic.
  add,
  subtract,
  multiply,
  floor_divide,
  remainder,
  minimum,
  maximum,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  less,
  less_equal,
  equal,
  not_equal,
  select,
  widen,
  narrow,
  join,
  multiply_add,
  exp2,
  log2,
  reciprocal,
  to_float,
  scale_pair,
  subtract_from_pair,
  pack,
  widen_pair,
  unpack,

  // Between lanes.
  exchange,
  first_lane,
  any_lane,

  // Register arrays.
  declare_array,
  read_register,
  write_register,
  pin_array,
  settle_array,

  // Structure. `end` closes any of the others.
  if_begin,
  else_begin,
  loop_begin,
  one_lane_begin,
  end,

  // Memory, lane by lane.
  load_global,
  store_global,
  atomic_global,
  prefetch_global,
  load_shared,
  store_shared,
  atomic_shared,
  load_matrix,
  store_matrix,
  copy_async,
  copy_commit,
  copy_wait,
  copy_arrive,
  send,

  // Memory, a box at a time.
  map_prefetch,
  tensor_load,
  tensor_prefetch,
  tensor_store,
  store_commit,
  store_wait,

  // Memory on wavefronts, where every wait counts instructions.
  load_window,
  copy_window,
  move_tile,
  await_copies,
  await_shared,
  keep_order,

  // Synchronisation.
  sync_warp,
  sync_warps,
  arrive_warps,
  cluster_arrive,
  cluster_wait,
  barrier_init,
  barrier_publish,
  barrier_arrive,
  barrier_arrive_at,
  barrier_expect,
  barrier_wait,
  set_flag,
  await_flag,
  proxy_fence,
  shrink_registers,
  grow_registers,
  await_previous_kernel,
  start_next_kernel,

  // Matrix instructions.
  mma,
  wgmma,
  wgmma_from_registers,
  wgmma_fence,
  wgmma_commit,
  wgmma_wait,
};

constexpr int kOpcodes = static_cast<int>(Opcode::wgmma_wait) + 1;

/// What an atomic does to an i32 in memory. Each gives the same final value in any order.
enum class Atomic : uint8_t { add, minimum, maximum };
std::span<const std::string_view> spellings(Atomic tag);

enum class Issue : uint8_t {
  any_lanes,   // May carry a predicate, and may stand inside `one_lane`.
  whole_warp,  // Every lane must execute it together.
  one_lane,    // Only inside `one_lane`.
};

enum class Role : uint8_t {
  works,
  synchronises,  // Orders accesses. The verifier must notice if it is missing.
  hint,          // Only changes how long things take.
};

struct Signature {
  std::string_view name;

  // One letter for each operand: p predicate, i i32, l i64, f f32, w any 32-bit word, and one type shared by all
  // that carry the letter: I an integer, N a number, B an integer or a predicate, T anything. A trailing + repeats
  // the last letter one or more times.
  std::string_view operands;
  Issue issue = Issue::any_lanes;
  Role role = Role::works;
};

Signature signature_of(Opcode code);

}  // namespace kw::ir
