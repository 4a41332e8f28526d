#include "recipe/gemm/stream_k.hpp"

#include "recipe/common/fresh_lane.hpp"
#include "recipe/gemm/task.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Registers;
using ir::Value;
using ir::Values;

constexpr int kVector = 4;
constexpr int kLanes = 32;

// A lane's sums lie in vectors, and the warp's vectors side by side.
void for_each_vector(ir::Builder& b, Value row, const std::vector<Registers>& sums,
                     const std::function<void(Value offset, const Registers& block, int first)>& body) {
  const Value start = widen(row) * (kLanes * std::ssize(sums) * sums.front().size()) + widen(fresh_lane(b) * kVector);
  int64_t done = 0;
  for (const Registers& block : sums) {
    for (int first = 0; first < block.size(); first += kVector, done += kVector)
      body(start + done * kLanes, block, first);
  }
}

Value row_of(ir::Builder& b, const Work& work, Value warp) { return work.slot * (b.declared().warps - 4) + warp; }

}  // namespace

Relay Relay::allocate(ir::Plan& plan, const GemmTask& task) {
  const Config& config = task.config;
  const Expr warps = Expr::symbol(ir::kComputeUnits) * config.waves.count();
  const int of_a_warp = config.tile.m * config.tile.n / config.waves.count();
  const ir::Tensor sums = plan.allocate({.name = "relayed_sums",
                                         .type = task.sum_type() == ir::Type::i32 ? DataType::i32 : DataType::f32,
                                         .alignment = kFullAlignment,
                                         .columns = of_a_warp,
                                         .rows = warps,
                                         .leading = of_a_warp});
  return {sums,
          plan.allocate(
              {.name = "relay_flags", .type = DataType::i32, .alignment = 4, .columns = warps, .leading = warps})};
}

// The product may start at once, since it waits for this launch, which waits for all before it.
ir::Launch Relay::clearing_launch(const GemmTask& task) const {
  constexpr int kWarps = 8;
  ir::Builder b(task.target, kWarps);
  start_next_late(b);
  b.await_previous_kernel();
  const Value count = b.parameter("flags", flags.columns);
  b.loop(0, count, kWarps * kLanes, [&](Value first) {
    b.note_loop_slack({.if_raised = "a flag past the last is masked", .if_lowered = "no block has the last slot"});
    const Value flag = first + b.warp() * kLanes + b.lane();
    b.store(b.global(flags), widen(flag), 4, {b.integer(0)},
            with_slack(flag < count, {.if_lowered = "no block has the last slot"}));
  });
  const Expr any = min(min(Expr::symbol("m"), Expr::symbol("n")), min(Expr::symbol("batch"), 1));
  return {.kernel = b.finish(), .role = "clear", .blocks = any, .overlaps = Expr::symbol(ir::kOverlaps)};
}

void Relay::hand_on(ir::Builder& b, const Work& work, Value warp, const std::vector<Registers>& own) const {
  const Value row = row_of(b, work, warp);
  for_each_vector(b, row, own, [&](Value offset, const Registers& block, int first) {
    b.store(b.global(sums), offset, 16,
            {block.get(first), block.get(first + 1), block.get(first + 2), block.get(first + 3)});
  });
  b.set_flag(b.global(flags), widen(row));
}

void Relay::take_over(ir::Builder& b, const Work& work, Value warp, const std::vector<Registers>& own) const {
  const Value row = row_of(b, work, warp);
  // If the loads shared a branch with the wait, ptxas would serialise the wgmmas.
  const Value takes = not_equal(work.first_step, 0);
  b.when(takes, [&] { b.await_flag(b.global(flags), widen(row)); });
  for_each_vector(b, row, own, [&](Value offset, const Registers& block, int first) {
    const Values loaded = b.load(b.global(sums), offset, 16, block.type(), takes);
    for (int i = 0; i < kVector; ++i) block.set(first + i, loaded[i]);
  });
}

// A helper that begins r tiles does 1 / (r + 1) of each, which is as much in all as it leaves to each owner.
StreamK::StreamK(ir::Builder& b, const Expr& tiles, const Expr& clusters, const Expr& steps)
    : b_(b),
      clusters_(max(clusters, 1)),
      waves_(floor_divide(tiles, clusters_)),
      owners_(tiles % clusters_),
      helpers_(clusters_ - owners_),
      head_steps_(floor_divide(steps, ceil_divide(owners_, helpers_) + 1)) {}

Value StreamK::heads() const {
  const Value helpers = b_.parameter("helpers", helpers_);
  const Value shared = b_.parameter("shared_tiles", owners_ * min(head_steps_, 1));
  const Value own = cluster();
  return select(own < helpers, (shared + helpers - 1 - own % helpers) / helpers, 0);
}

Value StreamK::turns() const {
  const Value before = heads();
  const Value waves = b_.parameter("waves", waves_);
  return before + waves + select(cluster() < b_.parameter("helpers", helpers_), 0, 1);
}

Work StreamK::locate(Value turn, const std::function<Work(Value)>& of_whole_tile) const {
  const Value clusters = b_.parameter("streaming_clusters", clusters_);
  const Value helpers = b_.parameter("helpers", helpers_);
  const Value waves = b_.parameter("waves", waves_);
  const Value head_steps = b_.parameter("head_steps", head_steps_);
  const Value wave = turn - heads();
  const Value begins = wave < 0;
  const Value place = select(begins, cluster() + turn * helpers, (cluster() + clusters - helpers) % clusters);

  Work work = of_whole_tile(select(begins, waves, wave) * clusters + place);
  work.first_step = select(equal(wave, waves), head_steps, 0);
  work.steps = select(begins, head_steps, work.steps - work.first_step);
  work.hands_on = begins;
  work.slot = place * b_.declared().cluster + b_.block() % b_.declared().cluster;
  return work;
}

void StreamK::move_corners(ir::Launch& launch) const {
  for (Expr& corner : launch.corner_clusters) corner = (corner + helpers_) % clusters_;
}

}  // namespace kw::recipe
