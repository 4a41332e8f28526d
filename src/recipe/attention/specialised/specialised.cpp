// Specialised attention. Three producer warps keep the copy engine filling a ring each: of K, of V, and of Q, which has
// one stage for each consumer warpgroup. The consumers run the loop of main_loop.hpp.
#include "recipe/attention/row_store.hpp"
#include "recipe/attention/specialised/backend.hpp"
#include "recipe/attention/specialised/main_loop.hpp"
#include "recipe/attention/specialised/units.hpp"
#include "recipe/common/register_split.hpp"
#include "tile/box_tiles.hpp"
#include "tile/ring.hpp"
#include "tile/slabs.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;
using ir::Registers;
using ir::Value;
using ir::Values;
using tile::BoxTiles;
using tile::Ring;
using tile::Slabs;

constexpr int kPanel = 64;

// What the producers fill and the consumers read, in the order in which it lies in shared memory.
struct Buffers {
  Buffers(ir::Builder& b, const AttentionTask& task)
      : consumers(task.config.waves.m / 4),
        q_ring(b, consumers, 4, 1, false, "q_"),
        k_ring(b, task.config.stages, 4 * consumers, 1, false, "k_"),
        v_ring(b, task.config.stages, 4 * consumers, 1, false, "v_"),
        q(tiles_of(b, task.q, false, Units::kQueries, depth_of(task), consumers)),
        k(tiles_of(b, task.k, false, task.config.tile.n, depth_of(task), task.config.stages)),
        v(tiles_of(b, task.v, true, task.config.tile.k, task.config.tile.n, task.config.stages)),
        o(b, {task.o.tensor, 4, task.config.tile.k}, slots_of(b, task)) {}

  static int depth_of(const AttentionTask& task) { return round_up(static_cast<int>(task.problem.head_dim), kPanel); }

  static BoxTiles tiles_of(ir::Builder& b, const HeadTensor& of, bool transposed, int outer, int depth, int stages) {
    return {b,
            {of.tensor, transposed, true, kFullAlignment, kFullAlignment, true},
            {.outer = outer, .depth = depth, .stages = stages, .zero_filled = true}};
  }

  static Slabs::Slots slots_of(const ir::Builder& b, const AttentionTask& task) {
    const int warps = task.config.waves.m;
    const int64_t end = b.declared().shared_bytes();
    const int64_t fitting = (task.target.shared_bytes - end) / warps / Slabs::kSlotBytes;
    return {warps, static_cast<int>(std::clamp<int64_t>(fitting, 1, ceil_div(task.config.tile.k, Slabs::kColumns))),
            end};
  }

  int consumers;
  Ring q_ring;
  Ring k_ring;
  Ring v_ring;
  BoxTiles q;
  BoxTiles k;
  BoxTiles v;
  Slabs o;
};

class Consumer : MainLoop {
 public:
  Consumer(ir::Builder& b, const AttentionTask& task, const AttentionTileScheduler& scheduler, Buffers& buffers)
      : MainLoop(b, task, {buffers.q_ring, buffers.k_ring, buffers.v_ring}),
        b_(b),
        task_(task),
        scheduler_(scheduler),
        units_(b, task),
        buffers_(buffers),
        keys_(task.config.tile.n),
        sequence_(b.counter("sequence", 0)),
        head_(b.counter("head", 0)),
        query_(b.counter("query", 0)),
        position_(b.counter("position", 0)),
        first_new_(b.counter("first_new", 0)) {}

  void consume() {
    if (task_.kv_lens) b_.await_previous_kernel();  // All else comes after a stage, which a producer waited for.
    buffers_.o.begin(warp());
    run([&] { return scheduler_.rounds(); });
    buffers_.o.end();
  }

 private:
  Tile take_tile(Value round) override {
    const AttentionTile tile = scheduler_.tile(round);
    const VisibleKeys visible(b_, task_, tile.sequence);
    const Units::Keys keys = units_.keys(tile, visible);
    const Units::Unit unit = units_.unit(tile, warpgroup());
    const Value query = unit.query + warp() % 4 * Slabs::kRows;
    sequence_.set(tile.sequence);
    head_.set(unit.head);
    query_.set(query);
    position_.set(visible.position_of(query));
    first_new_.set(keys.first_new);
    return {keys.steps, keys.last_start};
  }

  void adjust_products(Value /*step*/) override { softmax().cap_before_terms(); }

  Mask first_mask(Value start) override { return mask_of(start, first_new_.get()); }
  Mask later_mask(Value step) override { return mask_of(first_new_.get() - step * keys_, {}); }

  Store prepare_store(const ChunkTurn& /*turn*/) override {
    const RowPlace place{sequence_.get(), head_.get(), query_.get()};
    return [this, place](const auto& rows) { store(place, rows); };
  }

  [[nodiscard]] Value query_descriptor(Value stage, int depth) const override {
    return buffers_.q.descriptor(stage, b_.integer(0), depth);
  }
  [[nodiscard]] Value key_descriptor(Value stage, int depth) const override {
    return buffers_.k.descriptor(stage, b_.integer(0), depth);
  }
  [[nodiscard]] Value value_descriptor(Value stage, int key) const override {
    return buffers_.v.descriptor(stage, b_.integer(0), key);
  }

  // `first` is the first key of the tile that is new, if it is not `start`. No tile reaches past the sequence's end.
  Mask mask_of(Value start, Value first) {
    const bool causal = task_.problem.causal != Causal::none;
    const bool window = task_.problem.window.has_value();
    if (!causal && !window && !first.exists()) return {b_.truth(false), [] {}};
    const Value position = position_.get() - start;
    const Value reach = window ? position - b_.parameter("window", Expr::symbol("window")) : Value();
    const ir::Slack idle{.if_raised = "a mask that hides nothing changes nothing"};
    Value needed = first.exists() ? not_equal(first, start) : b_.truth(false);
    if (causal) needed = needed | with_slack(position < keys_ - 1, idle);
    if (window) needed = needed | with_slack(0 < reach + (Slabs::kRows - 1), idle);
    const auto hide = [=, this] {
      for (const int half : {0, 1}) {
        const Value down = b_.lane() / 4 + 8 * half;
        Value from = first.exists() ? first - start : Value();
        if (window) from = from.exists() ? max(reach + down, from) : reach + down;
        softmax().mask(half, from, causal ? position + down + 1 : Value());
      }
    };
    return {needed, [=, this] { b_.when(needed, hide); }};
  }

  void store(const RowPlace& place, const std::array<OptimisticSoftmax::Row, 2>& rows) {
    std::array results = {softmax().conclude(rows[0]), softmax().conclude(rows[1])};
    if (task_.sinks) {
      const Value sink = load_real(b_, *task_.sinks, widen(place.head));
      for (RowResult& result : results) result = with_sink(result, sink);
    }
    for (int half = 0; task_.lse && half < 2; ++half) {
      const RowPlace row{place.sequence, place.head, place.query + b_.lane() / 4 + 8 * half};
      const Value wanted = equal(b_.lane() % 4, 0) & (row.query < b_.parameter("seq_q", Expr::symbol("seq_q")));
      b_.store(b_.global(*task_.lse), row.number(b_), 4, {results[half].lse}, wanted);
    }
    for (int column = 0; column < task_.config.tile.k; column += Slabs::kColumns) {
      Values cells;
      for (int index = column / 2; index < std::min(column + Slabs::kColumns, task_.config.tile.k) / 2; index += 2) {
        const Value factor = results[index / 2 % 2].factor;
        cells.push_back(pack(task_.problem.type(), sums().get(index) * factor, sums().get(index + 1) * factor));
      }
      buffers_.o.send(tile::Slabs::Cells::of(cells), {b_.integer(column), place.query, place.head, place.sequence});
    }
  }

  ir::Builder& b_;
  const AttentionTask& task_;
  const AttentionTileScheduler& scheduler_;
  Units units_;
  Buffers& buffers_;
  int keys_;

  // Of the tile at hand. The query and its position are those of this warp's first row.
  Registers sequence_;
  Registers head_;
  Registers query_;
  Registers position_;
  Registers first_new_;
};

class Specialised {
 public:
  explicit Specialised(const AttentionTask& task)
      : task_(task),
        live_(task.config.tile.n * 3 / 4 + task.config.tile.k / 2 + task.config.ahead),
        registers_(task.target, task.config.waves.m / 4, live_ + 12),
        b_(task.target, 4 + task.config.waves.m),
        scheduler_(task.make_scheduler(b_, task, {.persistent = true, .queries_in_a_unit = Units::kQueries})),
        units_(b_, task),
        buffers_(b_, task) {
    b_.note_registers(live_, registers_.consumer);
  }

  [[nodiscard]] const ir::Kernel& declared() const { return b_.declared(); }

  ir::Launch build() {
    in_warp(0, [&] {
      for (const BoxTiles* tiles : {&buffers_.q, &buffers_.k, &buffers_.v}) tiles->prefetch_map();
      buffers_.o.prefetch_maps();
    });
    in_warp(1, [&] {
      for (const Ring* ring : {&buffers_.q_ring, &buffers_.k_ring, &buffers_.v_ring}) ring->initialise();
      b_.barrier_publish();
    });
    b_.sync_block();
    // setmaxnreg only takes effect if the roles are the two arms of one branch.
    b_.when(
        b_.warp() < 4, [&] { produce(); },
        [&] {
          if (registers_.consumer != 0) b_.grow_registers(registers_.consumer);
          Consumer(b_, task_, *scheduler_, buffers_).consume();
        });
    return scheduler_->launch();
  }

 private:
  void in_warp(int warp, const ir::Builder::Body& body) {
    b_.when(equal(b_.warp(), warp), [&] { b_.one_lane(body); });
  }

  void produce() {
    if (registers_.producer != 0) b_.shrink_registers(registers_.producer);
    join_kernel_chain(b_, task_.target);
    in_warp(0, [&] { load_queries(); });
    b_.when(equal(b_.warp(), 1), [&] { load_keys(buffers_.k, buffers_.k_ring, "k_stage_bytes"); });
    b_.when(equal(b_.warp(), 2), [&] { load_keys(buffers_.v, buffers_.v_ring, "v_stage_bytes"); });
  }

  void load_queries() {
    const Ring::Cursor cursor(buffers_.q_ring);
    b_.loop(scheduler_->rounds(), [&](Value round) {
      const AttentionTile tile = scheduler_->tile(round);
      const auto corner_of = [&](Value group) {
        const Units::Unit unit = units_.unit(tile, group);
        return tile::TileCorner{tile.sequence, unit.query, b_.integer(0), unit.head};
      };
      // A stage comes free only a step before it is needed again.
      b_.loop(buffers_.consumers, [&](Value group) { buffers_.q.prefetch(corner_of(group)); });
      b_.loop(buffers_.consumers, [&](Value group) {
        const Value stage = cursor.acquire(b_.parameter("q_stage_bytes", buffers_.q.stage_bytes()));
        buffers_.q.load(stage, corner_of(group), buffers_.q_ring.landed());
        cursor.advance();
      });
    });
  }

  void load_keys(const BoxTiles& tiles, const Ring& ring, const char* bytes) {
    const Ring::Cursor cursor(ring);
    b_.loop(scheduler_->rounds(), [&](Value round) {
      const AttentionTile tile = scheduler_->tile(round);
      const Units::Keys keys = units_.keys(tile, VisibleKeys(b_, task_, tile.sequence));
      const auto load = [&](Value key) {
        const Value zero = b_.integer(0);
        const tile::TileCorner corner{tile.sequence, tiles.transposed() ? zero : key, tiles.transposed() ? key : zero,
                                      tile.head_kv};
        b_.one_lane(
            [&] { tiles.load(cursor.acquire(b_.parameter(bytes, tiles.stage_bytes())), corner, ring.landed()); });
        cursor.advance();
      };
      load(keys.last_start);
      b_.loop(1, keys.steps, 1, [&](Value step) { load(keys.first_new - step * task_.config.tile.n); });
    });
  }

  const AttentionTask& task_;
  int live_;
  RegisterSplit registers_;
  ir::Builder b_;
  std::unique_ptr<AttentionTileScheduler> scheduler_;
  Units units_;
  Buffers buffers_;
};

void check(const AttentionTask& task, ShapeRules& rules) {
  const Config& config = task.config;
  const std::string_view objection = objection_of_specialised(task.problem, task.target);
  rules.require(objection.empty(), fmt::format("specialised attention needs {}. Use family=staged.", objection));
  rules.require(config.split_k == 1, "specialised attention does not split its keys. Use family=staged.");
  rules.require(config.schedule == Schedule::plain || (config.schedule == Schedule::pingpong && config.waves.m > 4),
                "specialised attention takes schedule=plain, or with two or three warpgroups pingpong.");
  rules.at_most("the waves along the keys", config.waves.n, 1);
  rules.multiple("the waves along the rows", config.waves.m, 4);
  rules.at_most("the waves along the rows", config.waves.m, 12);
  rules.require(
      config.tile.m == Slabs::kRows * config.waves.m && config.tile.k == task.problem.head_dim_v,
      fmt::format("specialised attention takes {} rows for each wave, and all of V's columns. Use tile={}x{}x{}.",
                  Slabs::kRows, Slabs::kRows * config.waves.m, config.tile.n, task.problem.head_dim_v));
  rules.multiple("the tile's keys", config.tile.n, kPanel);
  rules.at_most("the tile's keys", config.tile.n, 128);
  rules.multiple("the weights worked out ahead", config.ahead, 2);
  rules.at_most("the weights worked out ahead", config.ahead, config.tile.n / 2);
  rules.at_least("the number of stages", config.stages, 2);
  rules.at_most("the number of stages", config.stages, 8);
}

std::vector<ir::Precondition> preconditions(const AttentionTask& task) {
  const ir::Expr keys = ir::Expr::symbol("seq_kv");
  std::vector<ir::Precondition> all;
  all.push_back({"shape", 1 - keys, 0, "the number of keys missing for a tensor map", "Use family=staged."});
  // Or a whole tile of keys could not be loaded without some that no query sees.
  if (task.problem.window) {
    all.push_back({"shape", min(task.config.tile.n - 1, keys - 1), ir::Expr::symbol("window"),
                   "the window that the tile's keys need", "Use fewer keys in a tile, or family=staged."});
  }
  return all;
}

}  // namespace

std::string_view objection_of_specialised(const AttentionProblem& problem, const Target& target) {
  if (!target.can.tensor_copy || wgmma_of(target, problem.type(), kPanel) == nullptr)
    return "a copy engine and warpgroups";
  if (problem.bias || problem.score_scale) return "a problem without bias or score_scale";
  if (!AttentionProblem::is_ordinary(problem.scale_or_default())) return "a scale from 2^-64 to 2^64";
  if (problem.head_dim_v % 8 != 0) return "head_dim_v to be a multiple of 8";
  const std::map<std::string, Matrix> tensors = problem.tensors();
  for (const char* name : {"q", "k", "v", "o"}) {
    if (tensors.at(name).transposed || row_alignment(tensors.at(name)) < kFullAlignment)
      return "Q, K, V and O not to be transposed, and their rows to be aligned to 16 bytes";
  }
  return {};
}

constexpr KernelRecipe<AttentionTask> kSpecialisedAttentionRecipe = {
    .check = check,
    .declare = [](const AttentionTask& task) { return Specialised(task).declared(); },
    .build = [](const AttentionTask& task) { return Specialised(task).build(); },
    .preconditions = preconditions,
};

}  // namespace kw::recipe
