// The copy engine (TMA). A box moves when it is issued.
#include <algorithm>
#include <cstring>

#include "emulator/hazards.hpp"
#include "emulator/interpreter.hpp"
#include "emulator/operations.hpp"

namespace kw::emulator {
namespace {

constexpr int64_t kChunk = 16;

class Box {
 public:
  Box(const Step& step, size_t first_coordinate)
      : step_(step),
        map_(step.machine.kernel.maps[step.op.map]),
        tensor_(step.machine.launch.tensors[map_.tensor]),
        size_(bytes_of(tensor_.type)),
        rows_(step.machine.launch.box_rows[step.op.map]),
        row_bytes_(map_.box_columns * size_),
        column_(step.uniform(first_coordinate)),
        row_(step.uniform(first_coordinate + 1)) {
    const int64_t head = map_.rank == 4 ? step.uniform(first_coordinate + 2) : 0;
    const int64_t entry = map_.rank >= 3 ? step.uniform(first_coordinate + map_.rank - 1) : 0;
    plane_ = entry * tensor_.heads + head;
    heads_left_ = tensor_.heads - head;
    if (column_ * size_ % kChunk != 0) {
      fault("misaligned", "a box of {} starts at column {}, which is not a multiple of 16 bytes", tensor_.name,
            column_);
    }
    // The engine would fill or clip these too, but no kernel means to ask for them.
    if (column_ < 0 || row_ < -map_.rows_before || head < 0 || (heads_left_ <= 0 && map_.box_heads == 1) || entry < 0 ||
        entry >= tensor_.batch) {
      fault("out_of_bounds", "a box starts at column {}, row {}, matrix {} of {}, which has {} matrices", column_, row_,
            plane_, tensor_.name, tensor_.planes());
    }
  }

  [[nodiscard]] int64_t bytes() const { return map_.box_heads * rows_ * row_bytes_; }

  /// Visits each 16-byte chunk with its place in shared memory, its place in the tensor, and its bytes that exist.
  template <typename Visit>
  void each_chunk(Block& block, int64_t address, const Visit& visit) const {
    if (!step_.machine.numeric && step_.machine.hazards == nullptr) return;
    const Place start = step_.shared_place(block, 0);
    for (int64_t line = 0; line < map_.box_heads * rows_; ++line) {
      const int64_t head = line < rows_ ? 0 : line / rows_;
      const int64_t row = row_ + line - head * rows_;
      const int64_t present =
          row >= 0 && row < tensor_.rows && head < heads_left_ ? (tensor_.columns - column_) * size_ : 0;
      const Place global = present > 0 ? step_.global_place(map_.tensor, plane_ + head, row, column_) : Place{};
      for (int64_t byte = 0; byte < row_bytes_; byte += kChunk) {
        const int64_t valid = std::clamp<int64_t>(present - byte, 0, kChunk);
        visit(start.after(swizzled(address + line * row_bytes_ + byte, map_.swizzle_bytes)),
              valid > 0 ? global.after(byte) : Place{}, valid);
      }
    }
  }

 private:
  const Step& step_;
  const ir::TensorMap& map_;
  const ir::BoundTensor& tensor_;
  int64_t size_;
  int64_t rows_;
  int64_t row_bytes_;
  int64_t column_;
  int64_t row_;
  int64_t plane_;
  int64_t heads_left_;
};

// The swizzle permutes chunks within 128 bytes, so a box occupies whole multiples of that.
int64_t box_address(const Step& step, const Box& box) {
  return step.shared_address(step.op.buffer, step.uniform(0), round_up(box.bytes(), 128), 128);
}

std::string_view broken_rule(const ir::TensorMap& map, const ir::BoundTensor& tensor, int box_rows) {
  const int64_t size = bytes_of(tensor.type);
  const auto legal_stride = [&](int64_t stride) {
    return stride * size % kChunk == 0 && stride * size < int64_t{1} << 40;
  };
  const int64_t row_bytes = map.box_columns * size;
  if (tensor.empty()) return "the tensor is empty";
  if (tensor.alignment < kChunk) return "the pointer is not known to be aligned to 16 bytes";
  if (!legal_stride(tensor.leading) || (map.rank >= 3 && !legal_stride(tensor.batch_stride)) ||
      (map.rank == 4 && !legal_stride(tensor.head_stride))) {
    return "a stride is not a multiple of 16 bytes below 2^40";
  }
  if (box_rows < 1 || box_rows > 256 || map.box_columns < 1 || map.box_columns > 256 || map.box_heads > 256)
    return "a side of the box is not from 1 to 256";
  if (row_bytes % kChunk != 0) return "a row of the box is not a multiple of 16 bytes";
  if (map.swizzle_bytes != 0 && row_bytes != map.swizzle_bytes) return "a row of the box is not as wide as the swizzle";
  return {};
}

}  // namespace

std::optional<Finding> check_tensor_maps(const ir::BoundLaunch& launch) {
  for (size_t i = 0; i < launch.box_rows.size(); ++i) {
    const ir::TensorMap& map = launch.kernel->maps[i];
    const ir::BoundTensor& tensor = launch.tensors[map.tensor];
    if (const std::string_view rule = broken_rule(map, tensor, launch.box_rows[i]); !rule.empty()) {
      return Finding{"tensor_map", fmt::format("the map of {} (box {}x{}, rows {} apart) is illegal: {}", tensor.name,
                                               launch.box_rows[i], map.box_columns, tensor.leading, rule)};
    }
  }
  return std::nullopt;
}

void tensor_load(const Step& step) {
  const Box box(step, 3);
  const int64_t address = box_address(step, box);
  const int64_t receivers = step.op.immediate != 0 ? step.uniform(2) : 1 << step.warp.rank;
  for (int rank = 0; rank < 16; ++rank) {
    if ((receivers >> rank & 1) == 0) continue;
    Block& receiver = step.peer(rank);
    // The whole box counts, filled or not.
    deliver(step, step.barrier(receiver, step.uniform(1)), 1, box.bytes(), [&](race::Epoch end) {
      Probe source(step, Probe::reads, end, true);
      Probe destination(step, Probe::writes, end, true);
      box.each_chunk(receiver, address, [&](const Place& shared, const Place& global, int64_t valid) {
        destination.write(shared, kChunk, 0, source.read(global, valid, 0));
        if (shared.data == nullptr) return;
        if (valid == kChunk) {
          std::memcpy(shared.data, global.data, kChunk);
          return;
        }
        std::memset(shared.data, 0, kChunk);
        if (global.data != nullptr) std::memcpy(shared.data, global.data, valid);
      });
    });
  }
}

void tensor_prefetch(const Step& step) { [[maybe_unused]] const Box checked(step, 0); }

void tensor_store(const Step& step) {
  const Box box(step, 1);
  const int64_t address = box_address(step, box);
  Probe source(step, Probe::reads, race::Track::stores, 1);
  Probe destination(step, Probe::writes, race::kEndOfKernel, true);  // A wait only covers the reading.
  box.each_chunk(step.block(), address, [&](const Place& shared, const Place& global, int64_t valid) {
    Undefined undefined = source.read(shared, kChunk, 0);
    undefined.halves &= (1U << valid / 2) - 1;
    destination.write(global, valid, 0, undefined);
    step.write_global(global, shared.data, valid);
  });
}

}  // namespace kw::emulator
