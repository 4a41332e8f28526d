#include "emulator/machine.hpp"

#include <algorithm>
#include <cstring>

#include "emulator/hazards.hpp"
#include "emulator/steering_memory.hpp"

namespace kw::emulator {
namespace {

struct Position {
  int64_t plane;
  int64_t row;
  int64_t column;
};

// The last of `count` pieces, `stride` apart and `span` long, that has the offset within it and that `find` accepts.
// Pieces may interleave or overlap, so there can be several.
template <typename Find>
std::optional<Position> among(int64_t offset, int64_t count, int64_t stride, int64_t span, const Find& find) {
  for (int64_t index = count == 1 || stride == 0 ? 0 : std::min(offset / stride, count - 1); index >= 0; --index) {
    if (offset - index * stride >= span) break;
    if (const std::optional<Position> found = find(index, offset - index * stride)) return found;
  }
  return std::nullopt;
}

// Where `count` elements from `offset` on lie, if that is in one row of one matrix.
std::optional<Position> locate(const ir::BoundTensor& tensor, int64_t offset, int64_t count) {
  if (offset < 0 || tensor.empty()) return std::nullopt;
  const int64_t span = (tensor.rows - 1) * tensor.leading + tensor.columns;
  return among(offset, tensor.batch, tensor.batch_stride, (tensor.heads - 1) * tensor.head_stride + span,
               [&](int64_t entry, int64_t in_entry) {
                 return among(in_entry, tensor.heads, tensor.head_stride, span,
                              [&](int64_t head, int64_t within) -> std::optional<Position> {
                                if (within % tensor.leading + count > tensor.columns) return std::nullopt;
                                return Position{entry * tensor.heads + head, within / tensor.leading,
                                                within % tensor.leading};
                              });
               });
}

// Every thread starts with the most registers that the block's size allows.
int64_t entry_registers(const ir::Kernel& kernel) {
  return std::min(255, 65536 / round_up(kernel.threads(), 128) / 8 * 8);
}

}  // namespace

Machine::Machine(const ir::BoundLaunch& bound, const Mode& how)
    : launch(bound),
      kernel(*bound.kernel),
      mode(how),
      numeric(how.arguments != nullptr),
      hazards(how.hazards),
      slots(kernel),
      parameters(bound.parameters),
      tensors(bound.tensors.size()),
      blocks(kernel.cluster),
      first_barrier(kernel.buffers.size(), ir::kNone) {
  if (const ir::Arguments* arguments = how.arguments) {
    for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = arguments->address_of(bound.tensors[i]);
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (kernel.parameters[i].type == ir::Type::f32)
        parameters[i] = as_cell(arguments->scalar(kernel.parameters[i].name));
    }
  }
  for (const ir::Op& op : kernel.ops) {
    if (op.barriers == ir::kNone || first_barrier[op.barriers] != ir::kNone) continue;
    first_barrier[op.barriers] = barriers_of_a_block;
    barriers_of_a_block += static_cast<int>(kernel.buffers[op.barriers].bytes / ir::kBarrierBytes);
  }

  Warp fresh;
  fresh.held.values.resize(slots.value_cells);
  fresh.held.arrays.resize(slots.registers * kernel.warp_size);
  if (hazards != nullptr) {
    fresh.held.value_poison.resize(slots.numbers);
    fresh.held.array_poison.resize(slots.registers);
    fresh.held.sums.resize(kernel.arrays.size());
  }
  for (size_t id = 0; id < kernel.values.size(); ++id) {
    if (const auto& constant = kernel.values[id].constant) fresh.held.values[slots.values[id].cell] = *constant;
  }
  for (fresh.rank = 0; fresh.rank < kernel.cluster; ++fresh.rank) {
    for (fresh.index = 0; fresh.index < kernel.warps; ++fresh.index) warps.push_back(fresh);
  }
}

void Machine::reset(int64_t number) {
  barriers.assign(kernel.cluster * barriers_of_a_block, {});
  for (int rank = 0; rank < kernel.cluster; ++rank) {
    Block& block = blocks[rank];
    block = {.rank = rank,
             .index = number * kernel.cluster + rank,
             .running_warps = kernel.warps,
             .shared = std::move(block.shared)};
    if (numeric || mode.steering->in_shared)
      block.shared.assign(kernel.shared_bytes(), std::byte{0xff});  // NaN in every format.
  }
  for (Warp& warp : warps) {
    warp = {.rank = warp.rank,
            .index = warp.index,
            .lanes = kernel.warp_size,
            .registers = entry_registers(kernel),
            .held = std::move(warp.held)};
    std::ranges::fill(warp.held.sums, SumsState{});
  }
}

Spot Machine::barrier_spot(int barrier) const {
  const int slot = barrier % barriers_of_a_block;
  Spot spot = Spot::indexed("hardware barrier", slot);
  for (size_t buffer = 0; buffer < first_barrier.size(); ++buffer) {
    const int64_t index = slot - first_barrier[buffer];
    if (first_barrier[buffer] != ir::kNone && index >= 0 && index * ir::kBarrierBytes < kernel.buffers[buffer].bytes) {
      spot = Spot::indexed(kernel.buffers[buffer].name, index);
    }
  }
  if (kernel.cluster > 1) spot.text += fmt::format(" of block {}", blocks[barrier / barriers_of_a_block].index);
  return spot;
}

LaneMask Step::enabled() const {
  if (op.predicate == ir::kNone) return ~LaneMask{0} >> (64 - warp.lanes);
  const Lanes predicate = value(op.predicate);
  LaneMask lanes = 0;
  for (int lane = 0; lane < warp.lanes; ++lane) lanes |= static_cast<LaneMask>(predicate[lane] != 0) << lane;
  return lanes;
}

Site Step::site() const {
  const std::vector<int>& loops = warp.held.iterations;
  Site site{&op, block().index, warp.index, std::min<int>(Site::kLoopsKept, std::ssize(loops))};
  std::copy_n(loops.begin(), site.loops, site.iteration.begin());
  return site;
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
    fault_at(Spot::in_shared(declared, offset), "out_of_bounds", "{} bytes lie outside the buffer, which has {}", bytes,
             declared.bytes);
  }
  const int64_t address = declared.offset + offset;
  if ((address & (alignment - 1)) != 0) {
    fault_at(Spot::in_shared(declared, offset), "misaligned", "the address is not a multiple of {}", alignment);
  }
  return address;
}

Place Step::shared_place(Block& owner, int64_t address) const {
  return {machine.numeric || moves_steering() ? &owner.shared[address] : nullptr,
          machine.hazards != nullptr ? &machine.hazards->shared(owner.rank) : nullptr, address};
}

namespace {

Position position_inside(const ir::BoundTensor& tensor, int64_t element, int64_t bytes) {
  const int size = bytes_of(tensor.type);
  const std::optional<Position> at = bytes % size == 0 ? locate(tensor, element, bytes / size) : std::nullopt;
  if (!at) {
    fault_at(Spot::indexed(tensor.name, element), "out_of_bounds",
             "{} bytes lie outside the tensor ({} x {} rows of {}, rows {} and matrices {} apart)", bytes,
             tensor.planes(), tensor.rows, tensor.columns, tensor.leading, tensor.batch_stride);
  }
  return *at;
}

}  // namespace

void Step::check_inside(int64_t element) const {
  const ir::BoundTensor& tensor = machine.launch.tensors[op.tensor];
  position_inside(tensor, element, bytes_of(tensor.type));
}

Place Step::global_place(int64_t element, int64_t bytes, int64_t alignment) const {
  const ir::BoundTensor& tensor = machine.launch.tensors[op.tensor];
  const int size = bytes_of(tensor.type);
  const Position at = position_inside(tensor, element, bytes);
  // The pointer at hand may be better aligned than the next caller's, so go by what the plan assumes of it.
  if (((tensor.alignment | element * size) & (alignment - 1)) != 0) {
    fault_at(Spot::indexed(tensor.name, element), "misaligned",
             "with a pointer aligned to {} bytes, this is not on a multiple of {}", tensor.alignment, alignment);
  }
  Place place = global_place(op.tensor, at.plane, at.row, at.column);
  if (moves_steering()) place.data = machine.mode.steering_memory->at(tensor, element, bytes);
  return place;
}

Place Step::global_place(int tensor, int64_t plane, int64_t row, int64_t column) const {
  const ir::BoundTensor& bound = machine.launch.tensors[tensor];
  Place place{.unit_bytes = bytes_of(bound.type), .tensor = tensor};
  if (machine.numeric)
    place.data = machine.tensors[tensor] + (bound.start_of(plane) + row * bound.leading + column) * place.unit_bytes;
  if (machine.hazards != nullptr) machine.hazards->find_shadow(*this, place, plane * bound.rows + row, column);
  return place;
}

void Step::write_global(const Place& to, const void* from, int64_t bytes) const {
  if (to.data == nullptr) return;
  // Unless tiles overlap, the hazard pass has shown that writes to the workspace come in one order.
  const bool may_change = machine.launch.tensors[to.tensor].workspace_offset && !machine.kernel.tiles_overlap;
  if (machine.mode.poisoned_outputs && !may_change && std::memcmp(to.data, from, bytes) != 0 &&
      std::count(to.data, to.data + bytes, std::byte{0xff}) != bytes) {
    for (int64_t byte = 0; byte < bytes; byte += to.unit_bytes) {
      const std::byte* old = to.data + byte;
      if (std::count(old, old + to.unit_bytes, std::byte{0xff}) == to.unit_bytes ||
          std::memcmp(old, static_cast<const std::byte*>(from) + byte, to.unit_bytes) == 0) {
        continue;
      }
      fault_at(
          Spot::indexed(machine.launch.tensors[to.tensor].name, (old - machine.tensors[to.tensor]) / to.unit_bytes),
          "written_twice", "the element was written before with other bits, so the result depends on which comes last");
    }
  }
  std::memcpy(to.data, from, bytes);
}

int Step::barrier(const Block& owner, int64_t index) const {
  const ir::SharedBuffer& declared = machine.kernel.buffers[op.barriers];
  if (index < 0 || index * ir::kBarrierBytes >= declared.bytes) {
    fault_at(Spot::indexed(declared.name, index), "out_of_bounds", "there are {} barriers",
             declared.bytes / ir::kBarrierBytes);
  }
  const int number =
      owner.rank * machine.barriers_of_a_block + machine.first_barrier[op.barriers] + static_cast<int>(index);
  if (op.code != ir::Opcode::barrier_init && machine.barriers[number].arrivals == 0) {
    fault_at(machine.barrier_spot(number), "barrier", "the barrier is not initialised");
  }
  return number;
}

}  // namespace kw::emulator
