#include "emulator/slots.hpp"

#include <algorithm>
#include <utility>

namespace kw::emulator {
namespace {

// For each operation, the values that nothing needs once it has run.
std::vector<std::vector<int>> deaths(const ir::Kernel& kernel) {
  std::vector<int> born(kernel.values.size(), ir::kNone);
  std::vector<int> last(kernel.values.size(), ir::kNone);
  std::vector<int> loops;
  for (int index = 0; std::cmp_less(index, kernel.ops.size()); ++index) {
    const ir::Op& op = kernel.ops[index];
    if (op.code == ir::Opcode::loop_begin) loops.push_back(index);
    const auto use = [&](int value) {
      // A value from outside a loop is needed again in its next round. So are the loop's own bounds and counter.
      const auto outermost = std::ranges::find_if(loops, [&](int loop) { return loop >= born[value]; });
      last[value] = std::max(last[value], outermost == loops.end() ? index : kernel.ops[*outermost].partner);
    };
    for (const int result : op.results) {
      born[result] = index;
      use(result);
    }
    std::ranges::for_each(op.operands, use);
    if (op.predicate != ir::kNone) use(op.predicate);
    if (op.code == ir::Opcode::end && !loops.empty() && loops.back() == op.partner) loops.pop_back();
  }
  std::vector<std::vector<int>> dying(kernel.ops.size());
  for (int value = 0; std::cmp_less(value, last.size()); ++value) {
    if (born[value] != ir::kNone) dying[last[value]].push_back(value);
  }
  return dying;
}

}  // namespace

Slots::Slots(const ir::Kernel& kernel) : values(kernel.values.size()) {
  for (size_t value = 0; value < values.size(); ++value) {
    if (kernel.values[value].uniform) values[value] = {value_cells++, 0, numbers++};
  }
  std::vector<Slot> unused;
  const std::vector<std::vector<int>> dying = deaths(kernel);
  for (size_t index = 0; index < kernel.ops.size(); ++index) {
    for (const int result : kernel.ops[index].results) {
      if (kernel.values[result].uniform) continue;
      if (unused.empty()) unused.push_back({std::exchange(value_cells, value_cells + kernel.warp_size), ~0, numbers++});
      values[result] = unused.back();
      unused.pop_back();
    }
    for (const int value : dying[index]) {
      if (!kernel.values[value].uniform) unused.push_back(values[value]);
    }
  }
  for (const ir::RegisterArray& array : kernel.arrays) {
    arrays.push_back(std::exchange(registers, registers + array.count * (array.type == ir::Type::i64 ? 2 : 1)));
  }
}

}  // namespace kw::emulator
