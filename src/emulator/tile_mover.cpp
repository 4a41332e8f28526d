// gfx1250's tensor data mover. It knows nothing of the tensor but the remainder that it is told of.
#include <cstring>

#include "emulator/hazards.hpp"
#include "emulator/operations.hpp"

namespace kw::emulator {

void move_tile(const Step& step) {
  constexpr int64_t kChunk = 16;
  const ir::MovedTile& tile = step.op.moved;
  const int64_t size = bytes_of(step.machine.launch.tensors[step.op.tensor].type);
  const int64_t row_bytes = tile.columns * size;
  const int64_t pitch = row_bytes + tile.pad * size;
  // The fields are unsigned, so a remainder that went negative bounds nothing.
  const int64_t rows_left = static_cast<uint32_t>(step.uniform(2));
  const int64_t present = std::min(int64_t{static_cast<uint32_t>(step.uniform(3))} * size, row_bytes);
  const int64_t leading = step.uniform(4);
  if (leading < 0 || leading >> 48 != 0)
    fault("overflow", "a stride of {} does not fit the descriptor's 48 bits", leading);
  const int64_t rows =
      rows_left == 0 || present == 0 ? 0 : (tile.iterate ? std::min<int64_t>(rows_left, tile.rows) : tile.rows);
  const int64_t address = step.shared_address(step.op.buffer, step.uniform(0), (tile.rows - 1) * pitch + row_bytes, 4);
  const Place start = step.shared_place(step.block(), address);

  Probe source(step, Probe::reads, race::Track::copies, step.enabled());
  Probe destination(step, Probe::writes, race::Track::copies, step.enabled());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t valid = row < rows_left ? present : 0;
    const Place from = valid > 0 ? step.global_place(step.uniform(1) + row * leading, valid, size) : Place{};
    const Place to = start.after(row * pitch);
    for (int64_t byte = 0; destination.active() && byte < row_bytes; byte += kChunk) {
      const Undefined undefined =
          byte < valid ? source.read(from.after(byte), std::min(kChunk, valid - byte), race::kManyLanes) : Undefined{};
      destination.write(to.after(byte), std::min(kChunk, row_bytes - byte), race::kManyLanes, undefined);
    }
    if (to.data == nullptr) continue;
    if (from.data != nullptr) std::memcpy(to.data, from.data, valid);
    std::memset(to.data + valid, 0, row_bytes - valid);
  }
  note_order(step);
}

}  // namespace kw::emulator
