#include "verify/bank_conflicts.hpp"

#include <gtest/gtest.h>

namespace kw::verify {
namespace {

std::optional<int> added(const char* target, const std::function<int64_t(int64_t)>& address_of_lane) {
  std::vector<int64_t> addresses(64);
  for (int lane = 0; lane < 64; ++lane) addresses[lane] = address_of_lane(lane);
  return conflict_cycles(find_target(target), addresses);
}

TEST(BankConflicts, AdjacentAndIdenticalAddressesHaveNone) {
  for (const char* target : {"gfx942", "gfx950"}) {
    EXPECT_EQ(added(target, [](int64_t lane) { return 16 * lane; }), 0);
    EXPECT_EQ(added(target, [](int64_t /*lane*/) { return 256; }), 0);
  }
}

TEST(BankConflicts, AColumnTakesACycleForEachLane) {
  EXPECT_EQ(added("gfx942", [](int64_t lane) { return 128 * lane; }), 64 - 8);
  EXPECT_EQ(added("gfx950", [](int64_t lane) { return 256 * lane; }), 64 - 4);
}

TEST(BankConflicts, OnlyLanesOfOneGroupConflict) {
  const auto with_lane_0 = [](const char* target, int other) {
    return added(target, [&](int64_t lane) { return lane == 0 || lane == other ? 256 * lane : -1; });
  };
  for (int lane = 1; lane < 64; ++lane) {
    EXPECT_EQ(with_lane_0("gfx942", lane), lane < 4 || (lane >= 20 && lane < 24) ? 1 : 0);
    EXPECT_EQ(with_lane_0("gfx950", lane), lane < 4 || (lane >= 12 && lane < 16) || (lane >= 20 && lane < 28) ? 1 : 0);
  }
}

TEST(BankConflicts, AreUnknownWhereTheGroupsAre) {
  EXPECT_EQ(added("gfx1250", [](int64_t lane) { return 256 * lane; }), std::nullopt);
}

}  // namespace
}  // namespace kw::verify
