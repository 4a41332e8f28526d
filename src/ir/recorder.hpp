// Puts a recipe's operations in order.
//
// C++ evaluates the two sides of `a * b + c * d` in an order that differs between compilers, and a kernel's source
// is its identity. So arithmetic and register reads are only noted when they are written. They enter the kernel when
// an operation with an effect needs them, in operand order, and at the end of the scope where they were written.
#pragma once

#include <map>
#include <vector>

#include "ir/value.hpp"

namespace kw::ir {

/// The operands and predicates of the operations given to it hold node numbers, not value numbers.
class Recorder {
 public:
  explicit Recorder(Kernel& kernel) : kernel_(kernel) {}

  Value constant(Type type, int64_t bits);
  int node_of(const Operand& operand, Type integer_literal = Type::i32);
  [[nodiscard]] Type type_of(Value value) const { return nodes_[value.node()].info.type; }
  [[nodiscard]] Type array_type(int array) const { return kernel_.arrays[array].type; }

  Value pure(Op op, Type type);
  Value read(Op op);
  std::vector<Value> effect(Op op, Type result_type = Type::i32, int result_count = 0);

  /// Starts the scope of a branch or loop. Returns a loop's counter.
  Value open(Op opener);
  void otherwise(Here place);
  void close(Here place);

  /// Of a value that no effect has used yet, of the innermost loop, or of the latest effect.
  Slack& slack_of(Value value) { return nodes_[value.node()].op.slack; }
  Slack& scope_slack() { return scopes_.back().ops.front().slack; }
  Slack& latest_slack() { return scopes_.back().ops.back().slack; }

  /// Moves the operations into the kernel.
  void finish();

 private:
  struct Node {
    ValueInfo info;
    Op op;
    size_t depth;
    int scope;
    int value = kNone;
  };
  struct Scope {
    int number;
    std::vector<Op> ops;
  };

  Value add_node(ValueInfo info, Op op);
  int place(int node);
  void place_operands(Op& op);
  void place_reads();
  void sort_parameters();
  Value define_result(Op& op, Type type, bool uniform);

  Kernel& kernel_;
  std::vector<Node> nodes_;
  std::map<std::pair<Type, int64_t>, int> constants_;
  std::map<std::pair<int, int64_t>, int> pending_reads_;  // By array and index.
  std::vector<Scope> scopes_ = {{0, {}}};
  int scope_count_ = 0;
};

}  // namespace kw::ir
