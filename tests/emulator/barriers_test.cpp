#include "emulator/rig.hpp"

namespace kw::emulator {
namespace {

using ir::Builder;
using ir::Value;
using testing::HasSubstr;

// Warp 0 signals two phases of barrier 0 to warp 1, which acknowledges the first on barrier 1.
void signal_twice(Rig& r, bool awaits_acknowledgement) {
  Builder& b = r.b;
  const Value first_lane = equal(b.lane(), 0);
  r.set_up();
  r.in_warp(0, [&] {
    b.barrier_arrive(r.barriers, 0, first_lane);
    b.arrive_warps(3, 2);
    if (awaits_acknowledgement) b.barrier_wait(r.barriers, 1, 0);
    b.sync_warps(1, 2);
    b.barrier_arrive(r.barriers, 0, first_lane);
  });
  r.in_warp(1, [&] {
    b.sync_warps(3, 2);
    b.arrive_warps(1, 2);  // This says nothing of the wait below, but makes it pass in the schedule that is run.
    b.barrier_wait(r.barriers, 0, 0);
    b.barrier_arrive(r.barriers, 1, first_lane);
  });
}

TEST(Barriers, AProducerThatCanLapItsConsumer) {
  const Finding finding =
      expect_caught("phase_alias", {.warps = 2}, [](Rig& r, Builder&) { signal_twice(r, !r.faulty); });
  EXPECT_EQ(finding.buffer, "landed");
  EXPECT_EQ(finding.lines.size(), 2U);
}

TEST(Barriers, AWaitThatAnEarlierPhaseOfTheSameParityCouldSatisfy) {
  expect_caught("phase_alias", {.warps = 2}, [](Rig& r, Builder& b) {
    r.set_up();
    r.in_warp(1, [&] { b.loop(3, [&](Value) { b.barrier_arrive(r.barriers, 0, equal(b.lane(), 0)); }); });
    if (!r.faulty) b.sync_block();
    r.in_warp(0, [&] { b.barrier_wait(r.barriers, 0, 0); });
  });
}

TEST(Barriers, ArrivalsThatCouldFallIntoEitherPhase) {
  expect_caught("phase_alias", {.warps = 2}, [](Rig& r, Builder& b) {
    r.set_up(r.faulty ? 1 : 2);
    b.barrier_arrive(r.barriers, 0, equal(b.lane(), 0));
  });
}

TEST(Barriers, AWrongByteCount) {
  for (const int error : {-16, 16}) {
    expect_caught("byte_count", {}, [&](Rig& r, Builder& b) {
      r.set_up();
      r.load_box(Rig::kBoxBytes + (r.faulty ? error : 0));
      b.barrier_wait(r.barriers, 0, 0);
    });
  }
}

TEST(Barriers, AByteCountThatLeavesOutAWholeBox) {
  expect_caught("byte_count", {}, [](Rig& r, Builder& b) {
    r.set_up();
    r.load_box(Rig::kBoxBytes * (r.faulty ? 1 : 2));
    b.one_lane(
        [&] { b.tensor_load(r.tiles, Rig::kBoxBytes, r.map, {b.integer(0), b.integer(0)}, r.barriers, b.integer(0)); });
    b.barrier_wait(r.barriers, 0, 0);
  });
}

TEST(Barriers, ADeadlockNamesEveryPlaceWhereWarpsWait) {
  const Finding finding = expect_caught("deadlock", {.warps = 2}, [](Rig& r, Builder& b) {
    r.set_up();
    r.in_warp(0, [&] { b.barrier_wait(r.barriers, 0, r.faulty ? 0 : 1); });
    b.sync_block();
  });
  EXPECT_EQ(finding.lines.size(), 2U);
  EXPECT_THAT(finding.message, HasSubstr("landed[0]: waits for phase 0, which lacks 1 of 1 arrivals"));
}

TEST(Barriers, UsedBeforeTheInitialisationIsKnown) {
  expect_caught("barrier", {.warps = 2}, [](Rig& r, Builder& b) {
    r.in_warp(0, [&] { b.one_lane([&] { b.barrier_init(r.barriers, 0, 32); }); });
    if (!r.faulty) b.sync_block();
    r.in_warp(1, [&] { b.barrier_arrive(r.barriers, 0); });
  });
}

TEST(Exits, ABlockLeavesWhileAPeerCanStillSignalIt) {
  for (const int signaller : {0, 1}) {  // In one order the block is already gone, and in the other it only could be.
    expect_caught("early_exit", {.cluster = 2}, [&](Rig& r, Builder& b) {
      r.set_up();
      b.when(equal(b.block(), signaller),
             [&] { b.barrier_arrive_at(r.barriers, 0, b.integer(1 - signaller), equal(b.lane(), 0)); });
      if (r.faulty) return;
      b.cluster_arrive();
      b.cluster_wait();
    });
  }
}

TEST(Exits, ABlockLeavesWhileItsCopyIsLanding) {
  expect_caught("early_exit", {}, [](Rig& r, Builder& b) {
    r.set_up();
    r.load_box();
    if (!r.faulty) b.barrier_wait(r.barriers, 0, 0);
  });
}

TEST(Registers, ASplitOverBudget) {
  expect_caught("registers", {.warps = 12}, [](Rig& r, Builder& b) {
    b.when(b.warp() < 4, [&] { b.shrink_registers(40); }, [&] { b.grow_registers(r.faulty ? 240 : 232); });
  });
}

}  // namespace
}  // namespace kw::emulator
