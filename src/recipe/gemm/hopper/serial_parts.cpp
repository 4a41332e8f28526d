#include "recipe/gemm/hopper/serial_parts.hpp"

namespace kw::recipe {

using ir::Registers;
using ir::Value;

void for_each_part(ir::Builder& b, const GemmTask& task, const Work& work,
                   const std::function<void(const Work&)>& body) {
  const int parts = task.config.serial_parts();
  if (parts == 1) return body(work);
  b.loop(parts, [&](Value part) {
    b.note_loop_slack({.if_raised = "past the end of K come zeros"});
    body(part_of(b, task, work, part));
  });
}

void sum_parts(ir::Builder& b, const GemmTask& task, const Work& work, const std::vector<Registers>& sums,
               const std::function<void(const Work&)>& multiply) {
  if (task.config.serial_parts() == 1) return multiply(work);

  std::vector<Registers> totals;
  for (const Registers& block : sums) {
    totals.push_back(b.registers("totals", block.type(), block.size()));
    // Adding to +0 would turn a first part of -0 into +0.
    totals.back().fill(block.type() == ir::Type::f32 ? ir::Operand(-0.0F) : task.zero());
  }
  const auto each_sum = [&](const auto& visit) {
    for (size_t block = 0; block < sums.size(); ++block) {
      for (int i = 0; i < sums[block].size(); ++i) visit(totals[block], sums[block], i);
    }
  };
  for_each_part(b, task, work, [&](const Work& part) {
    multiply(part);
    each_sum([](const Registers& total, const Registers& sum, int i) { total.set(i, total.get(i) + sum.get(i)); });
  });
  each_sum([](const Registers& total, const Registers& sum, int i) { sum.set(i, total.get(i)); });
}

}  // namespace kw::recipe
