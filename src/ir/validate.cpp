#include <algorithm>

#include "ir/kernel.hpp"

namespace kw::ir {
namespace {

bool letter_admits(char letter, Type type) {
  const bool integer = type == Type::i32 || type == Type::i64;
  switch (letter) {
    case 'p': return type == Type::predicate;
    case 'i': return type == Type::i32;
    case 'l': return type == Type::i64;
    case 'f': return type == Type::f32;
    case 'w': return type == Type::i32 || type == Type::f32;
    case 'I': return integer;
    case 'N': return integer || type == Type::f32;
    case 'B': return integer || type == Type::predicate;
    default: return true;
  }
}

class Validator {
 public:
  explicit Validator(const Kernel& kernel)
      : kernel_(kernel), value_scopes_(kernel.values.size(), kNone), array_scopes_(kernel.arrays.size(), kNone) {}

  void run() {
    for (const Op& op : kernel_.ops) {
      op_ = &op;
      check_operands();
      check_issue();
      check_particulars();
      follow_structure();
    }
    if (open_.size() != 1) internal_error("a branch or loop of the kernel is never closed");
  }

 private:
  void require(bool holds, std::string_view rule) const {
    if (!holds) internal_error("{}: {}: {}", describe(op_->place), signature_of(op_->code).name, rule);
  }

  [[nodiscard]] bool visible(int scope) const { return std::ranges::find(open_, scope) != open_.end(); }
  [[nodiscard]] const ValueInfo& operand(size_t index) const { return kernel_.values[op_->operands[index]]; }

  void require_defined(int id) const {
    require(kernel_.values[id].constant || visible(value_scopes_[id]), "uses a value outside the scope that made it");
  }

  void require_uniform() const {
    for (size_t i = 0; i < op_->operands.size(); ++i) require(operand(i).uniform, "needs warp-uniform operands");
  }

  void check_operands() const {
    std::string_view letters = signature_of(op_->code).operands;
    const bool repeats = letters.ends_with('+');
    if (repeats) letters.remove_suffix(1);
    const size_t count = op_->operands.size();
    require(repeats ? count >= letters.size() : count == letters.size(), "has the wrong number of operands");
    std::optional<Type> shared;
    for (size_t i = 0; i < count; ++i) {
      require_defined(op_->operands[i]);
      const char letter = letters[std::min(i, letters.size() - 1)];
      require(letter_admits(letter, operand(i).type), "has an operand of the wrong type");
      if (letter > 'Z') continue;
      require(shared.value_or(operand(i).type) == operand(i).type, "mixes types");
      shared = operand(i).type;
    }
    if (op_->predicate != kNone) {
      require_defined(op_->predicate);
      require(kernel_.values[op_->predicate].type == Type::predicate, "is guarded by something not a predicate");
    }
    if (op_->array != kNone && op_->code != Opcode::declare_array) {
      require(visible(array_scopes_[op_->array]), "uses registers outside the scope that declared them");
    }
  }

  void check_issue() const {
    const Issue issue = signature_of(op_->code).issue;
    if (issue == Issue::whole_warp) require(one_lane_ == kNone && op_->predicate == kNone, "needs the whole warp");
    if (issue == Issue::one_lane) {
      require(one_lane_ != kNone, "must stand inside one_lane");
      require_uniform();
    }
  }

  void check_width(size_t words) const {
    const int64_t bytes = op_->immediate;
    require(bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8 || bytes == 16, "moves 1, 2, 4, 8 or 16 bytes");
    require(std::cmp_equal(words, ceil_div(bytes, 4)), "has the wrong number of words for its width");
  }

  void check_coordinates(size_t first) const {
    require(std::cmp_equal(op_->operands.size() - first, kernel_.maps[op_->map].rank), "needs a coordinate per rank");
  }

  void check_moved_tile() const {
    const MovedTile& tile = op_->moved;
    const int size = bytes_of(kernel_.tensors[op_->tensor].type);
    const int row = tile.columns * size;
    require_uniform();
    require(tile.rows > 0 && tile.rows <= (tile.iterate ? 256 : 0xffff) && tile.columns > 0 && tile.columns <= 0xffff,
            "has a side that the descriptor cannot hold");
    if (tile.pad == 0 || tile.iterate) return;
    require(std::has_single_bit(static_cast<unsigned>(row)) && row >= 8 && row <= 1024 && tile.pad * size % 4 == 0 &&
                tile.pad * size <= 512,
            "has padding that the descriptor cannot hold");
  }

  void check_register() const {
    const RegisterArray& array = kernel_.arrays[op_->array];
    require(op_->immediate >= 0 && op_->immediate < array.count, "indexes past its register array");
    if (op_->code != Opcode::write_register) return;
    require(operand(0).type == array.type, "writes a value of another type");
    require(!array.uniform || operand(0).uniform, "writes a value that differs by lane to a uniform register");
    require(one_lane_ == kNone || array_scopes_[op_->array] >= one_lane_, "changes, in one lane, a warp's register");
  }

  void check_matrix(MatrixScope scope) const {
    const MatrixInstruction& instruction = *op_->instruction;
    const RegisterArray& sums = kernel_.arrays[op_->array];
    const int64_t first = scope == MatrixScope::warp ? op_->immediate : 0;
    require(instruction.scope == scope, "names an instruction of the other scope");
    require(sums.type == (instruction.integer() ? Type::i32 : Type::f32), "has sums of the wrong type");
    require(!sums.uniform && first >= 0 && first + instruction.sum.elements() <= sums.count,
            "has no room for its sums");
    if (scope == MatrixScope::warp) {
      const int words =
          instruction.words(instruction.a) + instruction.words(instruction.b) + 2 * instruction.scale_words();
      require(std::cmp_equal(op_->operands.size(), words), "has the wrong number of operand registers");
      return;
    }
    require_uniform();
    if (op_->code == Opcode::wgmma) {
      require(op_->immediate == 0 || is_16_bit(instruction.a_type), "can transpose only 16-bit operands");
      return;
    }
    require(!op_->transposed_b || is_16_bit(instruction.b_type), "can transpose only 16-bit operands");
    const RegisterArray& fragments = kernel_.arrays[op_->fragments];
    require(visible(array_scopes_[op_->fragments]), "uses registers outside the scope that declared them");
    require(fragments.type == Type::i32 && !fragments.uniform && op_->immediate >= 0 &&
                op_->immediate + instruction.words(instruction.a) <= fragments.count,
            "has no such fragment");
  }

  void check_particulars() const {
    const auto cells = [](size_t count) { return count == 1 || count == 2 || count == 4; };
    switch (op_->code) {
      case Opcode::if_begin:
      case Opcode::loop_begin:
      case Opcode::sync_warps:
      case Opcode::arrive_warps:
      case Opcode::copy_arrive:
      case Opcode::barrier_wait: require_uniform(); break;
      case Opcode::read_register:
      case Opcode::write_register: check_register(); break;
      case Opcode::load_global:
      case Opcode::load_shared: check_width(op_->results.size()); break;
      case Opcode::store_global:
      case Opcode::store_shared: check_width(op_->operands.size() - 1); break;
      case Opcode::load_matrix: require(cells(op_->results.size()), "moves 1, 2 or 4 cells"); break;
      case Opcode::store_matrix: require(cells(op_->operands.size() - 1), "moves 1, 2 or 4 cells"); break;
      case Opcode::copy_async:
        require(op_->immediate % 4 == 0 && cells(op_->immediate / 4), "copies 4, 8 or 16 bytes");
        break;
      case Opcode::load_window:
        check_width(op_->results.size());
        require(operand(1).uniform && operand(2).uniform, "needs a start and a shift that all lanes share");
        break;
      case Opcode::copy_window:
        require(op_->immediate == 4 || op_->immediate == 16, "copies 4 or 16 bytes");
        require(op_->operands.size() <= kFirstCopyOperand + 4, "makes up to four copies");
        require(operand(0).uniform && operand(1).uniform && operand(2).uniform,
                "needs a start, a shift and a destination that all lanes share");
        break;
      case Opcode::move_tile: check_moved_tile(); break;
      case Opcode::await_copies: require(op_->immediate >= 0 && op_->immediate < 64, "counts up to 63"); break;
      case Opcode::tensor_load: check_coordinates(3); break;
      case Opcode::tensor_prefetch: check_coordinates(0); break;
      case Opcode::tensor_store: check_coordinates(1); break;
      case Opcode::set_flag:
      case Opcode::await_flag: require_uniform(); [[fallthrough]];
      case Opcode::atomic_global:
        require(kernel_.tensors[op_->tensor].type == DataType::i32, "needs a tensor of i32");
        break;
      case Opcode::pack:
        require(is_16_bit(op_->format) || is_fp8(op_->format), "needs a 16-bit or an fp8 format");
        require(!is_fnuz(op_->format) || kernel_.wavefronts, "has no instruction for FNUZ formats here");
        require(op_->immediate == 0 || kernel_.wavefronts, "cannot leave out the rounding here");
        break;
      case Opcode::widen_pair:
        require(is_4_bit(op_->format) == kernel_.wavefronts, "has no instruction here");
        require(op_->immediate >= 0 && op_->immediate < 4, "takes one of a word's four bytes");
        break;
      case Opcode::scale_pair:
      case Opcode::subtract_from_pair:
        require(is_16_bit(op_->format), "needs a 16-bit format");
        require(!kernel_.wavefronts || op_->code == Opcode::scale_pair || op_->format == DataType::f16,
                "has no instruction here");
        break;
      case Opcode::unpack:
        require(is_16_bit(op_->format) || (kernel_.wavefronts && in_flavour(op_->format, false) == DataType::e4m3),
                "needs a 16-bit format, or on wavefronts e4m3");
        break;
      case Opcode::shrink_registers:
      case Opcode::grow_registers:
        require(op_->immediate >= 24 && op_->immediate <= 256 && op_->immediate % 8 == 0, "takes 24 to 256, by 8");
        break;
      case Opcode::mma: check_matrix(MatrixScope::warp); break;
      case Opcode::wgmma:
      case Opcode::wgmma_from_registers: check_matrix(MatrixScope::warpgroup); break;
      default: break;  // The signature says all there is to say.
    }
  }

  void follow_structure() {
    if (op_->code == Opcode::end || op_->code == Opcode::else_begin) {
      require(open_.size() > 1, "closes nothing");
      if (open_.back() == one_lane_) one_lane_ = kNone;
      open_.pop_back();
    }
    if (op_->partner != kNone && op_->code != Opcode::end) open_.push_back(++scopes_);
    if (op_->code == Opcode::one_lane_begin) one_lane_ = scopes_;
    if (op_->code == Opcode::declare_array) array_scopes_[op_->array] = open_.back();
    for (const int result : op_->results) value_scopes_[result] = open_.back();
  }

  const Kernel& kernel_;
  const Op* op_ = nullptr;
  std::vector<int> value_scopes_;
  std::vector<int> array_scopes_;
  std::vector<int> open_ = {0};
  int scopes_ = 0;
  int one_lane_ = kNone;
};

}  // namespace

void validate(const Kernel& kernel) { Validator(kernel).run(); }

}  // namespace kw::ir
