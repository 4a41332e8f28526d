// Loads and stores where each lane has an address of its own. Asynchronous ones move their data at once.
#include <cstring>

#include "emulator/operations.hpp"

namespace kw::emulator {
namespace {

using Words = std::array<int32_t, 4>;

std::byte* shared_bytes(const Step& step, Block& block, int64_t offset, int64_t bytes) {
  const int64_t address = step.shared_address(step.op.buffer, offset, bytes, bytes);
  return step.machine.numeric ? &block.shared[address] : nullptr;
}

std::byte* lane_address(const Step& step, int lane) {
  const int64_t offset = step.in(0)[lane];
  const int64_t bytes = step.op.immediate;
  return step.op.tensor != ir::kNone ? step.global_address(offset, bytes, bytes)
                                     : shared_bytes(step, step.block(), offset, bytes);
}

void write_words(const Step& step, size_t first_operand, int lane, std::byte* to, int64_t bytes) {
  if (to == nullptr) return;
  Words words{};
  for (size_t i = first_operand; i < step.op.operands.size(); ++i)
    words[i - first_operand] = static_cast<int32_t>(step.in(i)[lane]);
  std::memcpy(to, words.data(), bytes);
}

// Visits both halves of every lane's word of one 8x8 cell. Lane l holds row l / 4, columns 2 (l % 4) and the next.
template <typename Visit>
void each_half(const Step& step, int cell, const Visit& visit) {
  std::array<std::byte*, 8> rows{};
  for (int row = 0; row < 8; ++row) rows[row] = shared_bytes(step, step.block(), step.in(0)[8 * cell + row], 16);
  if (!step.machine.numeric) return;
  for (int lane = 0; lane < 32; ++lane) {
    for (int half = 0; half < 2; ++half) {
      int64_t row = lane / 4;
      int64_t column = lane % 4 * 2 + half;
      if (step.op.immediate != 0) std::swap(row, column);
      visit(lane, half, rows[row] + 2 * column);
    }
  }
}

}  // namespace

void load(const Step& step) {
  for (int lane = 0; lane < step.warp.lanes; ++lane) {
    Words words{};
    const std::byte* from = step.enabled(lane) ? lane_address(step, lane) : nullptr;
    if (from != nullptr) std::memcpy(words.data(), from, step.op.immediate);
    for (size_t i = 0; i < step.op.results.size(); ++i) step.out(i)[lane] = words[i];
  }
}

void store(const Step& step) {
  for (int lane = 0; lane < step.warp.lanes; ++lane) {
    if (step.enabled(lane)) write_words(step, 1, lane, lane_address(step, lane), step.op.immediate);
  }
}

void load_matrix(const Step& step) {
  for (int cell = 0; cell < std::ssize(step.op.results); ++cell) {
    const Lanes words = step.out(cell);
    each_half(step, cell, [&](int lane, int half, const std::byte* from) {
      uint16_t bits = 0;
      std::memcpy(&bits, from, 2);
      words[lane] = half == 0 ? bits : static_cast<int32_t>(static_cast<uint32_t>(words[lane]) | uint32_t{bits} << 16);
    });
  }
}

void store_matrix(const Step& step) {
  for (int cell = 0; cell + 1 < std::ssize(step.op.operands); ++cell) {
    const Lanes words = step.in(cell + 1);
    each_half(step, cell, [&](int lane, int half, std::byte* to) {
      const auto bits = static_cast<uint16_t>(words[lane] >> 16 * half);
      std::memcpy(to, &bits, 2);
    });
  }
}

void copy_async(const Step& step) {
  const int64_t bytes = step.op.immediate;
  for (int lane = 0; lane < step.warp.lanes; ++lane) {
    if (!step.enabled(lane)) continue;
    const int64_t valid = step.in(2)[lane];
    if (valid < 0 || valid > bytes) fault("out_of_bounds", "a copy of {} bytes is told to read {}", bytes, valid);
    std::byte* to = shared_bytes(step, step.block(), step.in(0)[lane], bytes);
    const std::byte* from = valid > 0 ? step.global_address(step.in(1)[lane], valid, bytes) : nullptr;
    if (to != nullptr) std::memset(to, 0, bytes);
    if (to != nullptr && from != nullptr) std::memcpy(to, from, valid);
  }
}

void send(const Step& step) {
  constexpr int64_t kBytes = 16;
  for (int lane = 0; lane < step.warp.lanes; ++lane) {
    Block& receiver = step.peer(step.in(2)[lane]);
    write_words(step, 3, lane, shared_bytes(step, receiver, step.in(0)[lane], kBytes), kBytes);
    step.barrier(receiver, step.in(1)[lane]).update(0, -kBytes);
  }
}

}  // namespace kw::emulator
