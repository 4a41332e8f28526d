// Faults that have corrupted results in Tensile and in Wave. Each is planted in one of our kernels, which passes
// without it.
#include <gmock/gmock.h>

#include "problem/problem.hpp"
#include "runtime/verdict.hpp"

namespace kw::verify {
namespace {

using ir::Kernel;
using ir::Op;
using ir::Opcode;
using testing::AnyOf;
using Plant = std::function<void(Kernel&)>;

constexpr int kRowsLeft = 2;  // Among the operands of move_tile.
constexpr std::array kTypes = {"a=bf16", "a=mxfp8", "a=mxfp8 mx_block=16"};

class Subject {
 public:
  Subject(const std::string& line, const std::string& pins, const char* target = "gfx1250")
      : solution_(solved(parse_problem(line), runtime::Platform::emulated(target).space(recipe::Pins(pins)))) {
    EXPECT_EQ(runtime::verdict_on(solution_, {.cached = false, .full = true}).finding.value_or(Finding{}).message, "");
  }

  /// What the verifier finds, by its witnesses.
  [[nodiscard]] Finding finding_with(const Plant& plant) const {
    return runtime::finding_in(planted(plant), solution_).value_or(Finding{"nothing"});
  }
  [[nodiscard]] std::string kind_with(const Plant& plant) const { return finding_with(plant).kind; }

  /// What it finds at the problem's own shape alone.
  [[nodiscard]] std::string kind_at_own_shape(const Plant& plant) const {
    return check_hazards(planted(plant), {{solution_.problem(), solution_.sizes()}}).value_or(Finding{"nothing"}).kind;
  }

 private:
  static runtime::Solution solved(const Problem& problem, const recipe::SearchSpace& space) {
    const recipe::Candidate best = recipe::search(problem, space).front();
    if (!best.accepted()) throw std::runtime_error("the config is rejected");
    return {problem, best.config, space.target};
  }

  [[nodiscard]] ir::Plan planted(const Plant& plant) const {
    ir::Plan plan = solution_.plan();
    Kernel& kernel = std::ranges::find_if(plan.launches, [](const ir::Launch& launch) {
                       return std::ranges::count(launch.kernel.ops, Opcode::mma, &Op::code) > 0;
                     })->kernel;
    plant(kernel);
    ir::link_scopes(kernel);
    ir::validate(kernel);
    return plan;
  }

  runtime::Solution solution_;
};

int constant(Kernel& kernel, int value) {
  kernel.values.push_back({ir::Type::i32, true, value});
  return static_cast<int>(kernel.values.size()) - 1;
}

/// Computes a value just before operation `index`, which then moves on by one.
int insert(Kernel& kernel, int& index, Opcode code, const std::vector<int>& operands, ir::Type type = ir::Type::i32) {
  const bool uniform = std::ranges::all_of(operands, [&](int value) { return kernel.values[value].uniform; });
  const auto result = static_cast<int>(kernel.values.size());
  kernel.values.push_back({type, uniform, std::nullopt});
  kernel.ops.insert(kernel.ops.begin() + index++, {.code = code, .operands = operands, .results = {result}});
  return result;
}

Op& maker_of(Kernel& kernel, int value) {
  return *std::ranges::find_if(kernel.ops, [&](const Op& op) { return std::ranges::count(op.results, value) > 0; });
}

bool touches(const Kernel& kernel, const Op& op, Opcode code, std::string_view buffer) {
  return op.code == code && kernel.buffers[op.buffer].name == buffer;
}

int in_main_loop(const Kernel& kernel, Opcode code) {
  const auto loop = std::ranges::find(kernel.ops, Opcode::loop_begin, &Op::code);
  return static_cast<int>(std::ranges::find(loop, kernel.ops.end(), code, &Op::code) - kernel.ops.begin());
}

Plant deleting(Opcode code) {
  return [=](Kernel& kernel) { kernel.ops.erase(kernel.ops.begin() + in_main_loop(kernel, code)); };
}

Plant letting_past(int copies) {
  return [=](Kernel& kernel) { kernel.ops[in_main_loop(kernel, Opcode::await_copies)].immediate += copies; };
}

void leave_rows_unclamped(Kernel& kernel) {
  for (size_t index = 0; index < kernel.ops.size(); ++index) {
    if (!touches(kernel, kernel.ops[index], Opcode::move_tile, "a_tiles")) continue;
    const Op& clamp = maker_of(kernel, kernel.ops[index].operands[kRowsLeft]);
    if (clamp.code == Opcode::maximum) kernel.ops[index].operands[kRowsLeft] = clamp.operands[0];
  }
}

void give_both_halves_the_first_ones_rows(Kernel& kernel) {
  std::vector<Op*> halves;
  for (Op& op : kernel.ops) {
    if (touches(kernel, op, Opcode::move_tile, "a_tiles")) halves.push_back(&op);
  }
  for (size_t i = 0; i < halves.size(); i += 2) halves[i + 1]->operands[kRowsLeft] = halves[i]->operands[kRowsLeft];
}

auto is_a_race() { return AnyOf("read_after_write", "write_after_read", "write_after_write", "undefined"); }

TEST(TileMover, EachHalfHasItsOwnRowCountClampedAtZero) {
  for (const int m : {128, 129, 192, 257, 384, 512}) {
    for (const int shared : {0, 1}) {
      const std::string pins =
          fmt::format("tile=256x32x32 waves=2x2 stages=2 split_k=1 schedule=plain tdm_split=1 tdm_share={}", shared);
      SCOPED_TRACE(fmt::format("m={} {}", m, pins));
      const Subject subject(fmt::format("gemm m={} n=32 k=96", m), pins);
      EXPECT_EQ(subject.kind_with(leave_rows_unclamped), "out_of_bounds");
      EXPECT_EQ(subject.kind_with(give_both_halves_the_first_ones_rows), "out_of_bounds");

      // A fault does harm only where a copy starts past the last row, or where a second half is not whole.
      const int last_copy = shared != 0 ? 224 : 128;
      EXPECT_EQ(subject.kind_at_own_shape(leave_rows_unclamped),
                (m - 1) % 256 + 1 < last_copy ? "out_of_bounds" : "nothing");
      EXPECT_EQ(subject.kind_at_own_shape(give_both_halves_the_first_ones_rows),
                m % 256 != 0 ? "out_of_bounds" : "nothing");
    }
  }
}

// With no barrier in the kernel, the waits are all that orders the wave's copies and its reads.
TEST(TileMover, AWorkgroupOfOneWaveLoadsBothHalvesAndAwaitsBoth) {
  for (const char* types : kTypes) {
    SCOPED_TRACE(types);
    const Subject subject(fmt::format("gemm m=49 n=33 k=640 {}", types),
                          "tile=32x32x128 waves=1x1 stages=2 split_k=1 tdm_split=1");
    const auto skip_second_half = [](Kernel& kernel) {
      const int first = in_main_loop(kernel, Opcode::move_tile);
      std::ranges::find(kernel.ops.begin() + first + 1, kernel.ops.end(), Opcode::move_tile, &Op::code)
          ->operands[kRowsLeft] = constant(kernel, 0);
    };
    EXPECT_THAT(subject.kind_with(skip_second_half), AnyOf("undefined", "wrong_value"));
    EXPECT_EQ(subject.kind_with(deleting(Opcode::await_copies)), "read_after_write");
    EXPECT_EQ(subject.kind_with(deleting(Opcode::await_shared)), "write_after_read");
  }
}

// A copy moves ahead of the barrier. That still comes before the reads, so only the refill is left unprotected.
TEST(TileMover, TheWriteAfterReadBarrierIsInEverySchedule) {
  const auto refill_before_the_barrier = [](Kernel& kernel) {
    const int barrier = in_main_loop(kernel, Opcode::sync_warps);
    const int copy = in_main_loop(kernel, Opcode::move_tile);
    std::stable_partition(kernel.ops.begin() + barrier, kernel.ops.begin() + copy + 1, [](const Op& op) {
      return op.code != Opcode::sync_warps && op.code != Opcode::load_shared && op.code != Opcode::mma &&
             op.code != Opcode::write_register;
    });
  };
  for (const char* schedule : {"plain", "interleaved"}) {
    for (const int prefetch : {0, 1}) {
      const std::string pins = fmt::format(
          "tile=32x32x64 waves=2x2 stages=3 split_k=1 tdm_split=1 schedule={} local_prefetch={}", schedule, prefetch);
      SCOPED_TRACE(pins);
      const Subject subject("gemm m=48 n=48 k=512", pins);
      EXPECT_THAT(subject.kind_with(deleting(Opcode::sync_warps)), is_a_race());
      EXPECT_EQ(subject.kind_with(deleting(Opcode::await_shared)), "write_after_read");
      EXPECT_THAT(subject.kind_with(refill_before_the_barrier), is_a_race());
    }
  }
}

TEST(TileMover, TheLastIterationOfASplitAwaitsItsTiles) {
  const auto skip_the_last_wait = [](Kernel& kernel) {
    const Op loop = *std::ranges::find(kernel.ops, Opcode::loop_begin, &Op::code);
    int wait = in_main_loop(kernel, Opcode::await_copies);
    const int next = insert(kernel, wait, Opcode::add, {loop.results[0], constant(kernel, 1)});
    const int more = insert(kernel, wait, Opcode::less, {next, loop.operands[1]}, ir::Type::predicate);
    kernel.ops.insert(kernel.ops.begin() + wait + 1, {.code = Opcode::end});
    kernel.ops.insert(kernel.ops.begin() + wait, {.code = Opcode::if_begin, .operands = {more}});
  };
  for (const char* types : kTypes) {
    for (const char* ring : {"stages=2 split_k=2", "stages=3 split_k=3"}) {
      SCOPED_TRACE(fmt::format("{} {}", types, ring));
      const Subject subject(fmt::format("gemm m=48 n=40 k=1152 {}", types),
                            fmt::format("tile=32x32x128 waves=2x1 tdm_split=1 local_prefetch=0 {}", ring));
      EXPECT_EQ(subject.kind_with(skip_the_last_wait), "read_after_write");
      EXPECT_EQ(subject.kind_at_own_shape(skip_the_last_wait), "read_after_write");
    }
  }
}

// Two steps are in flight. The last read of A's scales slips past the wait, so its stage is refilled under it.
TEST(TileMover, AScaleLoadSparesWhatItsOwnWaveStillReads) {
  const auto leave_a_read_unawaited = [](Kernel& kernel) {
    int wait = in_main_loop(kernel, Opcode::await_shared);
    for (; !touches(kernel, kernel.ops[wait + 1], Opcode::load_shared, "a_scale_tiles"); --wait)
      std::swap(kernel.ops[wait - 1], kernel.ops[wait]);
  };
  for (const int block : {32, 16}) {
    for (const char* waves : {"waves=1x1", "waves=2x2 tdm_share=0"}) {
      SCOPED_TRACE(fmt::format("{} {}", block, waves));
      const Subject subject(fmt::format("gemm m=48 n=40 k=1536 a=mxfp8 mx_block={}", block),
                            fmt::format("tile=32x32x256 stages=3 split_k=1 tdm_split=1 local_prefetch=1 {}", waves));
      const Finding finding = subject.finding_with(leave_a_read_unawaited);
      EXPECT_EQ(finding.kind, "write_after_read");
      EXPECT_THAT(finding.message, testing::HasSubstr("a_scale_tiles"));
    }
  }
}

// Of 7 fragments, the fourth lies across the halves. Of 12, one wave reads six from each.
TEST(TileMover, AReadAwaitsBothHalvesOfTheRightStage) {
  const auto read_the_other_stage = [](Kernel& kernel) {
    for (int index = 0; index < std::ssize(kernel.ops); ++index) {
      if (!touches(kernel, kernel.ops[index], Opcode::load_shared, "w_tiles")) continue;
      const auto bytes = static_cast<int>(kernel.buffers[kernel.ops[index].buffer].bytes);
      const int moved =
          insert(kernel, index, Opcode::add, {kernel.ops[index].operands[0], constant(kernel, bytes / 2)});
      const int wrapped = insert(kernel, index, Opcode::remainder, {moved, constant(kernel, bytes)});
      kernel.ops[index].operands[0] = wrapped;
    }
  };
  for (const int fragments : {7, 12}) {
    for (const char* layout : {"pad=0", "pad=16", "pad=16 tdm_iterate=1 tdm_share=0"}) {
      SCOPED_TRACE(fmt::format("{} {}", fragments, layout));
      const Subject subject(fmt::format("gemm m=40 n={} k=256", 24 * fragments),
                            fmt::format("tile=32x{}x64 waves=2x1 stages=2 split_k=1 tdm_split=1 local_prefetch=0 {}",
                                        16 * fragments, layout));
      const Finding finding = subject.finding_with(letting_past(1));  // That is W's second half.
      EXPECT_EQ(finding.kind, "read_after_write");
      EXPECT_THAT(finding.message, testing::HasSubstr("w_tiles"));
      EXPECT_THAT(subject.kind_with(read_the_other_stage), is_a_race());
    }
  }
}

TEST(TileMover, PaddingIsLeftAsItWasInBothModes) {
  const auto forget_the_padding = [](Kernel& kernel) {
    for (Op& op : kernel.ops) op.moved.pad = 0;
  };
  for (const char* types : kTypes) {
    for (const char* mode : {"tile=32x32x128 tdm_iterate=0 split_k=1", "tile=32x32x384 tdm_iterate=1 split_k=2"}) {
      SCOPED_TRACE(fmt::format("{} {}", types, mode));
      const Subject subject(fmt::format("gemm m=48 n=41 k=896 {}", types),
                            fmt::format("waves=2x1 stages=2 tdm_split=1 pad=16 {}", mode));
      EXPECT_THAT(subject.kind_with(forget_the_padding), AnyOf("undefined", "wrong_value"));
    }
  }
}

// A wave's scales are those of its fragments. Folding them onto the first wave's is what Wave once did.
TEST(ShuffledScales, EveryWaveReadsItsOwnRows) {
  for (const auto& [m, n] : {std::pair(128, 32), std::pair(256, 224)}) {
    for (const auto& [down, across] : {std::pair(1, 4), std::pair(2, 2), std::pair(4, 1)}) {
      const std::string pins = fmt::format("tile={}x{}x256 waves={}x{} split_k=1", m, n, down, across);
      SCOPED_TRACE(pins);
      const Subject subject(
          "gemm m=300 n=250 k=800 a=mxfp4 preshuffled=aiter shuffle_a_scale=aiter shuffle_w_scale=aiter", pins,
          "gfx950");
      const int of_a_wave = m / down * 8;  // Bytes of scales in a stage.
      const int of_a_stage = std::max(m * 8, 1024);
      int reads = 0;
      const auto take_the_first_waves = [&](Kernel& kernel) {
        for (int index = 0; index < std::ssize(kernel.ops); ++index) {
          if (!touches(kernel, kernel.ops[index], Opcode::load_shared, "a_scale_tiles")) continue;
          const int folded = insert(kernel, index, Opcode::bit_and,
                                    {kernel.ops[index].operands[0], constant(kernel, ~(of_a_stage - of_a_wave))});
          kernel.ops[index].operands[0] = folded;
          ++reads;
        }
      };
      EXPECT_EQ(subject.kind_with(take_the_first_waves), down > 1 ? "wrong_value" : "nothing");
      EXPECT_GT(reads, 0);
    }
  }
}

}  // namespace
}  // namespace kw::verify
