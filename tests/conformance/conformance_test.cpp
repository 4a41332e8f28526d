// Runs each case on the card and on the emulator, and compares the bytes.
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "compile/audit.hpp"
#include "compile/cache.hpp"
#include "compile/nvrtc.hpp"
#include "conformance/cases.hpp"
#include "device/resources.hpp"
#include "emulator/emulator.hpp"
#include "print/cuda.hpp"
#include "print/hip.hpp"
#include "runtime/loaded_plan.hpp"
#include "runtime/platform.hpp"

namespace kw::conformance {
namespace {

compile::Source source_of(const ir::Kernel& kernel) { return {print::cuda_source(kernel), "sm_90a"}; }

using Memory = std::map<std::string, std::vector<uint32_t>>;

constexpr std::array kScalars = {ir::Arguments::Scalar{"alpha", -0.3F}};

// Zeros, ones, infinities, NaNs, subnormals, the extremes, and ties of both 16-bit formats.
constexpr std::array<uint32_t, 20> kAwkward = {0,          0x80000000, 0x3f800000, 0xbf800000, 0x7f800000,
                                               0xff800000, 0x7fc00000, 0xffc12345, 0x7f800001, 1,
                                               0x807fffff, 0x00800000, 0x7f7fffff, 0x3f808000, 0x3f818000,
                                               0x3f801000, 0x3f803000, 0x477ff000, 0x33000000, 0x33c00000};

// The first two rows start with every pair of awkward values. The rest is of moderate size, in every digit random.
std::vector<uint32_t> words() {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  std::vector<uint32_t> all(kWordRows * kWordColumns);
  for (uint32_t& word : all) word = (random() & 0x87ffffff) + 0x3b000000;
  for (size_t i = 0; i < kAwkward.size() * kAwkward.size(); ++i) {
    all[i] = kAwkward[i % kAwkward.size()];
    all[kWordColumns + i] = kAwkward[i / kAwkward.size()];
  }
  std::ranges::copy(kAwkward, all.begin() + 2 * kWordColumns);
  return all;
}

Memory memory_for(const Case& of, const ir::BoundPlan& bound) {
  Memory memory;
  for (const ir::BoundTensor& tensor : bound.launches.back().tensors) {
    memory[tensor.name].assign(tensor.batch * tensor.batch_stride * bytes_of(tensor.type) / 4, ~0U);
  }
  memory["words"] = words();
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (const auto& [name, type] : {std::pair("halves", of.halves), std::pair("others", of.others)}) {
    // Sums of fp8 must stay within the 14 bits that the tensor cores keep.
    const int most = type == DataType::i8 ? 127 : (is_fp8(type) ? 7 : 15);
    std::vector<uint32_t> codes;
    for (int value = -most; value <= most; ++value) codes.push_back(encode(type, static_cast<float>(value)));
    memory[name].resize(kHalfRows * kHalfColumns);
    for (uint32_t& word : memory[name]) {
      for (int byte = 0; byte < 4; byte += bytes_of(type))
        word = word << 8 * bytes_of(type) | codes[random() % codes.size()];
    }
  }
  return memory;
}

Memory emulated(const Case& of, const ir::BoundPlan& bound, emulator::Order order = emulator::Order::ascending) {
  Memory memory = memory_for(of, bound);
  std::vector<ir::Arguments::Pointer> pointers;
  for (const auto& [name, data] : memory) pointers.push_back({name, data.data()});
  EXPECT_EQ(emulator::run(bound, {pointers, kScalars}, emulator::Outputs::arbitrary, order)
                .value_or(emulator::Finding{})
                .message,
            "")
      << of.name;
  return memory;
}

Memory on_card(const Case& of, const ir::BoundPlan& bound, const device::Device& card) {
  const device::ContextScope scope(card.context());
  const device::Stream stream;
  Memory memory = memory_for(of, bound);
  std::map<std::string, device::Buffer> buffers;
  std::vector<ir::Arguments::Pointer> pointers;
  for (const auto& [name, data] : memory) {
    const device::Buffer& buffer = buffers.try_emplace(name, 4 * data.size()).first->second;
    stream.write(buffer.data(), data.data(), buffer.size());
    pointers.push_back({name, buffer.data()});
  }
  runtime::LoadedPlan(bound, card, source_of).run({pointers, kScalars}, stream.handle());
  for (auto& [name, data] : memory) stream.read(data.data(), buffers.at(name).data(), buffers.at(name).size());
  return memory;
}

TEST(Conformance, TheCasesCoverEveryOperationAndInstructionOfHopper) {
  using enum ir::Opcode;
  std::set<ir::Opcode> codes = {load_window, copy_window, move_tile, await_copies, await_shared, keep_order};  // AMD's.
  std::set<const MatrixInstruction*> instructions;
  for (const Case& each : all_cases()) {
    for (const ir::Op& op : each.plan.launches.back().kernel.ops) {
      codes.insert(op.code);
      if (op.instruction != nullptr) instructions.insert(op.instruction);
    }
  }
  for (int code = 0; code < ir::kOpcodes; ++code) {
    EXPECT_TRUE(codes.contains(static_cast<ir::Opcode>(code))) << signature_of(static_cast<ir::Opcode>(code)).name;
  }
  EXPECT_EQ(instructions.size(), hopper_matrix_instructions().size());
}

void expect_one_right_result(const Case& each) {
  const ir::BoundPlan bound = ir::bind(each.plan, each.sizes);
  const emulator::Controls controls = {
      {"words", [all = words()](int64_t offset) { return static_cast<int32_t>(all.at(offset)); }}};
  EXPECT_EQ(emulator::run_hazards(bound, controls).value_or(emulator::Finding{}).message, "") << each.name;
  const Memory result = emulated(each, bound);
  EXPECT_TRUE(result != memory_for(each, bound)) << each.name;
  EXPECT_TRUE(emulator::orders_for(bound).size() == 1 || result == emulated(each, bound, emulator::Order::descending))
      << each.name;
}

TEST(Conformance, EveryCaseHasOneRightResult) {
  for (const Case& each : all_cases()) expect_one_right_result(each);
}

TEST(Conformance, EveryCaseCompilesAndPassesTheAudit) {
  if (compile::Nvrtc::find() == nullptr) GTEST_SKIP() << "needs NVRTC";
  for (const Case& each : all_cases()) {
    const ir::Kernel& kernel = each.plan.launches.back().kernel;
    const std::string& log = compile::compile_cached(source_of(kernel)).log;
    EXPECT_EQ(compile::audit(log, kernel, find_target("sm_90a")).rejection.value_or(ir::Rejection{}).message, "")
        << each.name;
  }
}

TEST(Conformance, TheRoutingCasesPassTheEmulatorAndCompileForAmd) {
  const compile::Compiler* clang = compile::Compiler::find("gfx942");
  if (clang == nullptr) GTEST_SKIP() << "needs clang-22, lld-22 and llvm-22";
  const std::map<std::string, std::vector<std::string>> instructions = {
      {"lone_atomics", {"global_atomic_add", "ds_add_rtn_u32", "ds_min_rtn_i32", "ds_max_rtn_i32"}},
      {"contended_atomics", {"global_atomic_add", "ds_min_i32", "ds_max_i32"}},
      {"to_fp8", {"v_cvt_pk_fp8_f32", "v_cvt_pk_bf8_f32"}},
      {"rows_gathered_by_lanes", {"buffer_load_"}}};
  for (const char* target : {"gfx942", "gfx950", "gfx1201", "gfx1250"}) {
    for (const Case& each : routing_cases(find_target(target))) {
      SCOPED_TRACE(each.name + " on " + target);
      expect_one_right_result(each);
      const std::string log = clang->compile(print::hip_source(each.plan.launches.back().kernel), target).log;
      for (const std::string& instruction : instructions.at(each.name))
        EXPECT_TRUE(log.find(instruction) != std::string::npos) << instruction;
    }
  }
}

TEST(Conformance, TheCardAndTheEmulatorGiveTheSameBytes) {
  const device::Device* card = runtime::Platform::detect("sm_90a").device;
  if (card == nullptr) GTEST_SKIP() << "needs a Hopper GPU";
  for (const Case& each : all_cases()) {
    const ir::BoundPlan bound = ir::bind(each.plan, each.sizes);
    const Memory expected = with_context(each.name, [&] { return on_card(each, bound, *card); });
    for (const auto& [name, data] : emulated(each, bound)) {
      int shown = 0;
      for (size_t i = 0; i < data.size() && shown < 8; ++i) {
        if (std::abs(int64_t{data[i]} - expected.at(name)[i]) <= each.ulps) continue;
        ADD_FAILURE() << fmt::format("{}: word {} of {} is {:#x} on the card and {:#x} on the emulator", each.name, i,
                                     name, expected.at(name)[i], data[i]);
        ++shown;
      }
    }
  }
}

}  // namespace
}  // namespace kw::conformance
