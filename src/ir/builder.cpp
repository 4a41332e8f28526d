#include "ir/builder.hpp"

#include <algorithm>

namespace kw::ir {
namespace {

template <typename Item>
int append(std::vector<Item>& items, Item item) {
  items.push_back(std::move(item));
  return static_cast<int>(items.size()) - 1;
}

template <typename Item>
int find_or_append(std::vector<Item>& items, const Item& item) {
  const auto found = std::ranges::find(items, item.name, &Item::name);
  return found == items.end() ? append(items, item) : static_cast<int>(found - items.begin());
}

bool same_extents(const Tensor& first, const Tensor& second) {
  return first.columns.same_as(second.columns) && first.rows.same_as(second.rows) &&
         first.heads.same_as(second.heads) && first.batch.same_as(second.batch);
}

Values concatenated(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Value Registers::get(int index, Here at) const {
  return recorder_->read({.code = Opcode::read_register, .immediate = index, .array = array_, .place = at});
}

void Registers::set(int index, const Operand& value) const {
  recorder_->effect({.code = Opcode::write_register,
                     .operands = {recorder_->node_of(value)},
                     .immediate = index,
                     .array = array_,
                     .place = value.place});
}

void Registers::fill(const Operand& value) const {
  for (int i = 0; i < count_; ++i) set(i, value);
}

Builder::Builder(int warp_size, int warps, int cluster)
    : kernel_{.warp_size = warp_size, .warps = warps, .cluster = cluster},
      recorder_(kernel_),
      lane_(recorder_.pure({.code = Opcode::lane, .place = Here::current()}, Type::i32)),
      warp_(recorder_.pure({.code = Opcode::warp, .place = Here::current()}, Type::i32)),
      block_(recorder_.pure({.code = Opcode::block, .place = Here::current()}, Type::i32)) {}

Builder::Builder(const Target& target, int warps, int cluster) : Builder(target.warp_size, warps, cluster) {
  kernel_.wavefronts = target.can.counted_waits;
}

Kernel Builder::finish() {
  recorder_.finish();
  validate(kernel_);
  return std::move(kernel_);
}

void Builder::plain(Opcode code, Here at, int64_t immediate) {
  recorder_.effect({.code = code, .immediate = immediate, .place = at});
}

Op Builder::with(Op op, const Operand& first, const Values& rest, Value when) {
  op.place = first.place;
  op.operands = {recorder_.node_of(first)};
  for (const Value value : rest) {
    if (!value.exists()) internal_error("{}: an operand has no value", describe(op.place));
    op.operands.push_back(value.node());
  }
  op.predicate = when.node();
  return op;
}

Value Builder::parameter(const std::string& name, const Expr& value, Type type, Here at) {
  const int index = find_or_append(kernel_.parameters, {name, type, value});
  const Parameter& known = kernel_.parameters[index];
  if (known.type != type || !known.value.same_as(value)) {
    internal_error("{}: the parameter {} already has another meaning", describe(at), name);
  }
  return recorder_.pure({.code = Opcode::parameter, .immediate = index, .place = at}, type);
}

Global Builder::global(const Tensor& tensor) {
  const int index = find_or_append(kernel_.tensors, tensor);
  const Tensor& known = kernel_.tensors[index];
  if (known.type != tensor.type || !same_extents(known, tensor)) {
    internal_error("the tensor {} already has another type or shape", tensor.name);
  }
  return {index};
}

Global Builder::steering(const Tensor& input) {
  const Global declared = global(input);
  kernel_.tensors[declared.index].steers = true;
  return declared;
}

Map Builder::map(const Tensor& tensor, int rank, int box_columns, const Expr& box_rows, int swizzle_bytes,
                 int rows_before, int box_heads) {
  return {
      append(kernel_.maps, {global(tensor).index, rank, box_columns, box_rows, swizzle_bytes, rows_before, box_heads})};
}

Shared Builder::shared(const std::string& name, int64_t bytes, int alignment) {
  return shared_at(name, round_up(kernel_.shared_bytes(), alignment), bytes);
}

Shared Builder::shared_at(const std::string& name, int64_t offset, int64_t bytes) {
  return {append(kernel_.buffers, {name, offset, bytes})};
}

Barriers Builder::barriers(const std::string& name, int count) {
  return {shared(name, int64_t{count} * kBarrierBytes, kBarrierBytes).index};
}

Registers Builder::declare(const RegisterArray& array, Here at) {
  const int index = append(kernel_.arrays, array);
  recorder_.effect({.code = Opcode::declare_array, .array = index, .place = at});
  return {&recorder_, index, array.count};
}

Registers Builder::registers(const std::string& name, Type type, int count, Here at) {
  return declare({name, type, count, false}, at);
}

Registers Builder::vectors(const std::string& name, int count, Here at) {
  return declare({name, Type::i32, 4 * count, false, true}, at);
}

Registers Builder::counter(const std::string& name, const Operand& initial) {
  const Registers cell = declare({name, Type::i32, 1, true}, initial.place);
  cell.set(initial);
  return cell;
}

void Builder::note_registers(int live, int grown) {
  kernel_.live_registers = live;
  kernel_.grown_registers = grown;
}

Value Builder::address_of(Shared buffer, Here at) {
  return recorder_.pure({.code = Opcode::shared_address, .buffer = buffer.index, .place = at}, Type::i32);
}

Value Builder::exchange(const Operand& value, const Operand& mask) {
  const Op op = with({.code = Opcode::exchange}, value, {value_of(mask)});
  return recorder_.effect(op, recorder_.type_of(value_of(value)), 1)[0];
}

Value Builder::any_lane(const Operand& condition) {
  return recorder_.effect(with({.code = Opcode::any_lane}, condition), Type::predicate, 1)[0];
}

Value Builder::first_lane(const Operand& value) {
  return recorder_.effect(with({.code = Opcode::first_lane}, value), Type::i32, 1)[0];
}

void Builder::when(const Operand& condition, const Body& then, const Body& otherwise) {
  recorder_.open(with({.code = Opcode::if_begin}, condition));
  then();
  if (otherwise) {
    recorder_.otherwise(condition.place);
    otherwise();
  }
  recorder_.close(condition.place);
}

void Builder::loop(const Operand& begin, const Operand& end, const Operand& step, const LoopBody& body) {
  body(recorder_.open(with({.code = Opcode::loop_begin}, begin, {value_of(end), value_of(step)})));
  recorder_.close(begin.place);
}

void Builder::one_lane(const Body& body, Here at) {
  recorder_.open({.code = Opcode::one_lane_begin, .place = at});
  body();
  recorder_.close(at);
}

Values Builder::load(Global from, const Operand& offset, int bytes, Type type, Value when) {
  const Op op{.code = Opcode::load_global, .immediate = bytes, .tensor = from.index};
  return recorder_.effect(with(op, offset, {}, when), type, ceil_div(bytes, 4));
}

Values Builder::stream(Global from, const Operand& offset, Value when) {
  const Op op{.code = Opcode::load_global, .immediate = 16, .tensor = from.index, .streams = true};
  return recorder_.effect(with(op, offset, {}, when), Type::i32, 4);
}

void Builder::store(Global to, const Operand& offset, int bytes, const Values& words, Value when) {
  recorder_.effect(with({.code = Opcode::store_global, .immediate = bytes, .tensor = to.index}, offset, words, when));
}

void Builder::prefetch(Global from, const Operand& offset, Value when) {
  recorder_.effect(with({.code = Opcode::prefetch_global, .tensor = from.index}, offset, {}, when));
}

Values Builder::load(Shared from, const Operand& offset, int bytes, Type type, Value when) {
  const Op op{.code = Opcode::load_shared, .immediate = bytes, .buffer = from.index};
  return recorder_.effect(with(op, offset, {}, when), type, ceil_div(bytes, 4));
}

void Builder::store(Shared to, const Operand& offset, int bytes, const Values& words, Value when) {
  recorder_.effect(with({.code = Opcode::store_shared, .immediate = bytes, .buffer = to.index}, offset, words, when));
}

Value Builder::atomic(Atomic kind, Global at, const Operand& offset, const Operand& value, Value when) {
  const Op op{.code = Opcode::atomic_global, .immediate = 4, .tensor = at.index, .atomic = kind};
  return recorder_.effect(with(op, offset, {value_of(value)}, when), Type::i32, 1)[0];
}

Value Builder::atomic(Atomic kind, Shared at, const Operand& offset, const Operand& value, Value when) {
  const Op op{.code = Opcode::atomic_shared, .immediate = 4, .buffer = at.index, .atomic = kind};
  return recorder_.effect(with(op, offset, {value_of(value)}, when), Type::i32, 1)[0];
}

void Builder::set_flag(Global flags, const Operand& offset) {
  recorder_.effect(with({.code = Opcode::set_flag, .tensor = flags.index}, offset));
}

void Builder::await_flag(Global flags, const Operand& offset) {
  recorder_.effect(with({.code = Opcode::await_flag, .tensor = flags.index}, offset));
}

Values Builder::load_matrix(Shared from, const Operand& row_offset, int cells, bool transposed) {
  const Op op{.code = Opcode::load_matrix, .immediate = transposed ? 1 : 0, .buffer = from.index};
  return recorder_.effect(with(op, row_offset), Type::i32, cells);
}

void Builder::store_matrix(Shared to, const Operand& row_offset, const Values& cells, bool transposed) {
  const Op op{.code = Opcode::store_matrix, .immediate = transposed ? 1 : 0, .buffer = to.index};
  recorder_.effect(with(op, row_offset, cells));
}

void Builder::copy_async(Shared to, const Operand& offset, Global from, Value source, int bytes, Value valid_bytes,
                         Value when) {
  const Op op{.code = Opcode::copy_async, .immediate = bytes, .buffer = to.index, .tensor = from.index};
  recorder_.effect(with(op, offset, {source, valid_bytes}, when));
}

void Builder::copy_arrive(Barriers barriers, const Operand& index) {
  recorder_.effect(with({.code = Opcode::copy_arrive, .barriers = barriers.index}, index));
}

void Builder::send(Shared to, const Operand& offset, Barriers barriers, Value index, Value rank, const Values& words) {
  const Op op{.code = Opcode::send, .buffer = to.index, .barriers = barriers.index};
  recorder_.effect(with(op, offset, concatenated({index, rank}, words)));
}

void Builder::map_prefetch(Map map, Here at) {
  recorder_.effect({.code = Opcode::map_prefetch, .map = map.index, .place = at});
}

void Builder::tensor_load(Shared to, const Operand& offset, Map map, const Values& corner, Barriers barriers,
                          Value index, Value blocks) {
  const Op op{.code = Opcode::tensor_load,
              .immediate = blocks.exists() ? 1 : 0,
              .buffer = to.index,
              .barriers = barriers.index,
              .map = map.index};
  recorder_.effect(with(op, offset, concatenated({index, blocks.exists() ? blocks : integer(0)}, corner)));
}

void Builder::tensor_prefetch(Map map, const Values& corner, Here at) {
  const Values rest(corner.begin() + 1, corner.end());
  recorder_.effect(with({.code = Opcode::tensor_prefetch, .map = map.index}, Operand(corner.front(), at), rest));
}

void Builder::tensor_store(Map map, const Values& corner, Shared from, const Operand& offset) {
  recorder_.effect(with({.code = Opcode::tensor_store, .buffer = from.index, .map = map.index}, offset, corner));
}

Values Builder::load_window(const Window& from, const Operand& offset, int bytes, Value wanted, Type type) {
  const Op op{.code = Opcode::load_window, .immediate = bytes, .tensor = from.tensor.index};
  const Value shift = from.shift.exists() ? from.shift : integer(0);
  return recorder_.effect(with(op, offset, {from.start, shift}, wanted), type, ceil_div(bytes, 4));
}

void Builder::copy_window(Shared to, const Operand& offset, const Window& from, const Values& lane_offsets, int bytes) {
  const Op op{.code = Opcode::copy_window, .immediate = bytes, .buffer = to.index, .tensor = from.tensor.index};
  Values rest = {from.start, from.shift.exists() ? from.shift : integer(0)};
  rest.insert(rest.end(), lane_offsets.begin(), lane_offsets.end());
  recorder_.effect(with(op, offset, rest));
}

void Builder::move_tile(Shared to, const Operand& offset, Global from, Value start, Value leading, Remainder left,
                        const MovedTile& tile) {
  const Op op{.code = Opcode::move_tile, .buffer = to.index, .tensor = from.index, .moved = tile};
  recorder_.effect(with(op, offset, {start, left.rows, left.columns, leading}));
}

void Builder::sync_warps(const Operand& id, int warps) {
  recorder_.effect(with({.code = Opcode::sync_warps, .immediate = warps}, id));
}

void Builder::arrive_warps(const Operand& id, int warps) {
  recorder_.effect(with({.code = Opcode::arrive_warps, .immediate = warps}, id));
}

void Builder::barrier_init(Barriers barriers, const Operand& index, int arrivals) {
  recorder_.effect(with({.code = Opcode::barrier_init, .immediate = arrivals, .barriers = barriers.index}, index));
}

void Builder::barrier_arrive(Barriers barriers, const Operand& index, Value when) {
  recorder_.effect(with({.code = Opcode::barrier_arrive, .barriers = barriers.index}, index, {}, when));
}

void Builder::barrier_arrive_at(Barriers barriers, const Operand& index, Value rank, Value when) {
  recorder_.effect(with({.code = Opcode::barrier_arrive_at, .barriers = barriers.index}, index, {rank}, when));
}

void Builder::barrier_expect(Barriers barriers, const Operand& index, const Operand& bytes, Value when) {
  recorder_.effect(with({.code = Opcode::barrier_expect, .barriers = barriers.index}, index, {value_of(bytes)}, when));
}

void Builder::barrier_wait(Barriers barriers, const Operand& index, const Operand& parity) {
  recorder_.effect(with({.code = Opcode::barrier_wait, .barriers = barriers.index}, index, {value_of(parity)}));
}

void Builder::mma(const MatrixInstruction& instruction, Registers sums, int first, const Values& a, const Values& b,
                  const Values& scales, Here at) {
  const Op op{.code = Opcode::mma, .immediate = first, .array = sums.array(), .instruction = &instruction};
  recorder_.effect(with(op, Operand(a.front(), at), concatenated(concatenated({a.begin() + 1, a.end()}, b), scales)));
}

void Builder::wgmma(const MatrixInstruction& instruction, Registers sums, const Operand& a_descriptor,
                    Value b_descriptor, Value accumulate, int64_t transposes, Value wanted_rows) {
  const Op op{.code = Opcode::wgmma, .immediate = transposes, .array = sums.array(), .instruction = &instruction};
  recorder_.effect(
      with(op, a_descriptor, {b_descriptor, accumulate, wanted_rows.exists() ? wanted_rows : integer(instruction.m)}));
}

void Builder::wgmma(const MatrixInstruction& instruction, Registers sums, Registers fragments, int first,
                    const Operand& b_descriptor, Value accumulate, bool transposed_b) {
  const Op op{.code = Opcode::wgmma_from_registers,
              .immediate = first,
              .array = sums.array(),
              .fragments = fragments.array(),
              .instruction = &instruction,
              .transposed_b = transposed_b};
  recorder_.effect(with(op, b_descriptor, {accumulate.exists() ? accumulate : truth(true)}));
}

void Builder::settle(Registers registers, Here at) {
  recorder_.effect({.code = Opcode::settle_array, .array = registers.array(), .place = at});
}

void Builder::pin(Registers registers, Here at) {
  recorder_.effect({.code = Opcode::pin_array, .array = registers.array(), .place = at});
}

}  // namespace kw::ir
