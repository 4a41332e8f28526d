#include "emulator/machine.hpp"

#include <algorithm>
#include <cstring>

namespace kw::emulator {
namespace {

constexpr int64_t kMostPending = (1 << 20) - 1;

// Whether `count` elements from `offset` on lie in one row of one matrix.
bool inside(const ir::BoundTensor& tensor, int64_t offset, int64_t count) {
  if (offset < 0 || tensor.empty()) return false;
  const int64_t span = (tensor.rows - 1) * tensor.leading + tensor.columns;
  const int64_t stride = tensor.batch > 1 ? tensor.batch_stride : 0;
  // Matrices may interleave or overlap, so several can have this offset within their span.
  for (int64_t plane = stride == 0 ? 0 : std::min(offset / stride, tensor.batch - 1); plane >= 0; --plane) {
    const int64_t within = offset - plane * stride;
    if (within >= span) break;
    if (within % tensor.leading + count <= tensor.columns) return true;
  }
  return false;
}

// Every thread starts with the most registers that the block's size allows.
int64_t entry_registers(const ir::Kernel& kernel) {
  return std::min(255, 65536 / round_up(kernel.threads(), 128) / 8 * 8);
}

}  // namespace

void Barrier::update(int64_t arrived, int64_t bytes) {
  pending_bytes += bytes;
  pending_arrivals -= arrived;
  if (pending_arrivals < 0) fault("barrier", "more than the {} arrivals of a phase have come", arrivals);
  if (std::abs(pending_bytes) > kMostPending)
    fault("barrier", "{} bytes are pending; the limit is {}", pending_bytes, kMostPending);
  if (pending_arrivals != 0 || pending_bytes != 0) return;
  pending_arrivals = arrivals;
  ++phase;
}

Machine::Machine(const ir::BoundLaunch& bound, const ir::Arguments* arguments)
    : launch(bound),
      kernel(*bound.kernel),
      numeric(arguments != nullptr),
      slots(kernel),
      parameters(bound.parameters),
      tensors(bound.tensors.size()),
      blocks(kernel.cluster) {
  for (size_t i = 0; arguments != nullptr && i < tensors.size(); ++i)
    tensors[i] = arguments->address_of(bound.tensors[i]);
  for (size_t i = 0; arguments != nullptr && i < parameters.size(); ++i) {
    if (kernel.parameters[i].type == ir::Type::f32)
      parameters[i] = as_cell(arguments->scalar(kernel.parameters[i].name));
  }
  Warp fresh{.values = std::vector<int64_t>(slots.value_cells), .arrays = std::vector<uint32_t>(slots.array_cells)};
  for (size_t id = 0; id < kernel.values.size(); ++id) {
    if (const auto& constant = kernel.values[id].constant) fresh.values[slots.values[id]] = *constant;
  }
  for (fresh.rank = 0; fresh.rank < kernel.cluster; ++fresh.rank) {
    for (fresh.index = 0; fresh.index < kernel.warps; ++fresh.index) warps.push_back(fresh);
  }
}

void Machine::reset(int64_t number) {
  int64_t index = number * kernel.cluster;
  for (Block& block : blocks) {
    block = {.index = index++, .running_warps = kernel.warps, .shared = std::move(block.shared)};
    if (!numeric || kernel.buffers.empty()) continue;
    block.shared.resize(kernel.shared_bytes());
    std::memset(block.shared.data(), 0xff, block.shared.size());  // NaN in every format.
  }
  for (Warp& warp : warps) {
    warp = {.rank = warp.rank,
            .index = warp.index,
            .lanes = kernel.warp_size,
            .registers = entry_registers(kernel),
            .values = std::move(warp.values),
            .arrays = std::move(warp.arrays)};
  }
}

Block& Step::peer(int64_t rank) const {
  if (rank < 0 || rank >= machine.kernel.cluster) {
    fault("out_of_bounds", "there is no block {} in a cluster of {}", rank, machine.kernel.cluster);
  }
  Block& other = machine.blocks[rank];
  if (other.running_warps == 0) fault("early_exit", "block {} has exited, and its shared memory is gone", other.index);
  return other;
}

int64_t Step::shared_address(int buffer, int64_t offset, int64_t bytes, int64_t alignment) const {
  const ir::SharedBuffer& declared = machine.kernel.buffers[buffer];
  if (offset < 0 || offset + bytes > declared.bytes) {
    fault("out_of_bounds", "bytes {} to {} lie outside the shared buffer {}, which has {}", offset, offset + bytes - 1,
          declared.name, declared.bytes);
  }
  const int64_t address = declared.offset + offset;
  if ((address & (alignment - 1)) != 0) {
    fault("misaligned", "byte {} of the shared buffer {} is not on a multiple of {}", offset, declared.name, alignment);
  }
  return address;
}

std::byte* Step::global_address(int64_t element, int64_t bytes, int64_t alignment) const {
  const ir::BoundTensor& tensor = machine.launch.tensors[op.tensor];
  const int size = bytes_of(tensor.type);
  if (bytes % size != 0 || !inside(tensor, element, bytes / size)) {
    fault("out_of_bounds", "{} bytes at element {} lie outside {} ({} x {} rows of {}, rows {} and matrices {} apart)",
          bytes, element, tensor.name, tensor.batch, tensor.rows, tensor.columns, tensor.leading, tensor.batch_stride);
  }
  // The pointer at hand may be better aligned than the next caller's, so go by what the plan assumes of it.
  if (((tensor.alignment | element * size) & (alignment - 1)) != 0) {
    fault("misaligned", "element {} of {}, whose pointer is aligned to {} bytes, is not on a multiple of {} bytes",
          element, tensor.name, tensor.alignment, alignment);
  }
  return machine.numeric ? machine.tensors[op.tensor] + element * size : nullptr;
}

int64_t Step::barrier_address(int64_t index) const {
  return shared_address(op.barriers, index * ir::kBarrierBytes, ir::kBarrierBytes, ir::kBarrierBytes);
}

Barrier& Step::barrier(Block& owner, int64_t index) const {
  const auto found = owner.barriers.find(barrier_address(index));
  if (found == owner.barriers.end()) {
    fault("barrier", "{}[{}] of block {} is used before it is initialised", machine.kernel.buffers[op.barriers].name,
          index, owner.index);
  }
  return found->second;
}

}  // namespace kw::emulator
