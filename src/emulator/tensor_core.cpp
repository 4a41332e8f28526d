// The matrix instructions, from NVIDIA's description of their fragments and descriptors. Lane l is in group g = l / 4
// at place q = l % 4. Sum i of a lane is row g + 8 (i / 2 % 2), column 8 (i / 4) + 2 q + i % 2 of its warp's 16 rows.
#include <algorithm>
#include <bitset>
#include <cstring>

#include "emulator/element_values.hpp"
#include "emulator/hazards.hpp"
#include "emulator/operations.hpp"

namespace kw::emulator {
namespace {

constexpr int kRows = 16;
constexpr int kRowBytes = 32;  // Of K, in one instruction: 16 or 32 elements.
constexpr int kMostColumns = 256;

// Bytes as they were read, by [row][byte of K].
template <int rows>
using Bytes = std::array<std::array<uint8_t, kRowBytes>, rows>;

// wgmma sums fp8 in 13 fraction bits and truncates. The chip also truncates each product, which is not emulated.
constexpr uint32_t kShortSum = ~0U << 10;

void widen(DataType type, const std::array<uint8_t, kRowBytes>& row, float* to) {
  const auto halves = std::bit_cast<std::array<uint16_t, kRowBytes / 2>>(row);
  if (type == DataType::bf16) {  // A loop of its own, which vectorises.
    for (size_t k = 0; k < halves.size(); ++k) to[k] = bf16_to_float(halves[k]);
    return;
  }
  const float* values = element_values(type).data();
  for (size_t k = 0; type == DataType::f16 && k < halves.size(); ++k) to[k] = values[halves[k]];
  for (size_t k = 0; type != DataType::f16 && k < row.size(); ++k) to[k] = values[row[k]];
}

using Eight = float __attribute__((vector_size(32)));

struct Summing {
  int depth;
  bool keep;
  bool integer;  // One instruction's products of i8 are still exact in f32.
  uint32_t kept_bits;
};

// Adds a x b to the sums of one warp. `a` is [k][row] and `b` is [column][k].
KW_VECTORISED void accumulate(const float* a, const float* b, int columns, Summing how, uint32_t* sums) {
  for (int64_t octet = 0; octet < columns / 8; ++octet) {
    for (int64_t lower = 0; lower < 2; ++lower) {
      std::array<Eight, 8> products{};  // By column; each holds the eight groups.
      for (int64_t k = 0; k < how.depth; ++k) {
        Eight rows;
        std::memcpy(&rows, a + k * kRows + 8 * lower, sizeof rows);
#pragma GCC unroll 8
        for (int64_t column = 0; column < 8; ++column)
          products[column] += rows * b[(8 * octet + column) * kRowBytes + k];
      }
      for (int64_t odd = 0; odd < 2; ++odd) {
        uint32_t* lanes = sums + (4 * octet + 2 * lower + odd) * 32;
        for (int64_t group = 0; group < 8; ++group) {
          for (int64_t place = 0; place < 4; ++place) {
            const uint32_t old = how.keep ? lanes[4 * group + place] : 0;
            const float product = products[2 * place + odd][group];
            lanes[4 * group + place] =
                how.integer ? old + static_cast<int32_t>(product)
                            : std::bit_cast<uint32_t>(std::bit_cast<float>(old) + product) & how.kept_bits;
          }
        }
      }
    }
  }
}

void multiply(const Step& step, const Bytes<kRows>& a, const Bytes<kMostColumns>& b, bool keep, int64_t first) {
  const MatrixInstruction& instruction = *step.op.instruction;
  std::array<float, size_t{kRowBytes} * kRows> a_values;
  std::array<float, size_t{kMostColumns} * kRowBytes> b_values;
  for (int row = 0; row < kRows; ++row) {
    std::array<float, kRowBytes> values;
    widen(instruction.a_type, a[row], values.data());
    for (int k = 0; k < instruction.k; ++k) a_values[k * kRows + row] = values[k];
  }
  for (int column = 0; column < instruction.n; ++column)
    widen(instruction.b_type, b[column], &b_values[int64_t{column} * kRowBytes]);
  const bool short_sums = is_fp8(instruction.a_type) && instruction.scope == MatrixScope::warpgroup;
  accumulate(a_values.data(), b_values.data(), instruction.n,
             {instruction.k, keep, instruction.integer(), short_sums ? kShortSum : ~0U}, step.registers(first));
}

// Which rows of an operand hold anything undefined. All sums that they take part in are then undefined too.
struct BadRows {
  std::bitset<kMostColumns> rows;
  race::Taint origin = 0;
};

void poison_sums(const Step& step, const BadRows& a, const BadRows& b, bool keep, int64_t first) {
  if (keep && a.rows.none() && b.rows.none()) return;
  std::array<LaneMask, 2> by_row{};
  for (int row = 0; row < kRows; ++row) by_row[row / 8] |= a.rows[row] ? LaneMask{0xf} << row % 8 * 4 : 0;
  for (int i = 0; i < step.op.instruction->n / 2; ++i) {
    LaneMask lanes = by_row[i / 2 % 2];
    for (int place = 0; place < 4; ++place)
      lanes |= b.rows[i / 4 * 8 + 2 * place + i % 2] ? LaneMask{0x11111111} << place : 0;
    Poison& sum = step.register_poison(first + i);
    if (!keep) sum = {};
    if ((lanes & ~sum.lanes()) != 0)
      sum = {{sum.lanes() | lanes, sum.lanes() | lanes}, b.rows.any() ? b.origin : a.origin};
  }
}

// An operand in shared memory. It is made of chunks of 16 bytes: along k, or along the rows if transposed. Here k
// counts pairs of bytes, whatever the type.
class Descriptor {
  static constexpr int kDepth = kRowBytes / 2;

 public:
  Descriptor(int64_t bits, bool transposed)
      : start_((bits & 0x3fff) << 4),
        leading_((bits >> 16 & 0x3fff) << 4),
        stride_((bits >> 32 & 0x3fff) << 4),
        swizzle_(std::array{0, 128, 64, 32}[bits >> 62 & 3]),
        transposed_(transposed) {
    if ((bits >> 49 & 7) != 0) fault("misaligned", "a descriptor has a base offset, which is not emulated");
  }

  // Faults unless all of `count` rows from `first` on lie in one shared buffer.
  void check(const Step& step, int first, int count) const {
    const int64_t last =
        transposed_ ? unswizzled(first + count - 8, kDepth - 1) : unswizzled(first + count - 1, kDepth - 8);
    const int64_t end = round_up(last + 16, std::max<int64_t>(swizzle_, 16));
    for (const ir::SharedBuffer& buffer : step.machine.kernel.buffers) {
      if (buffer.offset <= start_ && end <= buffer.offset + buffer.bytes) return;
    }
    fault("out_of_bounds", "a descriptor reaches from byte {} to {} of shared memory, which is not in one buffer",
          start_, end - 1);
  }

  template <typename Rows>
  void read(const Block& block, int first, int count, Rows& to) const {
    const auto chunk = [&](int row, int k) { return &block.shared[swizzled(unswizzled(first + row, k), swizzle_)]; };
    for (int row = 0; !transposed_ && row < count; ++row) {
      for (int k = 0; k < kDepth; k += 8) std::memcpy(&to[row][2L * k], chunk(row, k), 16);
    }
    for (int row = 0; transposed_ && row < count; row += 8) {
      for (int k = 0; k < kDepth; ++k) {
        const std::byte* from = chunk(row, k);
        for (int64_t i = 0; i < 8; ++i) std::memcpy(&to[row + i][2L * k], from + 2 * i, 2);
      }
    }
  }

  BadRows probe(const Step& step, Probe& probe, int first, int count) const {
    BadRows bad;
    const Place start = step.shared_place(step.block(), 0);
    for (int row = 0; row < count; row += transposed_ ? 8 : 1) {
      for (int k = 0; k < kDepth; k += transposed_ ? 1 : 8) {
        const Undefined found =
            probe.read(start.after(swizzled(unswizzled(first + row, k), swizzle_)), 16, race::kManyLanes);
        if (found.halves == 0) continue;
        bad.origin = found.origin;
        each_lane_of(transposed_ ? found.halves : 1, [&](int within) { bad.rows.set(row + within); });
      }
    }
    return bad;
  }

 private:
  [[nodiscard]] int64_t unswizzled(int64_t row, int64_t k) const {
    if (swizzle_ == 0) return start_ + row / 8 * stride_ + k / 8 * leading_ + (transposed_ ? k : row) % 8 * 16;
    if (!transposed_) return start_ + row / 8 * stride_ + row % 8 * swizzle_ + 2 * k;
    return start_ + 2 * row / swizzle_ * leading_ + 2 * row % swizzle_ + k / 8 * stride_ + k % 8 * swizzle_;
  }

  int64_t start_;
  int64_t leading_;
  int64_t stride_;
  int64_t swizzle_;
  bool transposed_;
};

// Register r of A holds row g + 8 (r % 2) at byte 16 (r / 2) + 4 q of K; register r of B holds column g at 16 r + 4 q.
struct Register {
  int first_row;
  int first_byte;

  static Register of_a(int r) { return {r % 2 * 8, r / 2 * 16}; }
  static Register of_b(int r) { return {0, r * 16}; }

  void probe(const Poison& poison, BadRows& bad) const {
    each_lane_of(poison.lanes(), [&](int lane) {
      bad.rows.set(first_row + lane / 4);
      bad.origin = poison.origin;
    });
  }

  template <typename Words, typename Rows>
  void read(const Words& words, Rows& to) const {
    for (int lane = 0; lane < 32; ++lane) {
      const auto word = static_cast<uint32_t>(words[lane]);
      std::memcpy(&to[first_row + lane / 4][first_byte + lane % 4 * 4], &word, sizeof word);
    }
  }
};

void wgmma_from_registers(const Step& step) {
  const ir::Op& op = step.op;
  const Descriptor b_descriptor(step.uniform(0), op.transposed_b);
  const bool keep = step.uniform(1) != 0;
  b_descriptor.check(step, 0, op.instruction->n);
  if (step.machine.hazards != nullptr) {
    Probe probe(step, Probe::reads, race::Track::queued, step.enabled());
    BadRows a;
    for (int r = 0; r < 4; ++r) Register::of_a(r).probe(step.register_poison(op.fragments, op.immediate + r), a);
    poison_sums(step, a, b_descriptor.probe(step, probe, 0, op.instruction->n), keep, 0);
  }
  if (!step.machine.numeric) return;
  Bytes<kRows> a;
  Bytes<kMostColumns> b;
  for (int r = 0; r < 4; ++r) Register::of_a(r).read(step.registers(op.fragments, op.immediate + r), a);
  b_descriptor.read(step.block(), 0, op.instruction->n, b);
  multiply(step, a, b, keep, 0);
}

}  // namespace

void mma(const Step& step) {
  const int a_registers = step.op.instruction->k * bytes_of(step.op.instruction->a_type) / 8;
  const auto place = [&](int r) { return r < a_registers ? Register::of_a(r) : Register::of_b(r - a_registers); };
  if (step.machine.hazards != nullptr) {
    std::array<BadRows, 2> bad;
    for (int r = 0; r < std::ssize(step.op.operands); ++r)
      place(r).probe(step.poison(step.op.operands[r]), bad[r < a_registers ? 0 : 1]);
    poison_sums(step, bad[0], bad[1], true, step.op.immediate);
  }
  if (!step.machine.numeric) return;
  Bytes<kRows> a{};
  Bytes<kMostColumns> b;
  for (int column = 0; column < 8; ++column) b[column] = {};
  for (int r = 0; r < a_registers; ++r) place(r).read(step.in(r), a);
  for (int r = a_registers; r < std::ssize(step.op.operands); ++r) place(r).read(step.in(r), b);
  multiply(step, a, b, true, step.op.immediate);
}

// Each warp of the four does its own 16 rows.
void wgmma(const Step& step) {
  if (step.op.code == ir::Opcode::wgmma_from_registers) return wgmma_from_registers(step);
  const int columns = step.op.instruction->n;
  const int first_row = step.warp.index % 4 * kRows;
  const Descriptor a_descriptor(step.uniform(0), (step.op.immediate & ir::kTransposeA) != 0);
  const Descriptor b_descriptor(step.uniform(1), (step.op.immediate & ir::kTransposeB) != 0);
  a_descriptor.check(step, first_row, kRows);
  b_descriptor.check(step, 0, columns);
  if (Hazards* hazards = step.machine.hazards) {
    Probe probe(step, Probe::reads, race::Track::queued, step.enabled());
    const auto wanted = static_cast<int>(std::clamp<int64_t>(step.uniform(3) - first_row, 0, kRows));
    BadRows a = a_descriptor.probe(step, probe, first_row, wanted);
    for (int row = wanted; row < kRows; ++row) a.rows.set(row);
    if (a.origin == 0 && wanted < kRows)
      a.origin = hazards->origin(step, {"", step.uniform(3), "a row of the first operand"}, "was declared unwanted");
    poison_sums(step, a, b_descriptor.probe(step, probe, 0, columns), step.uniform(2) != 0, 0);
  }
  if (!step.machine.numeric) return;
  Bytes<kRows> a;
  Bytes<kMostColumns> b;
  a_descriptor.read(step.block(), first_row, kRows, a);
  b_descriptor.read(step.block(), 0, columns, b);
  multiply(step, a, b, step.uniform(2) != 0, 0);
}

}  // namespace kw::emulator
