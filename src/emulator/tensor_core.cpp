// The matrix instructions, from NVIDIA's description of their fragments and descriptors. Lane l is in group g = l / 4
// at place q = l % 4. Sum i of a lane is row g + 8 (i / 2 % 2), column 8 (i / 4) + 2 q + i % 2 of its warp's 16 rows.
#include <algorithm>
#include <bitset>
#include <cstring>

#include "emulator/hazards.hpp"
#include "emulator/operations.hpp"

// This file's loops are most of the emulator's time. Products of 16-bit floats are exact in f32, so the result does
// not depend on whether the processor fuses them with the additions.
#ifdef __x86_64__
#define KW_VECTORISED __attribute__((target_clones("arch=haswell", "default")))
#else
#define KW_VECTORISED
#endif

namespace kw::emulator {
namespace {

constexpr int kRows = 16;
constexpr int kDepth = 16;
constexpr int kMostColumns = 256;

// Bits as they were read, by [row][k].
template <int rows>
using Halves = std::array<std::array<uint16_t, kDepth>, rows>;

float widened(DataType type, uint16_t bits) {
  static const std::vector<float> kF16 = [] {
    std::vector<float> table(1 << 16);
    for (size_t code = 0; code < table.size(); ++code) table[code] = f16_to_float(static_cast<uint16_t>(code));
    return table;
  }();
  return type == DataType::bf16 ? bf16_to_float(bits) : kF16[bits];
}

using Eight = float __attribute__((vector_size(32)));

// Adds a x b to the sums of one warp. `a` is [k][row] and `b` is [column][k].
KW_VECTORISED void accumulate(const float* a, const float* b, int columns, bool keep, uint32_t* sums) {
  for (int64_t octet = 0; octet < columns / 8; ++octet) {
    for (int64_t lower = 0; lower < 2; ++lower) {
      std::array<Eight, 8> products{};  // By column; each holds the eight groups.
      for (int64_t k = 0; k < kDepth; ++k) {
        Eight rows;
        std::memcpy(&rows, a + k * kRows + 8 * lower, sizeof rows);
#pragma GCC unroll 8
        for (int64_t column = 0; column < 8; ++column) products[column] += rows * b[(8 * octet + column) * kDepth + k];
      }
      for (int64_t odd = 0; odd < 2; ++odd) {
        uint32_t* lanes = sums + (4 * octet + 2 * lower + odd) * 32;
        for (int64_t group = 0; group < 8; ++group) {
          for (int64_t place = 0; place < 4; ++place) {
            uint32_t& sum = lanes[4 * group + place];
            sum = std::bit_cast<uint32_t>((keep ? std::bit_cast<float>(sum) : 0.0F) + products[2 * place + odd][group]);
          }
        }
      }
    }
  }
}

void multiply(const Step& step, const Halves<kRows>& a, const Halves<kMostColumns>& b, bool keep, int64_t first) {
  const MatrixInstruction& instruction = *step.op.instruction;
  std::array<float, size_t{kDepth} * kRows> a_values;
  std::array<float, size_t{kMostColumns} * kDepth> b_values;
  for (int row = 0; row < kRows; ++row) {
    for (int k = 0; k < kDepth; ++k) a_values[k * kRows + row] = widened(instruction.input, a[row][k]);
  }
  for (int column = 0; column < instruction.n; ++column) {
    float* to = &b_values[int64_t{column} * kDepth];
    if (instruction.input == DataType::bf16) {  // A loop of its own, which vectorises.
      for (int k = 0; k < kDepth; ++k) to[k] = bf16_to_float(b[column][k]);
    } else {
      for (int k = 0; k < kDepth; ++k) to[k] = widened(instruction.input, b[column][k]);
    }
  }
  accumulate(a_values.data(), b_values.data(), instruction.n, keep, step.registers(first));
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

// An operand in shared memory. It is made of chunks of eight elements: along k, or along the rows if transposed.
class Descriptor {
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
      for (int k = 0; k < kDepth; k += 8) std::memcpy(&to[row][k], chunk(row, k), 16);
    }
    for (int row = 0; transposed_ && row < count; row += 8) {
      for (int k = 0; k < kDepth; ++k) {
        const std::byte* from = chunk(row, k);
        for (int64_t i = 0; i < 8; ++i) std::memcpy(&to[row + i][k], from + 2 * i, 2);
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

}  // namespace

// Register r of A holds row g + 8 (r % 2) at k = 8 (r / 2) + 2 q and the next; register r of B holds column g at
// k = 8 r + 2 q and the next.
void mma(const Step& step) {
  const int a_registers = step.op.instruction->k / 4;
  if (step.machine.hazards != nullptr) {
    std::array<BadRows, 2> bad;
    for (int r = 0; r < std::ssize(step.op.operands); ++r) {
      const Poison& poison = step.poison(step.op.operands[r]);
      BadRows& operand = bad[r < a_registers ? 0 : 1];
      each_lane_of(poison.lanes(), [&](int lane) {
        operand.rows.set(lane / 4 + (r < a_registers ? r % 2 * 8 : 0));
        operand.origin = poison.origin;
      });
    }
    poison_sums(step, bad[0], bad[1], true, step.op.immediate);
  }
  if (!step.machine.numeric) return;
  Halves<kRows> a{};
  Halves<kMostColumns> b;
  for (int column = 0; column < 8; ++column) b[column] = {};
  for (int r = 0; r < std::ssize(step.op.operands); ++r) {
    const Lanes words = step.in(r);
    for (int lane = 0; lane < 32; ++lane) {
      const int k = lane % 4 * 2;
      uint16_t* to =
          r < a_registers ? &a[lane / 4 + r % 2 * 8][r / 2 * 8 + k] : &b[lane / 4][(r - a_registers) * 8 + k];
      const auto word = static_cast<uint32_t>(words[lane]);
      std::memcpy(to, &word, sizeof word);
    }
  }
  multiply(step, a, b, true, step.op.immediate);
}

// Each warp of the four does its own 16 rows.
void wgmma(const Step& step) {
  const int columns = step.op.instruction->n;
  const int first_row = step.warp.index % 4 * kRows;
  const Descriptor a_descriptor(step.uniform(0), (step.op.immediate & ir::kTransposeA) != 0);
  const Descriptor b_descriptor(step.uniform(1), (step.op.immediate & ir::kTransposeB) != 0);
  a_descriptor.check(step, first_row, kRows);
  b_descriptor.check(step, 0, columns);
  if (Hazards* hazards = step.machine.hazards) {
    Probe probe(step, Probe::reads, race::Track::multiplies, step.enabled());
    const auto wanted = static_cast<int>(std::clamp<int64_t>(step.uniform(3) - first_row, 0, kRows));
    BadRows a = a_descriptor.probe(step, probe, first_row, wanted);
    for (int row = wanted; row < kRows; ++row) a.rows.set(row);
    if (a.origin == 0 && wanted < kRows)
      a.origin = hazards->origin(step, {"", step.uniform(3), "a row of the first operand"}, "was declared unwanted");
    poison_sums(step, a, b_descriptor.probe(step, probe, 0, columns), step.uniform(2) != 0, 0);
  }
  if (!step.machine.numeric) return;
  Halves<kRows> a;
  Halves<kMostColumns> b;
  a_descriptor.read(step.block(), first_row, kRows, a);
  b_descriptor.read(step.block(), 0, columns, b);
  multiply(step, a, b, step.uniform(2) != 0, 0);
}

}  // namespace kw::emulator
