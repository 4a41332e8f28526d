#include "emulator/rig.hpp"

namespace kw::emulator {
namespace {

using ir::Builder;
using ir::Value;

enum class Slip : uint8_t { none, no_clearing, no_wait, late_store, other_warp, later_block, set_twice };

// One block's first warp passes a word to the other's. Gives the kind of finding.
std::string relay(Slip slip) {
  ir::Plan plan;
  const ir::Tensor flags = plan.allocate(Rig::words("flags", 4));
  const ir::Tensor passed = plan.allocate(Rig::words("passed", 32));
  Builder clearing(32, 1);
  clearing.store(clearing.global(flags), widen(clearing.lane()), 4, {clearing.integer(0)}, clearing.lane() < 4);
  if (slip != Slip::no_clearing) plan.launches.push_back({.kernel = clearing.finish(), .blocks = 1});

  Builder b(32, 2);
  const Value flag = widen(b.integer(1));
  const auto in_warp = [&](int warp, const Builder::Body& body) { b.when(equal(b.warp(), warp), body); };
  const auto store = [&] { b.store(b.global(passed), widen(b.lane()), 4, {b.lane()}); };
  const auto give = [&] {
    if (slip != Slip::late_store) in_warp(slip == Slip::other_warp ? 1 : 0, store);
    in_warp(0, [&] {
      b.set_flag(b.global(flags), flag);
      if (slip == Slip::set_twice) b.set_flag(b.global(flags), flag);
      if (slip == Slip::late_store) store();
    });
  };
  b.when(equal(b.block(), slip == Slip::later_block ? 1 : 0), give, [&] {
    in_warp(0, [&] {
      if (slip != Slip::no_wait) b.await_flag(b.global(flags), flag);
      b.load(b.global(passed), widen(b.lane() ^ 1), 4, ir::Type::i32);
    });
  });
  plan.launches.push_back({.kernel = b.finish(), .blocks = 2});
  return run_hazards(ir::bind(plan, {})).value_or(Finding{"nothing"}).kind;
}

TEST(Flags, AnnounceOnlyWhatTheirOwnWarpStoredBefore) {
  EXPECT_EQ(relay(Slip::none), "nothing");
  for (const Slip slip : {Slip::no_wait, Slip::late_store, Slip::other_warp})
    EXPECT_EQ(relay(slip), "read_after_write");
}

TEST(Flags, MustBeClear) {
  EXPECT_EQ(relay(Slip::no_clearing), "undefined");
  EXPECT_EQ(relay(Slip::set_twice), "barrier");
}

TEST(Flags, AreNotAwaitedFromABlockThatMayStartLater) { EXPECT_EQ(relay(Slip::later_block), "deadlock"); }

}  // namespace
}  // namespace kw::emulator
