#include "recipe/common/cluster_sum.hpp"

namespace kw::recipe {

using ir::Registers;
using ir::Value;

namespace {

ir::Values quad_of(const Registers& array, int first) {
  return {array.get(first), array.get(first + 1), array.get(first + 2), array.get(first + 3)};
}

}  // namespace

ClusterSum::ClusterSum(ir::Builder& b, Shape shape) : b_(b), shape_(shape) {
  if (shape.parts > 1) gathered_ = b.barriers("gathered", owned_warps());
}

void ClusterSum::place_inbox(int64_t offset) {
  if (shape_.parts == 1) return;
  inbox_ = b_.shared_at("inbox", round_up(offset, 16), int64_t{owned_warps()} * (shape_.parts - 1) * share_bytes());
}

void ClusterSum::initialise() const {
  for (int i = 0; shape_.parts > 1 && i < owned_warps(); ++i) b_.barrier_init(gathered_, i, 1);
}

void ClusterSum::add_up(Value warp, Value rank, const std::vector<Registers>& sums,
                        const ir::Builder::Body& finish) const {
  const auto [parts, warps, floats, rank_stride] = shape_;
  if (parts == 1) {
    finish();
    return;
  }
  // An owner takes consecutive warps, which run on different schedulers.
  const Value part = rank / rank_stride;
  const Value owner = warp * parts / warps;
  const Value slot = warp - (owner * warps + (parts - 1)) / parts;
  const Value inbox = slot * ((parts - 1) * share_bytes()) + b_.lane() * 16;
  const auto each_quad = [&](const auto& visit) {
    int offset = 0;
    for (const Registers& array : sums) {
      for (int i = 0; i < array.size(); i += 4, offset += 16 * b_.declared().warp_size) visit(array, i, offset);
    }
  };

  const bool trades = (warps - 1) * parts / warps >= 2;
  const auto receive = [&] {
    b_.barrier_expect(gathered_, slot, (shape_.parts - 1) * share_bytes(), equal(b_.lane(), 0));
    b_.barrier_wait(gathered_, slot, 0);
    // The order of adding must not depend on who the owner is, since two tiles that overlap have different ones. So
    // the owner trades places with part 0, unless it is one of the first two, whose order does not matter.
    const auto trade = [&](const Registers& array, int first, int offset) {
      const ir::Values theirs = b_.load(inbox_, inbox + offset, 16, array.type());
      b_.store(inbox_, inbox + offset, 16, quad_of(array, first));
      for (int i = 0; i < 4; ++i) array.set(first + i, theirs[i]);
    };
    if (trades) b_.when(not_equal(owner / 2, 0), [&] { each_quad(trade); });
    const auto add_share = [&](Value turn) {
      const Value next_part = turn + 1;
      const Value sender =
          trades ? select(next_part > owner, turn, select(equal(next_part, owner), 0, next_part)) : turn;
      const Value share = inbox + sender * share_bytes();
      each_quad([&](const Registers& array, int first, int offset) {
        const ir::Values received = b_.load(inbox_, share + offset, 16, array.type());
        for (int i = 0; i < 4; ++i) array.set(first + i, array.get(first + i) + received[i]);
      });
    };
    if (shape_.floats > 16) {
      b_.loop(shape_.parts - 1, add_share);
    } else {  // So few loads would each wait out their latency in a loop.
      for (int turn = 0; turn < shape_.parts - 1; ++turn) add_share(b_.integer(turn));
    }
    finish();
  };
  const auto send = [&] {
    const Value after_owner = with_slack(part > owner, {.if_raised = "a sender is never the owner"});
    const Value share = inbox + select(after_owner, part - 1, part) * share_bytes();
    const Value there = owner * shape_.rank_stride + rank % shape_.rank_stride;
    each_quad([&](const Registers& array, int first, int offset) {
      b_.send(inbox_, share + offset, gathered_, slot, there, quad_of(array, first));
    });
  };
  b_.when(equal(owner, part), receive, send);
}

}  // namespace kw::recipe
