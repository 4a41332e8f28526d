#include "print/cuda.hpp"

#include <array>
#include <limits>

#include "print/inline_ptx.hpp"

namespace kw::print {
namespace {

using ir::kNone;
using ir::Op;
using ir::Opcode;
using ir::Type;

constexpr std::string_view kPrelude = R"(typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
#define DEVICE static __device__ __forceinline__
DEVICE bool elect() {
  u32 chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
}
DEVICE int in_block(int address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
DEVICE float max_nan(float x, float y) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y)); return x; }
DEVICE float fast_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE float fast_log2(float x) { asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE float fast_reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE int pack_bf16(float x, float y) { int r; asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(r) : "f"(x), "f"(y)); return r; }
DEVICE int pack_f16(float x, float y) { int r; asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(r) : "f"(x), "f"(y)); return r; }
DEVICE float unpack_bf16(int x) { return __uint_as_float((u32)x << 16); }
DEVICE float unpack_f16(int x) { float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"((unsigned short)x)); return r; }
#define SCALE_PAIR(name, half) DEVICE int name(int x, int y) { \
  asm("{.reg .b16 low, high; .reg .b32 s; mov.b32 {low, high}, %1; mov.b32 s, {" half ", " half "}; " \
      "mul.rn.bf16x2 %0, %0, s;}" : "+r"(x) : "r"(y)); \
  return x; \
}
SCALE_PAIR(scale_by_low, "low")
SCALE_PAIR(scale_by_high, "high")
struct alignas(64) TensorMap { u64 opaque[16]; };
)";

std::string_view c_type(Type type) {
  constexpr std::array<std::string_view, 4> kNames = {"bool", "int", "i64", "float"};
  return kNames.at(static_cast<size_t>(type));
}

std::string_view constraint(Type type) { return type == Type::f32 ? "f" : (type == Type::i64 ? "l" : "r"); }

class Printer {
 public:
  explicit Printer(const ir::Kernel& kernel) : kernel_(kernel) {}

  std::string run() {
    text_ = kPrelude;
    print_arguments();
    const std::string cluster = kernel_.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", kernel_.cluster) : "";
    // Without the second bound, ptxas ignores setmaxnreg.
    line(fmt::format("extern \"C\" __global__ void __launch_bounds__({}, 1){}", kernel_.threads(), cluster));
    open(fmt::format("{}(const __grid_constant__ Arguments arguments) {{", kEntryName));
    line("extern __shared__ __align__(1024) unsigned char shared_memory[];");
    line("const int shared = (int)__cvta_generic_to_shared(shared_memory);");
    for (const Op& op : kernel_.ops) {
      op_ = &op;
      ptx_ = {};
      print_op();
    }
    close("}");
    return std::move(text_);
  }

 private:
  void line(const std::string& content) { text_.append(2 * depth_, ' ').append(content).push_back('\n'); }

  void open(const std::string& content) {
    line(content);
    ++depth_;
  }

  void close(const std::string& content) {
    --depth_;
    line(content);
  }

  void print_arguments() {
    open(fmt::format("struct alignas({}) Arguments {{", ir::ArgumentLayout::kAlignment));
    for (size_t i = 0; i < kernel_.maps.size(); ++i) line(fmt::format("TensorMap map{};", i));
    for (const ir::Tensor& tensor : kernel_.tensors) {
      constexpr std::array<std::string_view, 3> kBySize = {"unsigned char", "unsigned short", "float"};
      line(fmt::format("{}* {}_data;", kBySize.at(bytes_of(tensor.type) / 2), tensor.name));
    }
    for (const ir::Parameter& parameter : kernel_.parameters) {
      line(fmt::format("{} {};", c_type(parameter.type), parameter.name));
    }
    close("};");
    line(fmt::format("static_assert(sizeof(Arguments) == {}, \"\");", ir::ArgumentLayout(kernel_).bytes));
  }

  // ---- Values as C++ expressions.

  [[nodiscard]] Type type_of(int id) const { return kernel_.values[id].type; }

  [[nodiscard]] std::string name(int id) const {
    const std::optional<int64_t>& constant = kernel_.values[id].constant;
    if (!constant) return fmt::format("v{}", id);
    switch (type_of(id)) {
      case Type::predicate: return *constant != 0 ? "true" : "false";
      case Type::i32: return fmt::format(fmt::runtime(*constant < 0 ? "(int)({})" : "{}"), *constant);
      case Type::i64: return fmt::format("({}LL)", *constant);
      case Type::f32: return fmt::format("__uint_as_float({:#x}u)", *constant);
    }
    internal_error("unknown type");
  }

  [[nodiscard]] std::string x(size_t operand) const { return name(op_->operands[operand]); }
  [[nodiscard]] std::string_view unsigned_type() const {
    return type_of(op_->operands[0]) == Type::i64 ? "u64" : "u32";
  }
  [[nodiscard]] std::string array(int index) const { return fmt::format("{}{}", kernel_.arrays[index].name, index); }
  [[nodiscard]] std::string array() const { return array(op_->array); }
  [[nodiscard]] std::string element(int64_t index) const { return fmt::format("{}[{}]", array(), index); }

  [[nodiscard]] std::string shared_address(size_t operand) const {
    return fmt::format("shared + {} + {}", kernel_.buffers[op_->buffer].offset, x(operand));
  }

  [[nodiscard]] std::string barrier_address(size_t operand) const {
    return fmt::format("shared + {} + {} * {}", kernel_.buffers[op_->barriers].offset, ir::kBarrierBytes, x(operand));
  }

  void define(const std::string& expression) {
    const int result = op_->results[0];
    line(fmt::format("const {} {} = {};", c_type(type_of(result)), name(result), expression));
  }

  void infix(std::string_view symbol) { define(fmt::format("{} {} {}", x(0), symbol, x(1))); }
  void unsigned_infix(std::string_view symbol) {
    define(fmt::format("({0}){1} {2} ({0}){3}", unsigned_type(), x(0), symbol, x(1)));
  }

  void call(std::string_view function) {
    std::vector<std::string> arguments;
    arguments.reserve(op_->operands.size());
    for (const int operand : op_->operands) arguments.push_back(name(operand));
    define(fmt::format("{}({})", function, join(arguments, ", ")));
  }

  // ---- Values as PTX operands. Each binds an asm operand, so each gets a statement of its own, or a place in a
  // braced list: the order of function arguments is not fixed.

  std::string in(size_t operand) { return ptx_.input(constraint(type_of(op_->operands[operand])), x(operand)); }
  std::string at(const std::string& address) { return "[" + ptx_.input("r", address) + "]"; }
  std::string shared_at(size_t operand) { return at(shared_address(operand)); }
  std::string barrier_at(size_t operand) { return at(barrier_address(operand)); }
  std::string remote(const std::string& address, size_t rank) {
    return at(fmt::format("in_block({}, {})", address, x(rank)));
  }
  std::string map() { return ptx_.input("l", fmt::format("&arguments.map{}", op_->map)); }
  [[nodiscard]] std::string immediate() const { return std::to_string(op_->immediate); }
  [[nodiscard]] std::string threads() const { return std::to_string(op_->immediate * kernel_.warp_size); }

  std::string global_at(size_t operand) {
    const std::string& tensor = kernel_.tensors[op_->tensor].name;
    return "[" + ptx_.input("l", fmt::format("arguments.{}_data + {}", tensor, x(operand))) + "]";
  }

  std::string inputs(size_t first, size_t end = std::numeric_limits<size_t>::max()) {
    std::vector<std::string> items;
    for (size_t i = first; i < std::min(end, op_->operands.size()); ++i) items.push_back(in(i));
    return "{" + join(items, ", ") + "}";
  }

  std::string box(size_t first_coordinate) {
    const std::string tensor_map = map();
    return fmt::format("[{}, {}]", tensor_map, inputs(first_coordinate));
  }

  std::string results() {
    const bool masked = op_->predicate != kNone;
    std::vector<std::string> items;
    for (const int result : op_->results) {
      line(fmt::format("{} {}{};", c_type(type_of(result)), name(result), masked ? " = 0" : ""));
      items.push_back(ptx_.output(fmt::format("{}{}", masked ? '+' : '=', constraint(type_of(result))), name(result)));
    }
    return "{" + join(items, ", ") + "}";
  }

  std::string sums(int64_t first) {
    std::vector<std::string> items;
    items.reserve(op_->instruction->sum.elements());
    for (int i = 0; i < op_->instruction->sum.elements(); ++i)
      items.push_back(ptx_.output(op_->instruction->integer() ? "+r" : "+f", element(first + i)));
    return "{" + join(items, ", ") + "}";
  }

  void emit(const std::string& instruction, std::initializer_list<std::string> operands = {}) {
    const std::string guard = op_->predicate == kNone ? "" : "@" + ptx_.predicate(name(op_->predicate)) + " ";
    line(ptx_.statement(guard + instruction + (operands.size() == 0 ? "" : " ") + join(operands, ", ") + ";"));
  }

  // ---- Operations.

  [[nodiscard]] std::string width() const {
    if (op_->immediate <= 2) return fmt::format("u{}", 8 * op_->immediate);
    return op_->immediate == 4 ? "b32" : fmt::format("v{}.b32", op_->immediate / 4);
  }

  [[nodiscard]] std::string cells(size_t count) const {
    return fmt::format("sync.aligned.m8n8.x{}{}.shared.b16", count, op_->immediate != 0 ? ".trans" : "");
  }

  [[nodiscard]] std::string tensor_copy(std::string_view verb, std::string_view spaces) const {
    return fmt::format("cp.async.bulk{}.tensor.{}d.{}", verb, kernel_.maps[op_->map].rank, spaces);
  }

  void print_tensor_load() {
    const std::string load = tensor_copy("", "shared::cluster.global.mbarrier::complete_tx::bytes");
    // Never add a cache hint here. Any hint, even evict_normal, slows loads of data that other blocks also read.
    if (op_->immediate == 0) {
      emit(load, {shared_at(0), box(3), barrier_at(1)});
    } else {
      emit(load + ".multicast::cluster",
           {shared_at(0), box(3), barrier_at(1), ptx_.input("h", "(unsigned short)" + x(2))});
    }
  }

  void print_barrier_wait() {
    const std::string barrier = barrier_at(0);
    const std::string parity = in(1);
    // try_wait can time out, hence the loop.
    line(ptx_.statement(fmt::format(
        "{{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, {}, {}; @!done bra AGAIN;}}", barrier,
        parity)));
  }

  void print_mma() {
    const size_t a_words = op_->instruction->words(op_->instruction->a);
    const std::string registers = sums(op_->immediate);
    emit(op_->instruction->spelling, {registers, inputs(0, a_words), inputs(a_words), registers});
  }

  // What follows the predicate: the operands' signs for floats, and then their transposes for 16 bits.
  [[nodiscard]] std::string wgmma_flags(const std::string& transposes) const {
    if (op_->instruction->integer()) return "";
    return is_16_bit(op_->instruction->a_type) ? ", 1, 1, " + transposes : ", 1, 1";
  }

  void print_wgmma() {
    const auto flag = [&](int64_t bit) { return (op_->immediate & bit) != 0 ? 1 : 0; };
    const std::string flags = wgmma_flags(fmt::format("{}, {}", flag(ir::kTransposeA), flag(ir::kTransposeB)));
    emit(op_->instruction->spelling, {sums(0), in(0), in(1), ptx_.predicate(x(2)) + flags});
  }

  void print_wgmma_from_registers() {
    std::vector<std::string> words(op_->instruction->words(op_->instruction->a));
    for (int i = 0; i < std::ssize(words); ++i)
      words[i] = ptx_.input("r", fmt::format("{}[{}]", array(op_->fragments), op_->immediate + i));
    emit(op_->instruction->spelling, {sums(0), "{" + join(words, ", ") + "}", in(0),
                                      ptx_.predicate(x(1)) + wgmma_flags(op_->transposed_b ? "1" : "0")});
  }

  void print_pin() {
    const ir::RegisterArray& pinned = kernel_.arrays[op_->array];
    line("#pragma unroll");
    line(fmt::format(R"(for (int i = 0; i < {}; ++i) asm volatile("" : "+{}"({}[i]) : : "memory");)", pinned.count,
                     constraint(pinned.type), array()));
  }

  void print_declaration() {
    const ir::RegisterArray& declared = kernel_.arrays[op_->array];
    line(fmt::format("{} {};", c_type(declared.type), element(declared.count)));
  }

  void print_loop() {
    line("#pragma unroll 1");
    open(fmt::format("for (int {0} = {1}; {0} < {2}; {0} += {3}) {{", name(op_->results[0]), x(0), x(1), x(2)));
  }

  void print_end() {
    close("}");
    if (kernel_.ops[op_->partner].code == Opcode::one_lane_begin) line("__syncwarp();");
  }

  void print_op() {
    const Op& op = *op_;
    switch (op.code) {
      case Opcode::parameter: return define("arguments." + kernel_.parameters[op.immediate].name);
      case Opcode::lane: return define("threadIdx.x % 32");
      case Opcode::warp: return define("__shfl_sync(~0u, threadIdx.x / 32, 0)");  // Tells ptxas that it is uniform.
      case Opcode::block: return define("blockIdx.x");
      case Opcode::shared_address: return define(fmt::format("shared + {}", kernel_.buffers[op.buffer].offset));

      case Opcode::add: return infix("+");
      case Opcode::subtract: return infix("-");
      case Opcode::multiply: return infix("*");
      case Opcode::floor_divide: return unsigned_infix("/");
      case Opcode::remainder: return unsigned_infix("%");
      case Opcode::minimum: return call("min");
      case Opcode::maximum: return call(type_of(op.results[0]) == Type::f32 ? "max_nan" : "max");
      case Opcode::bit_and: return infix("&");
      case Opcode::bit_or: return infix("|");
      case Opcode::bit_xor: return infix("^");
      case Opcode::shift_left: return unsigned_infix("<<");
      case Opcode::shift_right: return unsigned_infix(">>");
      case Opcode::less: return infix("<");
      case Opcode::less_equal: return infix("<=");
      case Opcode::equal: return infix("==");
      case Opcode::not_equal: return infix("!=");
      case Opcode::select: return define(fmt::format("{} ? {} : {}", x(0), x(1), x(2)));
      case Opcode::widen: return define(x(0));
      case Opcode::narrow: return define("(int)" + x(0));
      case Opcode::join: return define(fmt::format("(u64)(u32){} << 32 | (u32){}", x(1), x(0)));
      case Opcode::multiply_add: return call("__fmaf_rn");
      case Opcode::exp2: return call("fast_exp2");
      case Opcode::log2: return call("fast_log2");
      case Opcode::reciprocal: return call("fast_reciprocal");
      case Opcode::to_float: return call("__int2float_rn");
      case Opcode::scale_pair: return call(op.immediate != 0 ? "scale_by_high" : "scale_by_low");
      case Opcode::pack: return call(fmt::format("pack_{}", name_of(op.format)));
      case Opcode::unpack: return call(fmt::format("unpack_{}", name_of(op.format)));

      case Opcode::exchange: return define(fmt::format("__shfl_xor_sync(~0u, {}, {})", x(0), x(1)));
      case Opcode::first_lane: return define(fmt::format("__shfl_sync(~0u, {}, 0)", x(0)));
      case Opcode::any_lane: return define(fmt::format("__any_sync(~0u, {})", x(0)));

      case Opcode::declare_array: return print_declaration();
      case Opcode::read_register: return define(element(op.immediate));
      case Opcode::write_register: return line(fmt::format("{} = {};", element(op.immediate), x(0)));
      case Opcode::pin_array:
      case Opcode::settle_array: return print_pin();

      case Opcode::if_begin: return open(fmt::format("if ({}) {{", x(0)));
      case Opcode::else_begin: --depth_; return open("} else {");
      case Opcode::loop_begin: return print_loop();
      case Opcode::one_lane_begin: return open("if (elect()) {");
      case Opcode::end: return print_end();

      case Opcode::load_global:
        return emit((op.streams ? "ld.global.L1::no_allocate.L2::128B." : "ld.global.") + width(),
                    {results(), global_at(0)});
      case Opcode::store_global: return emit("st.global." + width(), {global_at(0), inputs(1)});
      case Opcode::load_shared: return emit("ld.shared." + width(), {results(), shared_at(0)});
      case Opcode::store_shared: return emit("st.shared." + width(), {shared_at(0), inputs(1)});
      case Opcode::load_matrix: return emit("ldmatrix." + cells(op.results.size()), {results(), shared_at(0)});
      case Opcode::store_matrix: return emit("stmatrix." + cells(op.operands.size() - 1), {shared_at(0), inputs(1)});
      case Opcode::copy_async:
        return emit(op.immediate == 16 ? "cp.async.cg.shared.global" : "cp.async.ca.shared.global",
                    {shared_at(0), global_at(1), immediate(), in(2)});
      case Opcode::copy_commit: return emit("cp.async.commit_group");
      case Opcode::copy_wait: return emit("cp.async.wait_group", {immediate()});
      case Opcode::copy_arrive: return emit("cp.async.mbarrier.arrive.noinc.shared::cta.b64", {barrier_at(0)});
      case Opcode::send:
        return emit("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32",
                    {remote(shared_address(0), 2), inputs(3), remote(barrier_address(1), 2)});

      case Opcode::map_prefetch: return emit("prefetch.tensormap", {"[" + map() + "]"});
      case Opcode::tensor_load: return print_tensor_load();
      case Opcode::tensor_prefetch: return emit(tensor_copy(".prefetch", "L2.global"), {box(0)});
      case Opcode::tensor_store: return emit(tensor_copy("", "global.shared::cta.bulk_group"), {box(1), shared_at(0)});
      case Opcode::store_commit: return emit("cp.async.bulk.commit_group");
      case Opcode::store_wait: return emit("cp.async.bulk.wait_group.read", {immediate()});

      case Opcode::sync_warp: return line("__syncwarp();");
      case Opcode::sync_warps: return emit("bar.sync", {in(0), threads()});
      case Opcode::arrive_warps: return emit("bar.arrive", {in(0), threads()});
      case Opcode::cluster_arrive: return emit("barrier.cluster.arrive.relaxed.aligned");
      case Opcode::cluster_wait: return emit("barrier.cluster.wait.aligned");
      case Opcode::barrier_init: return emit("mbarrier.init.shared::cta.b64", {barrier_at(0), immediate()});
      case Opcode::barrier_publish: return emit("fence.mbarrier_init.release.cluster");
      case Opcode::barrier_arrive: return emit("mbarrier.arrive.shared::cta.b64", {"_", barrier_at(0)});
      case Opcode::barrier_arrive_at:
        return emit("mbarrier.arrive.shared::cluster.b64", {"_", remote(barrier_address(0), 1)});
      case Opcode::barrier_expect:
        return emit("mbarrier.arrive.expect_tx.shared::cta.b64", {"_", barrier_at(0), in(1)});
      case Opcode::barrier_wait: return print_barrier_wait();
      case Opcode::proxy_fence: return emit("fence.proxy.async.shared::cta");
      case Opcode::shrink_registers: return emit("setmaxnreg.dec.sync.aligned.u32", {immediate()});
      case Opcode::grow_registers: return emit("setmaxnreg.inc.sync.aligned.u32", {immediate()});
      case Opcode::await_previous_kernel: return emit("griddepcontrol.wait");
      case Opcode::start_next_kernel: return emit("griddepcontrol.launch_dependents");

      case Opcode::mma: return print_mma();
      case Opcode::wgmma: return print_wgmma();
      case Opcode::wgmma_from_registers: return print_wgmma_from_registers();
      case Opcode::wgmma_fence: return emit("wgmma.fence.sync.aligned");
      case Opcode::wgmma_commit: return emit("wgmma.commit_group.sync.aligned");
      case Opcode::wgmma_wait: return emit("wgmma.wait_group.sync.aligned", {immediate()});
    }
  }

  const ir::Kernel& kernel_;
  const Op* op_ = nullptr;
  InlinePtx ptx_;
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace

std::string cuda_source(const ir::Kernel& kernel) { return Printer(kernel).run(); }

}  // namespace kw::print
