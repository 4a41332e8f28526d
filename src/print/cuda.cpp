#include "print/cuda.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "print/inline_ptx.hpp"
#include "print/writer.hpp"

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

// The instruction puts its first operand in the upper byte.
constexpr std::string_view kFp8Prelude = R"(#define PACK_FP8(format) DEVICE int pack_##format(float x, float y) { \
  unsigned short pair; \
  asm("cvt.rn.satfinite." #format "x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(x), "f"(y)); \
  return pair; \
}
PACK_FP8(e4m3)
PACK_FP8(e5m2)
)";

constexpr std::string_view kWideningPrelude = R"(DEVICE int widen_pair(int x) {
  int pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)x));
  return pair;
}
)";

constexpr std::string_view kPairPrelude =
    R"(#define ON_PAIR(name, instruction, half) DEVICE int name##_by_##half(int x, int y) { \
  asm("{.reg .b16 low, high; .reg .b32 s; mov.b32 {low, high}, %1; mov.b32 s, {" #half ", " #half "}; " \
      instruction " %0, %0, s;}" : "+r"(x) : "r"(y)); \
  return x; \
}
#define ON_PAIRS(name, instruction) ON_PAIR(name, instruction, low) ON_PAIR(name, instruction, high)
ON_PAIRS(scale_f16, "mul.rn.f16x2")
ON_PAIRS(subtract_f16, "sub.rn.f16x2")
ON_PAIRS(subtract_bf16, "sub.rn.bf16x2")
)";

bool needs_pair_prelude(const ir::Op& op) {
  return op.code == Opcode::subtract_from_pair || (op.code == Opcode::scale_pair && op.format == DataType::f16);
}

std::string_view constraint(Type type) { return type == Type::f32 ? "f" : (type == Type::i64 ? "l" : "r"); }

class Printer : Writer {
 public:
  explicit Printer(const ir::Kernel& kernel) : Writer(kernel) {}

  std::string run() {
    append(kPrelude);
    if (packs_fp8()) append(kFp8Prelude);
    if (std::ranges::count(kernel().ops, Opcode::widen_pair, &ir::Op::code) > 0) append(kWideningPrelude);
    if (std::ranges::any_of(kernel().ops, needs_pair_prelude)) append(kPairPrelude);
    print_arguments();
    const std::string cluster =
        kernel().cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", kernel().cluster) : "";
    // Without the second bound, ptxas ignores setmaxnreg.
    line(fmt::format("extern \"C\" __global__ void __launch_bounds__({}, 1){}", kernel().threads(), cluster));
    open(fmt::format("{}(const __grid_constant__ Arguments arguments) {{", kEntryName));
    line("extern __shared__ __align__(1024) unsigned char shared_memory[];");
    line("const int shared = (int)__cvta_generic_to_shared(shared_memory);");
    return finish();
  }

 private:
  void print_arguments() {
    open(fmt::format("struct alignas({}) Arguments {{", ir::ArgumentLayout::kAlignment));
    for (size_t i = 0; i < kernel().maps.size(); ++i) line(fmt::format("TensorMap map{};", i));
    for (const ir::Tensor& tensor : kernel().tensors) {
      constexpr std::array<std::string_view, 3> kBySize = {"unsigned char", "unsigned short", "float"};
      line(fmt::format("{}* {}_data;", kBySize.at(bytes_of(tensor.type) / 2), tensor.name));
    }
    for (const ir::Parameter& parameter : kernel().parameters) {
      line(fmt::format("{} {};", c_type(parameter.type), parameter.name));
    }
    close("};");
    line(fmt::format("static_assert(sizeof(Arguments) == {}, \"\");", ir::ArgumentLayout(kernel()).bytes));
  }

  [[nodiscard]] std::string shared_address(size_t operand) const {
    return fmt::format("shared + {} + {}", kernel().buffers[current().buffer].offset, x(operand));
  }

  [[nodiscard]] std::string barrier_address(size_t operand) const {
    return fmt::format("shared + {} + {} * {}", kernel().buffers[current().barriers].offset, ir::kBarrierBytes,
                       x(operand));
  }

  // ---- Values as PTX operands. Each binds an asm operand, so each gets a statement of its own, or a place in a
  // braced list: the order of function arguments is not fixed.

  std::string in(size_t operand) { return ptx_.input(constraint(type_of(current().operands[operand])), x(operand)); }
  std::string at(const std::string& address) { return "[" + ptx_.input("r", address) + "]"; }
  std::string shared_at(size_t operand) { return at(shared_address(operand)); }
  std::string barrier_at(size_t operand) { return at(barrier_address(operand)); }
  std::string remote(const std::string& address, size_t rank) {
    return at(fmt::format("in_block({}, {})", address, x(rank)));
  }
  std::string map() { return ptx_.input("l", fmt::format("&arguments.map{}", current().map)); }
  [[nodiscard]] std::string immediate() const { return std::to_string(current().immediate); }
  [[nodiscard]] std::string threads() const { return std::to_string(current().immediate * kernel().warp_size); }

  std::string global_at(size_t operand) {
    const std::string& tensor = kernel().tensors[current().tensor].name;
    return "[" + ptx_.input("l", fmt::format("arguments.{}_data + {}", tensor, x(operand))) + "]";
  }

  std::string inputs(size_t first, size_t end = std::numeric_limits<size_t>::max()) {
    std::vector<std::string> items;
    for (size_t i = first; i < std::min(end, current().operands.size()); ++i) items.push_back(in(i));
    return "{" + join(items, ", ") + "}";
  }

  std::string box(size_t first_coordinate) {
    const std::string tensor_map = map();
    return fmt::format("[{}, {}]", tensor_map, inputs(first_coordinate));
  }

  std::string result(int id) {
    const bool masked = current().predicate != kNone;
    line(fmt::format("{} {}{};", c_type(type_of(id)), name(id), masked ? " = 0" : ""));
    return ptx_.output(fmt::format("{}{}", masked ? '+' : '=', constraint(type_of(id))), name(id));
  }

  std::string results() {
    std::vector<std::string> items;
    items.reserve(current().results.size());
    for (const int id : current().results) items.push_back(result(id));
    return "{" + join(items, ", ") + "}";
  }

  std::string sums(int64_t first) {
    std::vector<std::string> items;
    items.reserve(current().instruction->sum.elements());
    for (int i = 0; i < current().instruction->sum.elements(); ++i)
      items.push_back(ptx_.output(current().instruction->integer() ? "+r" : "+f", element(first + i)));
    return "{" + join(items, ", ") + "}";
  }

  void emit(const std::string& instruction, std::initializer_list<std::string> operands = {}) {
    const std::string guard = current().predicate == kNone ? "" : "@" + ptx_.predicate(name(current().predicate)) + " ";
    line(ptx_.statement(guard + instruction + (operands.size() == 0 ? "" : " ") + join(operands, ", ") + ";"));
  }

  // ---- Operations.

  [[nodiscard]] std::string width() const {
    if (current().immediate <= 2) return fmt::format("u{}", 8 * current().immediate);
    return current().immediate == 4 ? "b32" : fmt::format("v{}.b32", current().immediate / 4);
  }

  [[nodiscard]] std::string cells(size_t count) const {
    return fmt::format("sync.aligned.m8n8.x{}{}.shared.b16", count, current().immediate != 0 ? ".trans" : "");
  }

  [[nodiscard]] std::string tensor_copy(std::string_view verb, std::string_view spaces) const {
    return fmt::format("cp.async.bulk{}.tensor.{}d.{}", verb, kernel().maps[current().map].rank, spaces);
  }

  void print_atomic() {
    const bool global = current().tensor != kNone;
    emit(fmt::format("atom.relaxed.{}.{}.s32", global ? "gpu.global" : "cta.shared", name_of(current().atomic)),
         {result(current().results[0]), global ? global_at(0) : shared_at(0), in(1)});
  }

  void print_tensor_load() {
    const std::string load = tensor_copy("", "shared::cluster.global.mbarrier::complete_tx::bytes");
    // Never add a cache hint here. Any hint, even evict_normal, slows loads of data that other blocks also read.
    if (current().immediate == 0) {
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
    const size_t a_words = current().instruction->words(current().instruction->a);
    const std::string registers = sums(current().immediate);
    emit(current().instruction->spelling, {registers, inputs(0, a_words), inputs(a_words), registers});
  }

  // What follows the predicate: the operands' signs for floats, and then their transposes for 16 bits.
  [[nodiscard]] std::string wgmma_flags(const std::string& transposes) const {
    if (current().instruction->integer()) return "";
    return is_16_bit(current().instruction->a_type) ? ", 1, 1, " + transposes : ", 1, 1";
  }

  void print_wgmma() {
    const auto flag = [&](int64_t bit) { return (current().immediate & bit) != 0 ? 1 : 0; };
    const std::string flags = wgmma_flags(fmt::format("{}, {}", flag(ir::kTransposeA), flag(ir::kTransposeB)));
    emit(current().instruction->spelling, {sums(0), in(0), in(1), ptx_.predicate(x(2)) + flags});
  }

  void print_wgmma_from_registers() {
    std::vector<std::string> words(current().instruction->words(current().instruction->a));
    for (int i = 0; i < std::ssize(words); ++i)
      words[i] = ptx_.input("r", fmt::format("{}[{}]", array(current().fragments), current().immediate + i));
    emit(current().instruction->spelling, {sums(0), "{" + join(words, ", ") + "}", in(0),
                                           ptx_.predicate(x(1)) + wgmma_flags(current().transposed_b ? "1" : "0")});
  }

  void print_pin() {
    const ir::RegisterArray& pinned = kernel().arrays[current().array];
    line("#pragma unroll");
    line(fmt::format(R"(for (int i = 0; i < {}; ++i) asm volatile("" : "+{}"({}[i]) : : "memory");)", pinned.count,
                     constraint(pinned.type), array()));
  }

  [[nodiscard]] std::string float_constant(int64_t bits) const override {
    return fmt::format("__uint_as_float({:#x}u)", bits);
  }

  void print_particular() override {
    const Op& op = current();
    ptx_ = {};
    switch (op.code) {
      case Opcode::lane: return define("threadIdx.x % 32");
      case Opcode::warp: return define("__shfl_sync(~0u, threadIdx.x / 32, 0)");  // Tells ptxas that it is uniform.
      case Opcode::block: return define("blockIdx.x");
      case Opcode::shared_address: return define(fmt::format("shared + {}", kernel().buffers[op.buffer].offset));

      case Opcode::multiply_add: return call("__fmaf_rn");
      case Opcode::to_float: return call("__int2float_rn");

      case Opcode::exchange: return define(fmt::format("__shfl_xor_sync(~0u, {}, {})", x(0), x(1)));
      case Opcode::first_lane: return define(fmt::format("__shfl_sync(~0u, {}, 0)", x(0)));
      case Opcode::any_lane: return define(fmt::format("__any_sync(~0u, {})", x(0)));

      case Opcode::pin_array:
      case Opcode::settle_array: return print_pin();

      case Opcode::one_lane_begin: return open("if (elect()) {");
      case Opcode::end: return line("__syncwarp();");  // Of `one_lane`.

      case Opcode::load_global:
        return emit((op.streams ? "ld.global.L1::no_allocate.L2::128B." : "ld.global.") + width(),
                    {results(), global_at(0)});
      case Opcode::store_global: return emit("st.global." + width(), {global_at(0), inputs(1)});
      case Opcode::atomic_global:
      case Opcode::atomic_shared: return print_atomic();
      case Opcode::prefetch_global: return emit("prefetch.global.L2", {global_at(0)});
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
      case Opcode::set_flag: line("__syncwarp();"); return emit("st.release.gpu.global.b32", {global_at(0), "1"});
      case Opcode::await_flag:
        return line(
            ptx_.statement(fmt::format("{{.reg .pred clear; .reg .b32 flag; AGAIN: ld.acquire.gpu.global.b32 flag, {}; "
                                       "setp.eq.b32 clear, flag, 0; @clear bra AGAIN;}}",
                                       global_at(0))));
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
      default: internal_error("{} is not an operation of NVIDIA's", signature_of(op.code).name);
    }
  }

  InlinePtx ptx_;
};

}  // namespace

std::string cuda_source(const ir::Kernel& kernel) { return Printer(kernel).run(); }

}  // namespace kw::print
