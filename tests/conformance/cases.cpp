#include "conformance/cases.hpp"

#include "conformance/bench.hpp"

namespace kw::conformance {
namespace {

void integers(Bench& t, Builder& b) {
  const Value x = t.word(0, Type::i32);
  const Value y = t.word(1, Type::i32);
  const Value small_x = (x & 0xffff) - 0x8000;
  const Value small_y = (y >> 17) - 0x4000;
  const Value divisor = (y >> ((x & 15) + 2)) + 1;
  t.emit_all({small_x + small_y, small_x - small_y, small_x * small_y, (x >> 1) / divisor, (x >> 1) % divisor,
              min(x, y), max(x, y), x & y, x | y, x ^ y, x << (y & 31), x >> (y & 31), b.parameter("narrow", -7),
              b.block(), b.warp()});
  for (const Value truth :
       {x < y, x <= y, equal(x, y), not_equal(x, y), (x < 0) & (y < 0), (x < 0) | (y < 0), (x < 0) ^ (y < 0)})
    t.emit_truth(truth);

  const Value joined = join_words(x, y);
  const Value count = widen(x & 63);
  for (const Value wide : {widen(x) * widen(y), widen(x) + b.parameter("wide", int64_t{3} << 40, Type::i64),
                           widen(x) - widen(y), joined << count, joined >> count, min(joined, widen(x)),
                           max(joined, widen(x)), select(joined < widen(y), joined, widen(y))}) {
    t.emit_all({narrow(wide & 0xffffff), narrow(wide >> 24 & 0xffffff), narrow(wide >> 48)});
  }
}

void floats(Bench& t, Builder& b) {
  const Value x = t.word(0, Type::f32);
  const Value y = t.word(1, Type::f32);
  const Value z = t.word(2, Type::f32);
  t.emit_all(
      {x + y, x - y, x * y, max(x, y), multiply_add(x, y, z), x * y + z, x * b.scalar("alpha"), select(x < y, x, y)});
  for (const Value truth : {x < y, x <= y, equal(x, y), not_equal(x, y)}) t.emit_truth(truth);
  const Value bits = t.word(2, Type::i32);
  for (const DataType format : {DataType::bf16, DataType::f16})
    t.emit_all({pack(format, x, y), pack(format, z, x), unpack(format, bits), unpack(format, t.id << 6)});
  if (!b.declared().wavefronts) t.emit_all({widen_pair(bits), widen_pair(t.id * 259)});
  t.emit_all({to_float(bits), to_float(t.word(0, Type::i32)), to_float(bits >> 5)});

  // The pairs have every exponent, subnormals included, against factors of every size.
  const Value pairs = (t.id * 67 & 0xffff) | t.id * 33 << 16;
  for (const bool by_high : {false, true}) {
    t.emit_all({scale_pair(t.word(0, Type::i32), t.word(1, Type::i32), by_high), scale_pair(pairs, bits, by_high),
                scale_pair(bits & 0x01c001c0, (t.id % 256) * 0x00800080 | (t.id / 256 % 2 * 0x00400040), by_high)});
    if (b.declared().wavefronts) continue;
    t.emit_all({scale_pair(pairs, bits, by_high, DataType::f16),
                scale_pair(bits & 0x0e000e00, t.id % 256 * 0x00800080, by_high, DataType::f16)});
    for (const DataType format : {DataType::bf16, DataType::f16}) {
      t.emit_all({subtract_from_pair(pairs, bits, by_high, format),
                  subtract_from_pair(pairs, pairs ^ (bits & 0x001f001f), by_high, format)});
    }
  }
}

// Where the true result is a power of two, zero or infinite, the approximate instructions give it exactly.
void exact_functions(Bench& t, Builder& /*b*/) {
  t.emit(reciprocal(unpack(DataType::bf16, t.id % 512 << 7)));
  t.emit(exp2(unpack(DataType::bf16, 0x4300 + t.id % 128 + (t.id & 128) * 256) -
              select(equal(t.id & 256, 0), 128.0F, -128.0F)));
  t.emit(log2(unpack(DataType::bf16, t.id % 2 * 0x7f80)));  // Of other powers of two it is not exact.
}

void approximate_functions(Bench& t, Builder& /*b*/) {
  const Value x = t.word(2, Type::f32);
  t.emit_all({exp2(x), reciprocal(x), log2(x * x + 4.0F)});  // Near 1, the logarithm's error is not relative.
}

void between_lanes(Bench& t, Builder& b) {
  b.steering(t.words);
  const Value x = t.word(2, Type::i32);
  t.emit_all({b.exchange(x, 2), b.exchange(t.word(0, Type::f32), x >> 3 & 31), b.first_lane(x)});
  t.emit_truth(b.any_lane(equal(t.id % 75, 0)));
}

void structure(Bench& t, Builder& b) {
  const ir::Registers sums = b.registers("sums", Type::i32, 2);
  const ir::Registers rounds = b.counter("rounds", 0);
  sums.fill(b.lane());
  b.loop(b.warp() - 3, b.block() * 2, 2, [&](Value step) {
    b.when(
        equal(step & 2, 0), [&] { sums.set(0, sums.get(0) * 3 + step); },
        [&] { sums.set(1, sums.get(1) - sums.get(0)); });
    rounds.set(rounds.get() + 1);
  });
  b.pin(sums);
  b.settle(sums);
  t.emit_all({sums.get(0), sums.get(1), rounds.get()});
}

void lane_memory(Bench& t, Builder& b) {
  const ir::Shared buffer = b.shared("buffer", 4096, 16);
  const Value wanted = not_equal(t.id % 5, 0);
  for (const int bytes : {16, 8, 4, 2}) {
    const Values loaded =
        b.load(b.global(t.halves), widen(t.id % 200 * kHalfColumns + bytes / 2), bytes, Type::i32, wanted);
    b.store(buffer, t.thread * bytes, bytes, loaded, bytes == 16 ? Value() : t.id % 3 < 2);
    b.sync_block();
    t.emit_all(b.load(buffer, (t.thread ^ 37) * bytes, bytes, Type::i32, t.id % 7 < 6));
    b.store(b.global(packed(fmt::format("stored{}", bytes).c_str(), t.shape.halves, 512 * bytes, 1)),
            widen(t.id * (bytes / 2)), bytes, loaded);
    b.sync_block();
  }
  b.prefetch(b.global(t.halves), widen(t.id * 8), wanted);
  t.emit_all(b.stream(b.global(t.halves), widen(t.id * 8), wanted));
}

void matrix_memory(Bench& t, Builder& b) {
  const ir::Shared buffer = b.shared("buffer", 4096, 16);
  const Value row = b.warp() * 512 + b.lane() * 13 % 32 * 16;
  b.store(buffer, t.thread * 16, 16, b.load(b.global(t.words), widen(t.thread * 4 + 2 * kWordColumns), 16, Type::i32));
  for (const bool transposed : {false, true}) {
    for (const int cells : {1, 2, 4}) {
      b.sync_warp();
      const Values loaded = b.load_matrix(buffer, row, cells, transposed);
      t.emit_all(loaded);
      b.sync_warp();
      b.store_matrix(buffer, t.thread * 16, loaded, cells == 2 ? transposed : !transposed);
      b.sync_warp();
      t.emit_shared(buffer, 4096);
    }
  }
}

void lane_copies(Bench& t, Builder& b) {
  for (const int bytes : {4, 8, 16}) {
    const ir::Shared buffer = b.shared("buffer", 4096, 16);
    b.store(buffer, t.thread * 16, 16, Values(4, t.id));
    b.copy_async(buffer, t.thread * 16, b.global(t.halves), widen(t.thread * kHalfColumns), bytes,
                 t.id % (bytes / 2 + 1) * 2, t.id % 7 < 6);
    b.copy_commit();
    b.copy_commit();
    b.copy_wait(1);
    t.emit_shared(buffer, 4096);
  }
}

// Single bytes, and copies that end on any byte and that a barrier waits for.
void bytes(Bench& t, Builder& b) {
  const ir::Shared buffer = b.shared("buffer", 4096, 16);
  const ir::Barriers landed = b.barriers("landed", 1);
  t.by_one([&] { b.barrier_init(landed, 0, 256); });
  b.sync_block();
  t.emit_all(b.load(b.global(t.halves), widen(t.id * 7), 1, Type::i32, t.id % 7 < 6));
  b.copy_async(buffer, t.thread * 16, b.global(t.halves), widen(t.thread * 2 * kHalfColumns), 16, t.id % 17);
  b.copy_arrive(landed, 0);
  b.barrier_wait(landed, 0, 0);
  t.emit_all(b.load(buffer, (t.thread ^ 77) * 16, 16, Type::i32));
  b.copy_commit();
  b.copy_wait(0);
}

// Two blocks each fetch half of a box for both. It overhangs the tensor's corner, as does the store of it.
void boxes(Bench& t, Builder& b, int swizzle, int rank) {
  const int columns = swizzle == 0 ? 40 : swizzle / 2;
  const int half = 16 * columns * 2;
  const ir::Shared buffer = b.shared("buffer", 4096, 1024);
  const ir::Barriers landed = b.barriers("landed", 2);
  const ir::Map map = b.map(t.halves, rank, columns, 16, swizzle);
  const ir::Map copy =
      b.map(packed("copy", t.shape.halves, columns - 8, 29, rank == 3 ? 2 : 1), rank, columns, 32, swizzle);
  const auto corner = [&](Value column, Value row, Value plane) {
    return rank == 3 ? Values{column, row, plane} : Values{column, row};
  };
  t.by_one([&] {
    b.map_prefetch(map);
    for (int i = 0; i < 2; ++i) b.barrier_init(landed, i, 1);
    b.barrier_publish();
  });
  t.meet_cluster();
  t.by_one([&] {
    const Values start = corner(b.integer(kHalfColumns - columns + 8), b.block() * 16 + (kHalfRows - 27), b.integer(1));
    b.tensor_prefetch(map, start);
    b.barrier_expect(landed, 0, 2 * half);
    b.tensor_load(buffer, b.block() * half, map, start, landed, b.integer(0), b.integer(3));
  });
  b.barrier_wait(landed, 0, 0);
  t.emit_shared(buffer, 2 * half);
  b.sync_block();
  t.by_one([&] {
    b.barrier_expect(landed, 1, half);
    b.tensor_load(buffer, 0, map, corner(b.integer(8), b.block() + 3, b.integer(0)), landed, b.integer(1));
    b.barrier_wait(landed, 1, 0);
    b.when(b.block() < rank - 1,
           [&] { b.tensor_store(copy, corner(b.integer(0), b.integer(0), b.block()), buffer, 0); });
    b.store_commit();
    b.store_wait(0);
  });
  t.meet_cluster();
}

// A box of one head that starts before its first row, and a store of it that ends after another's last.
void boxes_of_heads(Bench& t, Builder& b) {
  const auto in_heads = [](ir::Tensor tensor, int rows) {
    tensor.rows = rows;
    tensor.heads = 3;
    tensor.head_stride = tensor.leading * rows;
    return tensor;
  };
  const ir::Shared buffer = b.shared("buffer", 4096, 1024);
  const ir::Barriers landed = b.barriers("landed", 1);
  const ir::Map map = b.map(in_heads(t.halves, kHalfRows / 3), 4, 64, 32, 128, 32);
  const ir::Map copy = b.map(in_heads(packed("copy", t.shape.halves, 64, 3 * 20, 2), 20), 4, 64, 32, 128);
  const Value zero = b.integer(0);
  t.by_one([&] {
    b.barrier_init(landed, 0, 1);
    b.barrier_publish();
  });
  b.sync_block();
  t.by_one([&] {
    b.barrier_expect(landed, 0, 4096);
    b.tensor_load(buffer, 0, map, {b.integer(16), b.block() * 11 - 32, b.block() % 3, b.block() % 2}, landed, zero);
  });
  b.barrier_wait(landed, 0, 0);
  t.emit_shared(buffer, 4096);
  t.by_one([&] {
    b.tensor_store(copy, {zero, zero, b.block() % 3, b.block() / 3}, buffer, 0);
    b.store_commit();
    b.store_wait(0);
  });
}

// A token goes from the first warpgroup to the second, and on to the next block of the cluster.
void signals(Bench& t, Builder& b) {
  const ir::Shared local = b.shared("local", 512, 16);
  const ir::Shared inbox = b.shared("inbox", 2048, 16);
  const ir::Barriers barriers = b.barriers("barriers", 3);
  const Value next = (b.block() + 1) % t.shape.cluster;
  t.by_one([&] {
    b.barrier_init(barriers, 0, 128);
    b.barrier_init(barriers, 1, 1);
    b.barrier_init(barriers, 2, 1);
    b.barrier_publish();
  });
  t.meet_cluster();
  const Value token = t.word(2, Type::f32);
  const auto first = [&] {
    b.store(local, t.thread * 4, 4, {token});
    b.barrier_arrive(barriers, 0);
    b.arrive_warps(3, 8);
  };
  b.when(b.warp() < 4, first, [&] {
    b.barrier_wait(barriers, 0, 0);
    b.sync_warps(3, 8);
    b.send(inbox, t.thread % 128 * 16, barriers, b.integer(1), next, b.load(local, t.thread % 32 * 16, 16, Type::f32));
  });
  b.barrier_expect(barriers, 1, 2048, equal(t.thread, 0));
  b.barrier_arrive_at(barriers, 2, next, equal(t.thread, 7));
  b.barrier_wait(barriers, 1, 0);
  b.barrier_wait(barriers, 2, 0);
  t.emit_shared(inbox, 2048);
}

void register_split(Bench& t, Builder& b) {
  b.note_registers(1, 232);
  b.when(b.warp() < 4, [&] { b.shrink_registers(40); }, [&] { b.grow_registers(232); });
  t.emit(t.id);
}

Type sum_type(const MatrixInstruction& instruction) { return instruction.integer() ? Type::i32 : Type::f32; }

Values fragment(Bench& t, const ir::Tensor& from, int words, int byte) {
  return t.b.load(t.b.global(from), widen((t.id % 599 * 2 * kHalfColumns + byte) / bytes_of(from.type)), 4 * words,
                  Type::i32);
}

void mma(Bench& t, Builder& b, const MatrixInstruction& instruction) {
  const Values a = fragment(t, t.halves, instruction.words(instruction.a), 0);
  const Values w = fragment(t, t.others, instruction.words(instruction.b), 16);
  const ir::Registers sums = b.registers("sums", sum_type(instruction), 8);
  sums.fill(instruction.integer() ? t.id << 18 : to_float(t.id % 31));
  b.mma(instruction, sums, 4, a, w);
  for (int i = 0; i < 8; ++i) t.emit(sums.get(i));
}

// Shared memory is full of small integers, so any descriptor has one right result.
void wgmma(Bench& t, Builder& b, const MatrixInstruction& instruction, int swizzle_code, int transposes) {
  constexpr int kBytes = 40 << 10;
  const auto filled = [&](const ir::Tensor& from) {
    const ir::Shared buffer = b.shared(from.name, kBytes, 1024);
    b.loop(0, kBytes / 16, 128, [&](Value first) {
      b.store(buffer, (first + t.thread) * 16, 16,
              b.load(b.global(from), widen((first + t.thread) * (16 / bytes_of(from.type))), 16, Type::i32));
    });
    return buffer;
  };
  const ir::Shared of_a = filled(t.halves);
  const ir::Shared of_b = filled(t.others);
  b.proxy_fence();
  b.sync_block();
  const auto descriptor = [&](ir::Shared buffer, int offset) {
    const auto high = static_cast<int32_t>(static_cast<uint32_t>(swizzle_code) << 30 | 1024 / 16);
    return join_words((b.address_of(buffer) + offset) / 16 + (2048 / 16 << 16), high);
  };
  const ir::Registers sums = b.registers("sums", sum_type(instruction), instruction.sum.elements());
  const ir::Registers fragments = b.registers("fragments", Type::i32, 8);
  const Values words = fragment(t, t.halves, 4, 32);
  for (int i = 0; i < 8; ++i) fragments.set(i, words[i < 4 ? 0 : i - 4]);
  b.pin(fragments);
  b.wgmma_fence();
  b.wgmma(instruction, sums, descriptor(of_a, 3072), descriptor(of_b, 0), b.truth(false), transposes);
  b.wgmma(instruction, sums, descriptor(of_a, 0), descriptor(of_b, 2048), b.truth(true), transposes);
  b.wgmma(instruction, sums, fragments, 4, descriptor(of_b, 1024), b.truth(true), (transposes & ir::kTransposeB) != 0);
  b.wgmma_commit();
  b.wgmma_wait(0);
  b.pin(sums);
  for (int i = 0; i < sums.size(); ++i) t.emit(sums.get(i));
}

// Each warp adds to what its like in the block before has stored.
Case relay() {
  const Shape shape{.blocks = 6};
  const ir::Tensor flags = packed("flags", DataType::i32, shape.blocks * shape.warps, 1);
  Case made = make("relay", shape, [&](Bench& t, Builder& b) {
    const ir::Global passed = b.global(packed("passed", DataType::i32, shape.threads(), 1));
    const Value flag = b.block() * shape.warps + b.warp();
    const ir::Registers sum = b.registers("sum", Type::i32, 1);
    sum.set(t.word(2, Type::i32) & 0xffff);
    b.when(not_equal(b.block(), 0), [&] {
      b.await_flag(b.global(flags), widen(flag - shape.warps));
      sum.set(sum.get() + b.load(passed, widen((t.id ^ 5) - b.declared().threads()), 4, Type::i32)[0]);
    });
    b.store(passed, widen(t.id), 4, {sum.get()});
    b.set_flag(b.global(flags), widen(flag));
  });
  Case clearing = make("", shape, [&](Bench& t, Builder& b) {
    b.store(b.global(flags), widen(t.id), 4, {b.integer(0)}, t.id < shape.blocks * shape.warps);
  });
  made.plan.launches.insert(made.plan.launches.begin(), std::move(clearing.plan.launches.front()));
  return made;
}

}  // namespace

std::vector<Case> all_cases() {
  std::vector<Case> cases = {make("integers", {}, integers),
                             make("floats", {}, floats),
                             make("exact_functions", {}, exact_functions),
                             make("approximate_functions", {.ulps = 2}, approximate_functions),
                             make("between_lanes", {}, between_lanes),
                             make("structure", {}, structure),
                             make("lane_memory", {}, lane_memory),
                             make("matrix_memory", {}, matrix_memory),
                             make("lane_copies", {}, lane_copies),
                             make("bytes", {.halves = DataType::i8}, bytes),
                             make("boxes_of_heads", {.blocks = 6}, boxes_of_heads),
                             make("signals", {.cluster = 4}, signals),
                             relay(),
                             make("register_split", {.warps = 12}, register_split)};
  std::ranges::move(routing_cases(find_target("sm_90a")), std::back_inserter(cases));
  for (const int swizzle : {0, 32, 64, 128}) {
    for (const int rank : {2, 3}) {
      cases.push_back(make(fmt::format("boxes_swizzle{}_rank{}", swizzle, rank), {.cluster = 2, .blocks = 2},
                           [&](Bench& t, Builder& b) { boxes(t, b, swizzle, rank); }));
    }
  }
  int variant = 0;  // Each pairing of a swizzle and transposes comes twice for each type.
  for (const MatrixInstruction& instruction : hopper_matrix_instructions()) {
    const std::string name =
        fmt::format("{}_{}_{}", instruction.name, name_of(instruction.a_type), name_of(instruction.b_type));
    if (instruction.scope == MatrixScope::warp) {
      cases.push_back(make(name, {.halves = instruction.a_type, .second = instruction.b_type},
                           [&](Bench& t, Builder& b) { mma(t, b, instruction); }));
      continue;
    }
    cases.push_back(make(name, {.warps = 4, .blocks = 1, .halves = instruction.a_type, .second = instruction.b_type},
                         [&](Bench& t, Builder& b) {
                           wgmma(t, b, instruction, variant % 4, is_16_bit(instruction.a_type) ? variant / 4 % 4 : 0);
                         }));
    ++variant;
  }
  return cases;
}

}  // namespace kw::conformance
