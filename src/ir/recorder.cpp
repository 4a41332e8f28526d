#include "ir/recorder.hpp"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

namespace kw::ir {

Value Recorder::add_node(ValueInfo info, Op op) {
  nodes_.push_back({info, std::move(op), scopes_.size() - 1, scopes_.back().number});
  return {this, static_cast<int>(nodes_.size()) - 1};
}

Value Recorder::constant(Type type, int64_t bits) {
  const auto [entry, added] = constants_.try_emplace({type, bits});
  if (added) entry->second = add_node({type, true, bits}, {}).node();
  return {this, entry->second};
}

int Recorder::node_of(const Operand& operand, Type integer_literal) {
  if (operand.value.exists()) return operand.value.node();
  if (operand.real) return constant(Type::f32, operand.literal).node();
  if (integer_literal == Type::i32 && !std::in_range<int32_t>(operand.literal)) {
    internal_error("{}: the literal {} does not fit 32 bits", describe(operand.place), operand.literal);
  }
  return constant(integer_literal, operand.literal).node();
}

Value Recorder::pure(Op op, Type type) {
  bool uniform = op.code != Opcode::lane;
  for (const int operand : op.operands) uniform = uniform && nodes_[operand].info.uniform;
  return add_node({type, uniform, std::nullopt}, std::move(op));
}

Value Recorder::read(Op op) {
  const RegisterArray& array = kernel_.arrays[op.array];
  const auto [entry, added] = pending_reads_.try_emplace({op.array, op.immediate});
  if (added) entry->second = add_node({array.type, array.uniform, std::nullopt}, std::move(op)).node();
  return {this, entry->second};
}

int Recorder::place(int node) {
  Node& pending = nodes_[node];
  if (pending.value != kNone) return pending.value;
  const bool constant = pending.info.constant.has_value();
  if (!constant && (pending.depth >= scopes_.size() || scopes_[pending.depth].number != pending.scope)) {
    internal_error("{}: this value is used outside the scope that made it", describe(pending.op.place));
  }
  place_operands(pending.op);
  pending.value = static_cast<int>(kernel_.values.size());
  kernel_.values.push_back(pending.info);
  if (!constant) {
    pending.op.results = {pending.value};
    scopes_[pending.depth].ops.push_back(std::move(pending.op));
  }
  return pending.value;
}

void Recorder::place_operands(Op& op) {
  for (int& operand : op.operands) operand = place(operand);
  if (op.predicate != kNone) op.predicate = place(op.predicate);
}

// A read sees the register as it was when the read was written, so it cannot wait past the next effect.
void Recorder::place_reads() {
  for (const auto& [cell, node] : pending_reads_) place(node);
  pending_reads_.clear();
}

Value Recorder::define_result(Op& op, Type type, bool uniform) {
  const Value result = add_node({type, uniform, std::nullopt}, {});
  nodes_.back().value = static_cast<int>(kernel_.values.size());
  op.results.push_back(nodes_.back().value);
  kernel_.values.push_back(nodes_.back().info);
  return result;
}

std::vector<Value> Recorder::effect(Op op, Type result_type, int result_count) {
  place_reads();
  place_operands(op);
  std::vector<Value> results;
  results.reserve(result_count);
  for (int i = 0; i < result_count; ++i)
    results.push_back(define_result(op, result_type, op.code == Opcode::first_lane || op.code == Opcode::any_lane));
  scopes_.back().ops.push_back(std::move(op));
  return results;
}

Value Recorder::open(Op opener) {
  place_reads();
  place_operands(opener);
  scopes_.push_back({++scope_count_, {}});
  const Value counter = opener.code == Opcode::loop_begin ? define_result(opener, Type::i32, true) : Value();
  scopes_.back().ops.push_back(std::move(opener));
  return counter;
}

// Both arms stay in one list, so that what they need from outer scopes lands before the `if`.
void Recorder::otherwise(Here place) {
  effect({.code = Opcode::else_begin, .place = place});
  scopes_.back().number = ++scope_count_;
}

void Recorder::close(Here place) {
  effect({.code = Opcode::end, .place = place});
  std::vector<Op> inner = std::move(scopes_.back().ops);
  scopes_.pop_back();
  std::ranges::move(inner, std::back_inserter(scopes_.back().ops));
}

// Two parameters may be declared in one C++ expression, so their order must not come from the host compiler either.
void Recorder::sort_parameters() {
  const std::vector<Parameter> declared = kernel_.parameters;
  std::vector<Parameter>& sorted = kernel_.parameters;
  std::ranges::sort(sorted, [](const Parameter& left, const Parameter& right) {
    return std::tie(left.type, left.name) < std::tie(right.type, right.name);
  });
  for (Op& op : kernel_.ops) {
    if (op.code != Opcode::parameter) continue;
    op.immediate = std::ranges::find(sorted, declared[op.immediate].name, &Parameter::name) - sorted.begin();
  }
}

void Recorder::finish() {
  kernel_.ops = std::move(scopes_.front().ops);
  sort_parameters();
  link_scopes(kernel_);
}

}  // namespace kw::ir
