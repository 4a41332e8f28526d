// The tile scheduler of a dense GEMM.
#include "recipe/common/chiplet_order.hpp"
#include "recipe/gemm/task.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Value;

TileOrder order_of(ir::Builder& b, const GemmTask& task, TileWalk walk) {
  const Config& config = task.config;
  const bool planes = task.batched || config.uses_partials();
  const TileOrder::Grid grid{ceil_divide(Expr::symbol("m"), int64_t{config.tile.m} * config.cluster.m),
                             ceil_divide(task.columns(), int64_t{task.tile_columns()} * config.cluster.n),
                             planes ? std::optional(task.out.d.batch) : std::nullopt};
  const Expr group_m = Expr::symbol(ir::kBandRows);
  if (walk.in_bands) return {b, grid, group_m};
  if (walk.fixed_band == 0) return {b, grid, std::nullopt};
  // Only the verifier raises `group_m` here, so that its small problems have several bands too.
  return {b, grid, max((2 - group_m) * walk.fixed_band, group_m)};
}

ClusterRank rank_in(ir::Builder& b, Arrangement cluster) {
  const Value whole = b.block() % b.declared().cluster;
  return {whole, whole % cluster.m, whole / cluster.m % cluster.n, whole / cluster.count()};
}

class DenseScheduler : public TileScheduler {
 public:
  DenseScheduler(ir::Builder& b, const GemmTask& task, TileWalk walk)
      : b_(b), task_(task), walk_(walk), order_(order_of(b, task, walk)), rank_(rank_in(b, task.config.cluster)) {
    if (!walk.persistent && !walk.in_clusters) chiplets_.emplace(b, task.target, order_);
    if (task.relay) stream_.emplace(b, order_.count(), clusters(), ceil_divide(task.depth, task.config.tile.k));
  }

  [[nodiscard]] const ClusterRank& rank() const override { return rank_; }
  [[nodiscard]] Value first() const override {
    if (stream_) return b_.integer(0);
    return chiplets_ ? chiplets_->tile() : b_.block() / cluster();
  }
  [[nodiscard]] Value end() const override {
    return stream_ ? stream_->turns() : b_.parameter("tiles", order_.count());
  }
  [[nodiscard]] Value stride() const override { return stream_ ? b_.integer(1) : b_.parameter("clusters", clusters()); }
  [[nodiscard]] Work locate(Value index) const override {
    return stream_ ? stream_->locate(index, [&](Value tile) { return work_of(tile); }) : work_of(index);
  }

  [[nodiscard]] ir::Launch launch() const override {
    ir::Launch launch = make_launch(b_, task_.target, order_, clusters());
    if (chiplets_) chiplets_->move_corners(launch);
    if (stream_) stream_->move_corners(launch);
    return launch;
  }

 private:
  [[nodiscard]] int cluster() const { return b_.declared().cluster; }

  // Persistent ones are as many as are resident at once.
  [[nodiscard]] Expr clusters() const {
    if (!walk_.persistent) return order_.count();
    const auto [reached, of] = task_.target.cluster_share(cluster());
    const Expr resident = floor_divide(Expr::symbol(ir::kComputeUnits) * reached, int64_t{of} * cluster());
    return min(order_.count(), max(resident, 1));
  }

  [[nodiscard]] Work work_of(Value index) const;
  [[nodiscard]] Value origin(const std::string& name, Value index, int tile, const Expr& extent, int multiple) const;

  ir::Builder& b_;
  const GemmTask& task_;
  TileWalk walk_;
  TileOrder order_;
  ClusterRank rank_;
  std::optional<ChipletOrder> chiplets_;
  std::optional<StreamK> stream_;
};

// The copy engine is slow to fill what lies past the edge, so the last tile moves back inside and computes some
// elements a second time, to the same bits. That would be wrong if D were also C, so a task that reads C never does.
Value DenseScheduler::origin(const std::string& name, Value index, int tile, const Expr& extent, int multiple) const {
  if (!walk_.stays_inside || task_.out.c) return index * tile;
  b_.note_overlapping_tiles();
  const Value last = b_.parameter(name, align_up(max(extent - tile, 0), multiple));
  return with_slack(min(index * tile, last),
                    {.if_raised = "the last tile then overhangs by one element, which is masked"});
}

Work DenseScheduler::work_of(Value index) const {
  const Config& config = task_.config;
  const TileOrder::Tile tile = order_.locate(index);
  constexpr int kBoxStart = 8;  // A box, or a vector store, starts on a multiple of 16 bytes.
  Work work{.matrix = tile.plane, .plane = tile.plane};
  work.row = origin("last_row", tile.row * config.cluster.m + rank_.m, config.tile.m, Expr::symbol("m"),
                    task_.a.transposed ? kBoxStart : 1);
  work.column = origin("last_column", tile.column * config.cluster.n + rank_.n, task_.tile_columns(), task_.columns(),
                       std::max(task_.w.shuffled ? 16 : kBoxStart, task_.column_granule()));

  if (config.parallel_parts() == 1) {
    work.first_step = b_.integer(0);
    work.steps = b_.parameter("steps", ceil_divide(task_.depth, config.tile.k));
    return work;
  }
  if (!config.uses_partials()) return part_of(b_, task_, work, rank_.k);
  const auto [part, matrix] = tile::Divisor(b_, "batch", Expr::symbol("batch")).divide(tile.plane);
  work.matrix = matrix;
  return part_of(b_, task_, work, part);
}

}  // namespace

std::unique_ptr<TileScheduler> dense_scheduler(ir::Builder& b, const GemmTask& task, TileWalk walk) {
  return std::make_unique<DenseScheduler>(b, task, walk);
}

}  // namespace kw::recipe
