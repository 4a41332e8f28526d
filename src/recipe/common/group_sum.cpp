#include "recipe/common/group_sum.hpp"

namespace kw::recipe {

using ir::Registers;
using ir::Value;

GroupSum::GroupSum(ir::Builder& b, Shape shape)
    : b_(b), shape_(shape), share_bytes_(4 * shape.words * b.declared().warp_size) {
  if (shape.teams > 1) shares_ = b.shared("shares", int64_t{shape.teams - 1} * shape.warps * share_bytes_, 16);
}

void GroupSum::add_up(Value team, Value warp, const std::vector<Registers>& sums,
                      const ir::Builder::Body& finish) const {
  if (shape_.teams == 1) return finish();
  const auto each_quad = [&](Value sender, const auto& visit) {
    const Value start = (sender * shape_.warps + warp) * share_bytes_ + b_.lane() * 16;
    int offset = 0;
    for (const Registers& array : sums) {
      for (int i = 0; i < array.size(); i += 4, offset += 16 * b_.declared().warp_size) visit(array, i, start + offset);
    }
  };
  const auto receive = [&] {
    b_.sync_warps(warp + 1, shape_.teams);
    for (int sender = 0; sender < shape_.teams - 1; ++sender) {
      each_quad(b_.integer(sender), [&](const Registers& array, int first, Value offset) {
        const ir::Values received = b_.load(shares_, offset, 16, array.type());
        for (int i = 0; i < 4; ++i) array.set(first + i, array.get(first + i) + received[i]);
      });
    }
    finish();
  };
  const auto send = [&] {
    each_quad(team - 1, [&](const Registers& array, int first, Value offset) {
      b_.store(shares_, offset, 16,
               {array.get(first), array.get(first + 1), array.get(first + 2), array.get(first + 3)});
    });
    b_.arrive_warps(warp + 1, shape_.teams);
  };
  b_.when(equal(team, 0), receive, send);
}

}  // namespace kw::recipe
