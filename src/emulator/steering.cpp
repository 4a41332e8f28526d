#include "emulator/steering.hpp"

#include <algorithm>
#include <utility>

#include "emulator/operations.hpp"

namespace kw::emulator {
namespace {

using ir::kNone;
using ir::Op;
using ir::Opcode;

using Use = const Op*;  // An operation that something steers, or null.
using TensorUses = std::map<std::string, Use>;

Finding unsupplied(const Op& source, const Op& use, std::string_view complaint) {
  const std::vector lines = {ir::describe(source.place), ir::describe(use.place)};
  const std::string steered =
      &source == &use ? "" : fmt::format(" that steers {}: {}", lines[1], signature_of(use.code).name);
  return {"unsupplied",
          fmt::format("{}: {} gives a value{}, but {}", lines[0], signature_of(source.code).name, steered, complaint),
          lines};
}

// An atomic's operand must be defined, like an address, but it decides nothing by itself.
size_t steering_operands(const Op& op) {
  if (op.code == Opcode::first_lane || op.code == Opcode::any_lane) return 0;
  return op.is_atomic() ? 1 : first_data_operand(op);
}

// Goes backwards through one kernel until it finds nothing new. A shared buffer or a tensor steers as a whole.
class Tracer {
 public:
  Tracer(const ir::Kernel& kernel, TensorUses& tensors)
      : kernel_(kernel),
        tensors_(tensors),
        values_(kernel.values.size()),
        buffers_(kernel.buffers.size()),
        moves_(kernel.ops.size()) {
    for (const ir::RegisterArray& array : kernel.arrays) registers_.emplace_back(array.count);
    for (const Op& op : kernel.ops) seed(op);
    while (std::exchange(changed_, false)) {
      for (size_t index = kernel.ops.size(); index-- > 0;) trace(index);
    }
  }

  /// By operation: what is steered by the memory that it reads or writes.
  [[nodiscard]] const std::vector<Use>& moves() const { return moves_; }
  [[nodiscard]] const std::optional<Finding>& finding() const { return finding_; }

 private:
  void mark(Use& steered, Use use) {
    if (steered != nullptr || use == nullptr) return;
    steered = use;
    changed_ = true;
  }

  void mark_operands(const Op& op, size_t first, size_t end, Use use) {
    for (size_t i = first; i < end; ++i) mark(values_[op.operands[i]], use);
  }

  void mark_buffer(int buffer, Use use) {
    const ir::SharedBuffer& read = kernel_.buffers[buffer];
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const ir::SharedBuffer& other = kernel_.buffers[i];
      if (other.offset < read.offset + read.bytes && read.offset < other.offset + other.bytes) mark(buffers_[i], use);
    }
  }

  void give_up(const Op& op, Use use, std::string_view complaint) {
    if (use != nullptr && !finding_) finding_ = unsupplied(op, *use, complaint);
  }

  [[nodiscard]] bool is_float(int value) const { return kernel_.values[value].type == ir::Type::f32; }
  Use& use_of_tensor(int tensor) { return tensors_[kernel_.tensors[tensor].name]; }

  [[nodiscard]] Use use_of_results(const Op& op) const {
    const auto found = std::ranges::find_if(op.results, [&](int result) { return values_[result] != nullptr; });
    return found == op.results.end() ? nullptr : values_[*found];
  }

  void seed(const Op& op) {
    if (op.predicate != kNone) mark(values_[op.predicate], &op);
    if (op.code == Opcode::exchange) mark(values_[op.operands[1]], &op);
    mark_operands(op, 0, steering_operands(op), &op);
    // A declared input has its true values everywhere, since even a mere `select` decides what is undefined.
    if (op.tensor != kNone && kernel_.tensors[op.tensor].steers && !op.results.empty() && !is_float(op.results[0]))
      mark(values_[op.results[0]], &op);
    changed_ = true;
  }

  void trace_arithmetic(const Op& op, Use use) {
    const bool of_floats = is_float(op.operands[0]);
    if (of_floats && kernel_.values[op.results[0]].type == ir::Type::predicate) return;  // It is tried both ways.
    const bool of_pairs =
        op.code == Opcode::scale_pair || op.code == Opcode::subtract_from_pair || op.code == Opcode::widen_pair;
    if (of_floats || of_pairs) return give_up(op, use, kFloats);
    mark_operands(op, 0, op.operands.size(), use);
  }

  void trace_memory(const Op& op, Use& moved) {
    const int written = kernel_.tensor_written_by(op);
    switch (op.code) {
      case Opcode::load_global:
      case Opcode::load_window:
      case Opcode::load_shared:
      case Opcode::load_matrix: mark(moved, use_of_results(op)); break;
      default:
        if (op.is_atomic()) mark(moved, use_of_results(op));
        mark(moved, written != kNone ? use_of_tensor(written) : buffers_[op.buffer]);
    }
    if (moved == nullptr) return;
    if (op.map != kNone || op.code == Opcode::load_matrix || op.code == Opcode::store_matrix ||
        op.code == Opcode::move_tile) {
      return give_up(op, moved, "such values are followed only through the loads, stores and copies of single lanes");
    }
    if (op.tensor != kNone) mark(use_of_tensor(op.tensor), moved);
    if (op.buffer != kNone && !op.results.empty()) mark_buffer(op.buffer, moved);
    mark_operands(op, steering_operands(op), op.operands.size(), moved);
  }

  void trace(size_t index) {
    const Op& op = kernel_.ops[index];
    const bool touches_buffer = op.buffer != kNone && op.code != Opcode::shared_address;
    if (touches_buffer || (op.tensor != kNone && signature_of(op.code).role == ir::Role::works))
      return trace_memory(op, moves_[index]);

    if (op.code == Opcode::write_register) return mark(values_[op.operands[0]], registers_[op.array][op.immediate]);
    if (op.instruction != nullptr) {
      for (const Use use : registers_[op.array]) give_up(op, use, "sums are not computed without data");
    }
    const Use use = use_of_results(op);
    if (use == nullptr) return;
    if (op.code == Opcode::read_register) return mark(registers_[op.array][op.immediate], use);
    if (op.code == Opcode::parameter && is_float(op.results[0])) return give_up(op, use, kFloats);
    if (is_arithmetic(op.code)) return trace_arithmetic(op, use);
    mark_operands(op, 0, op.operands.size(), use);
  }

  static constexpr std::string_view kFloats = "floats are not computed without data";

  const ir::Kernel& kernel_;
  TensorUses& tensors_;
  std::vector<Use> values_;
  std::vector<Use> buffers_;
  std::vector<std::vector<Use>> registers_;
  std::vector<Use> moves_;
  std::optional<Finding> finding_;
  bool changed_ = false;
};

// A loop that synchronises must skip the same rounds as its partners in other warps. Any other can run whole.
bool fills_a_table(const ir::Kernel& kernel, const std::vector<bool>& moves, int opener) {
  bool writes = false;
  for (int index = opener; index < kernel.ops[opener].partner; ++index) {
    const Op& op = kernel.ops[index];
    if (signature_of(op.code).role == ir::Role::synchronises && op.code != Opcode::sync_warp) return false;
    writes = writes || (moves[index] && (op.results.empty() || op.is_atomic()));
  }
  return writes;
}

}  // namespace

Steering::Steering(const ir::BoundPlan& plan, const Controls& controls)
    : controls_(controls), launches_(plan.launches.size()) {
  for (const ir::BoundLaunch& launch : plan.launches) {
    for (const Op& op : launch.kernel->ops) {
      if (const int tensor = launch.kernel->tensor_written_by(op); tensor != kNone)
        written_.insert(launch.tensors[tensor].name);
    }
  }
  TensorUses tensors;
  for (size_t number = launches_.size(); number-- > 0;) {
    const ir::BoundLaunch& launch = plan.launches[number];
    const ir::Kernel& kernel = *launch.kernel;
    TensorUses of_later_launches = tensors;
    const Tracer tracer(kernel, tensors);
    if (!finding_) finding_ = tracer.finding();

    SteeringOfLaunch& found = launches_[number];
    found.moves.resize(kernel.ops.size());
    found.every_round.resize(kernel.ops.size());
    for (int index = static_cast<int>(kernel.ops.size()) - 1; index >= 0; --index) {
      const Op& op = kernel.ops[index];
      found.every_round[index] = op.code == Opcode::loop_begin && fills_a_table(kernel, found.moves, index);
      const Use use = tracer.moves()[index];
      if (use == nullptr) continue;
      found.moves[index] = true;
      found.in_shared = found.in_shared || op.buffer != kNone;
      if (op.tensor == kNone) continue;
      if (kernel.tensor_written_by(op) != kNone && of_later_launches[launch.tensors[op.tensor].name] != nullptr)
        found.feeds_later = true;
      require_supplied(launch, op, *use);
    }
  }
}

bool Steering::is_input(const ir::BoundTensor& tensor) const {
  return !tensor.workspace_offset && !written_.contains(tensor.name);
}

const Control* Steering::control_of(const ir::BoundTensor& tensor) const {
  return is_input(tensor) ? &controls_.at(tensor.name) : nullptr;
}

void Steering::require_supplied(const ir::BoundLaunch& launch, const Op& load, const Op& use) {
  const ir::BoundTensor& tensor = launch.tensors[load.tensor];
  const bool declared = launch.kernel->tensors[load.tensor].steers;
  if (finding_ || !is_input(tensor) || (declared && controls_.contains(tensor.name))) return;
  finding_ = unsupplied(load, use,
                        declared ? fmt::format("the witness has no values for {}", tensor.name)
                                 : fmt::format("{} is not declared with Builder::steering", tensor.name));
  finding_->buffer = tensor.name;
}

}  // namespace kw::emulator
