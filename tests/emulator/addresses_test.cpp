#include "emulator/rig.hpp"

namespace kw::emulator {
namespace {

using ir::Builder;
using ir::Type;
using ir::Value;

TEST(Bounds, PastASharedBuffer) {
  expect_caught("out_of_bounds", {}, [](Rig& r, Builder& b) {
    b.store(r.tiles, r.word() + (2 * Rig::kBoxBytes - (r.faulty ? 124 : 128)), 4, {b.lane()});
  });
}

TEST(Bounds, AreTheLogicalTensorsNotThePaddedOnes) {
  const Finding finding = expect_caught("out_of_bounds", {}, [](Rig& r, Builder& b) {
    ir::Tensor padded = Rig::tensor("padded", 4, 20);
    padded.leading = 64;
    b.load(b.global(padded), widen(b.lane()), 2, Type::i32, b.lane() < (r.faulty ? 21 : 20));
  });
  EXPECT_EQ(finding.element, 20);
}

TEST(Bounds, SeeAll64BitsOfAnOffsetThatARegisterHolds) {
  const Finding finding = expect_caught("out_of_bounds", {}, [](Rig& r, Builder& b) {
    const ir::Registers offsets = b.registers("offsets", Type::i64, 2);
    offsets.set(0, join_words(b.lane(), r.faulty ? 1 : 0));
    offsets.set(1, widen(b.lane()));
    b.load(b.global(Rig::tensor("short", 1)), offsets.get(0), 2, Type::i32);
  });
  EXPECT_EQ(finding.element, int64_t{1} << 32);
}

TEST(Alignment, OfSharedMemory) {
  expect_caught("misaligned", {}, [](Rig& r, Builder& b) { b.load(r.tiles, r.faulty ? 8 : 16, 16, Type::i32); });
}

TEST(Alignment, GoesByWhatThePlanAssumesOfAPointer) {
  expect_caught("misaligned", {}, [](Rig& r, Builder& b) {
    ir::Tensor tensor = Rig::tensor("skewed", 1);
    tensor.alignment = r.faulty ? 8 : 16;
    b.load(b.global(tensor), widen(b.integer(0)), 16, Type::i32);
  });
}

TEST(Launch, ATensorMapWithAnOddPitch) {
  expect_caught("tensor_map", {},
                [](Rig& r, Builder& b) { b.map(Rig::tensor("odd", 8, r.faulty ? 68 : 72), 2, 64, 8, 128); });
}

TEST(Launch, AGridOfPartialClustersOrOfOversizedOnes) {
  for (const auto& [cluster, blocks] : {std::pair(2, 3), std::pair(16, 16)}) {
    ir::Plan plan;
    plan.launches.push_back({.kernel = Builder(32, 1, cluster).finish(), .blocks = blocks});
    EXPECT_EQ(run_hazards(ir::bind(plan, {})).value_or(Finding{}).kind, "grid");
  }
}

TEST(Corners, ShowAnOverflowThatOnlyTheLastRoundOfTheLastBlockReaches) {
  const auto kind = [](bool wide, int64_t rows, int64_t steps) {
    Builder b(32, 1);
    const ir::Global from = b.global(Rig::tensor("big", rows, steps * 32));
    const Value leading = b.parameter("leading", steps * 32);
    b.loop(b.parameter("steps", steps), [&](Value step) {
      const Value column = step * 32 + b.lane();
      b.load(from, wide ? widen(b.block()) * widen(leading) + widen(column) : widen(b.block() * leading + column), 2,
             Type::i32);
    });
    ir::Plan plan;
    plan.launches.push_back({.kernel = b.finish(), .blocks = rows});
    return run_corners(ir::bind(plan, {}), 8).value_or(Finding{"nothing"}).kind;
  };
  constexpr int64_t kFits = (int64_t{1} << 31) / 3 / 32;
  EXPECT_EQ(kind(false, 3, kFits), "nothing");
  EXPECT_EQ(kind(false, 3, kFits + 1), "overflow");
  EXPECT_EQ(kind(true, 3, kFits + 1), "nothing");
}

}  // namespace
}  // namespace kw::emulator
