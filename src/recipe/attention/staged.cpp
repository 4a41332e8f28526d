// Staged attention. Every warp helps to copy tiles of K and V into a ring of stages, and keeps 16 or more rows of Q,
// their scores and their sums in registers. It takes any strides, masks and head sizes.
#include "recipe/attention/kernels.hpp"
#include "recipe/attention/key_tiles.hpp"
#include "recipe/attention/row_store.hpp"
#include "recipe/attention/softmax.hpp"
#include "tile/fragment.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Type;
using ir::Value;
using ir::Values;

const MatrixInstruction* instruction_of(const AttentionTask& task) {
  return task.target.instruction(MatrixScope::warp, task.problem.type(), task.problem.type(), task.config.mma);
}

class Staged {
 public:
  explicit Staged(const AttentionTask& task)
      : task_(task),
        config_(task.config),
        instruction_(*instruction_of(task)),
        fragments_(config_.tile.m / config_.waves.m / instruction_.m),
        depth_(round_up(static_cast<int>(task.problem.head_dim), instruction_.k)),
        b_(task.target, config_.waves.m),
        share_(b_, task),
        k_(b_, task, KeyTiles::Role::keys, instruction_.k),
        v_(b_, task, KeyTiles::Role::values, instruction_.k) {
    if (depth_ > (task.q.has_pairs(task.problem.head_dim) ? 192 : 96))
      parked_ = b_.shared("queries", int64_t{2} * config_.tile.m * depth_, 16);
    b_.note_registers(fragments_ * ((parked_ ? 16 : depth_ / 4) + (config_.tile.n + config_.tile.k) / 2 + 12) + 8 +
                      k_.registers() + v_.registers());
  }

  [[nodiscard]] const ir::Kernel& declared() const { return b_.declared(); }

  ir::Launch build() {
    join_kernel_chain(b_, task_.target);
    share_.find_keys();
    steps_ = share_.steps();
    lane_ = tile::lane_position(b_, instruction_.sum);
    for (int row = 0; row < 2 * fragments_; ++row)
      rows_.push_back(share_.row(b_.warp() * (16 * fragments_) + lane_.row + 8 * row));
    const int ahead = config_.stages - 1;
    for (int step = 0; step < ahead; ++step) copy(b_.integer(step));
    load_queries();
    tops_ = filled("tops", 2 * fragments_, kNoScore);
    weights_ = filled("weights", 2 * fragments_, 0);
    for (int i = 0; i < fragments_; ++i) sums_.push_back(filled("sums", config_.tile.k / 2, 0));

    b_.loop(steps_, [&](Value step) {
      if (asynchronous()) b_.copy_wait(ahead - 1);
      // After this, the step's stage has landed for everyone, and nobody still reads the stage of the step before.
      b_.sync_block();
      copy(step + ahead);
      attend(step % config_.stages, share_.first_key + step * share_.stride);
    });
    for (int row = 0; row < 2 * fragments_; ++row) store_row(row);
    return make_launch(b_, task_.target, share_.order());
  }

 private:
  [[nodiscard]] bool asynchronous() const { return k_.asynchronous() || v_.asynchronous(); }
  [[nodiscard]] float lift() const { return lift_for(task_.problem.type()); }

  Registers filled(const char* name, int count, float value) {
    const Registers array = b_.registers(name, Type::f32, count);
    array.fill(value);
    return array;
  }

  // The elements of a run of sum fragments that lie in the upper or the lower of a lane's rows, with their columns.
  template <typename Visit>
  void each_of_row(int half, int columns, const Visit& visit) const {
    const int each = instruction_.sum.elements();
    for (int index = 0; index < columns / instruction_.n * each; ++index) {
      const auto [row, column] = tile::element_position(instruction_.sum, index % each);
      if (row == 8 * half) visit(index, index / each * instruction_.n + column);
    }
  }

  void copy(Value step) {
    const ir::Slack slack{.if_raised = asynchronous() ? nullptr : "a tile past the last step is never read"};
    b_.when(with_slack(step < steps_, slack), [&] {
      const Value first_key = share_.first_key + step * share_.stride;
      k_.copy(step % config_.stages, share_, first_key);
      v_.copy(step % config_.stages, share_, first_key);
    });
    if (asynchronous()) b_.copy_commit();  // Even an empty group, which keeps the number in flight constant.
  }

  // Whether a lane's element, `across` from its first, lies within the head. Lanes lie two elements apart.
  [[nodiscard]] static Value within(Value exists, Value first, int across, int64_t dimension, int width) {
    if (dimension % width == 0 || (width >= dimension && across + 8 <= dimension)) return exists;
    return exists & with_slack(first + across < static_cast<int>(dimension), {.unit = 2});
  }

  // The fragment that is `deep` after column `start`. With no `start`, that is column 0.
  Values load_fragment(int fragment, Value start, int deep) {
    const int64_t dimension = task_.problem.head_dim;
    const int unit = task_.q.has_pairs(dimension) ? 2 : 1;
    const Value column = start.exists() ? start + lane_.column : lane_.column;
    Values words;
    for (int index = 0; index < instruction_.a.elements(); index += unit) {
      const auto [down, within_fragment] = tile::element_position(instruction_.a, index);
      const BlockShare::Row& row = rows_[fragment * 2 + down / 8];
      const int across = deep + within_fragment;
      const Value offset =
          task_.q.start_of(b_, share_.sequence, row.head) + task_.q.offset(b_, row.query, column + across);
      const Value wanted = start.exists() ? row.exists : within(row.exists, column, across, dimension, depth_);
      const Value loaded = across >= dimension
                               ? b_.integer(0)
                               : b_.load(b_.global(task_.q.tensor), offset, 2 * unit, Type::i32, wanted)[0];
      if (index % 2 == 0) {
        words.push_back(loaded);
      } else {
        words.back() = words.back() | loaded << 16;
      }
    }
    return words;
  }

  // Parking takes a loop, or the compiler would start every load at once and run out of registers.
  void load_queries() {
    constexpr int kTogether = 64;
    const int looped = parked_ ? static_cast<int>(task_.problem.head_dim) / kTogether * kTogether : 0;
    for (int fragment = 0; fragment < fragments_; ++fragment) {
      const auto park = [&](Value start, int deep, const Values& words) {
        b_.store(*parked_, parking(fragment, start.exists() ? start + deep : b_.integer(deep)), fragment_bytes(),
                 words);
      };
      if (looped > 0) {
        b_.loop(0, looped, kTogether, [&](Value start) {
          b_.note_loop_slack({.unit = kTogether});
          std::vector<Values> loaded;
          for (int deep = 0; deep < kTogether; deep += instruction_.k)
            loaded.push_back(load_fragment(fragment, start, deep));
          for (int i = 0; i < std::ssize(loaded); ++i) park(start, i * instruction_.k, loaded[i]);
        });
      }
      for (int deep = looped; deep < depth_; deep += instruction_.k) {
        queries_.push_back(load_fragment(fragment, {}, deep));
        if (parked_) park({}, deep, queries_.back());
      }
    }
  }

  [[nodiscard]] int fragment_bytes() const { return 4 * instruction_.words(instruction_.a); }

  [[nodiscard]] Value parking(int fragment, Value deep) const {
    const Value number = deep / instruction_.k + fragment * (depth_ / instruction_.k);
    return ((number * config_.waves.m + b_.warp()) * task_.target.warp_size + b_.lane()) * fragment_bytes();
  }

  Values queries(int fragment, int deep) {
    return parked_ ? b_.load(*parked_, parking(fragment, b_.integer(deep)), fragment_bytes(), Type::i32)
                   : queries_[(fragment * depth_ + deep) / instruction_.k];
  }

  // sums[fragment] += first(fragment, depth) x the stage's tile. Its fragments are read a few at a time.
  void multiply(const KeyTiles& second, Value stage, int columns, int depth, const std::vector<Registers>& sums,
                const std::function<Values(int, int)>& first) {
    constexpr int kTogether = 4;
    for (int deep = 0; deep < depth; deep += instruction_.k) {
      std::vector<Values> of_first(fragments_);
      for (int i = 0; i < fragments_; ++i) of_first[i] = first(i, deep);
      for (int column = 0; column < columns; column += kTogether * instruction_.n) {
        const int count = std::min(kTogether, (columns - column) / instruction_.n);
        const auto of_second = second.tiles().fragments(instruction_.b, stage, b_.integer(column), deep, count,
                                                        instruction_.n, task_.target.can.matrix_load);
        for (int pair = 0; pair < fragments_ * count; ++pair) {
          const int into = (column / instruction_.n + pair % count) * instruction_.sum.elements();
          b_.mma(instruction_, sums[pair / count], into, of_first[pair / count], of_second[pair % count]);
        }
      }
    }
  }

  // Turns one row's products into weights, and shrinks what it has summed to match them.
  void weigh_row(int row, Value first_key, const Registers& scores) {
    Value top = tops_.get(row);
    each_of_row(row % 2, config_.tile.n, [&](int index, int across) {
      const Value score = share_.score_of(rows_[row], first_key + lane_.column, across, scores.get(index));
      scores.set(index, score);
      top = max(top, score);
    });
    top = over_row(b_, top, ir::max);
    const Value shrink = weight_of(tops_.get(row), top);
    Value total = weights_.get(row) * shrink;
    each_of_row(row % 2, config_.tile.n, [&](int index, int /*across*/) {
      const Value weight = weight_of(scores.get(index), top, lift());
      scores.set(index, weight);
      total = total + weight;
    });
    tops_.set(row, top);
    weights_.set(row, total);
    const Registers& sums = sums_[row / 2];
    each_of_row(row % 2, config_.tile.k, [&](int index, int /*across*/) { sums.set(index, sums.get(index) * shrink); });
  }

  void attend(Value stage, Value first_key) {
    std::vector<Registers> scores(fragments_);
    for (Registers& array : scores) array = filled("scores", config_.tile.n / 2, 0);
    multiply(k_, stage, config_.tile.n, depth_, scores,
             [&](int fragment, int deep) { return queries(fragment, deep); });
    for (int row = 0; row < 2 * fragments_; ++row) weigh_row(row, first_key, scores[row / 2]);
    // The sums of one product lie in their lanes as the first operand of the next wants them.
    multiply(v_, stage, config_.tile.k, config_.tile.n, sums_, [&](int fragment, int deep) {
      Values words;
      for (int index = deep / 2; index < (deep + instruction_.k) / 2; index += 2)
        words.push_back(pack(task_.problem.type(), scores[fragment].get(index), scores[fragment].get(index + 1)));
      return words;
    });
  }

  void store_row(int number) {
    const BlockShare::Row& row = rows_[number];
    const Value total = over_row(b_, weights_.get(number), ir::operator+);
    const RowStore store(b_, task_, {share_.sequence, row.head, row.query, share_.part}, tops_.get(number), total);
    const Value first_column = share_.first_column + lane_.column;
    const Registers& sums = sums_[number / 2];
    store.store_weights(row.exists & equal(first_column, 0));
    each_of_row(number % 2, config_.tile.k, [&](int index, int across) {
      if (index % 2 != 0) return;
      store.store_pair(first_column + across, sums.get(index), sums.get(index + 1),
                       within(row.exists, first_column, across, round_up(task_.problem.head_dim_v, 2), config_.tile.k));
    });
  }

  const AttentionTask& task_;
  const Config& config_;
  const MatrixInstruction& instruction_;
  int fragments_;  // Of 16 rows, in each warp. A lane has two rows of each.
  int depth_;      // The head's dimension, padded with zeros.
  ir::Builder b_;
  BlockShare share_;
  KeyTiles k_;
  KeyTiles v_;
  Value steps_;
  tile::Position<Value> lane_;
  std::vector<BlockShare::Row> rows_;
  std::vector<Values> queries_;
  std::optional<ir::Shared> parked_;  // Where each lane keeps them instead, if the head is large.
  Registers tops_;
  Registers weights_;  // The lane's share of each row's sum of them.
  std::vector<Registers> sums_;
};

void check(const AttentionTask& task, ShapeRules& rules) {
  const Config& config = task.config;
  const MatrixInstruction* instruction = instruction_of(task);
  if (instruction == nullptr) {
    rules.require(false,
                  fmt::format("{} has no matrix instruction {}. Leave mma out.", task.target.name, quote(config.mma)));
    return;
  }
  rules.at_most("the waves along the keys", config.waves.n, 1);
  rules.multiple("the tile's rows", config.tile.m, config.waves.m * instruction->m);
  rules.multiple("the tile's keys", config.tile.n, instruction->k);
  rules.multiple("the tile's columns of V", config.tile.k, instruction->n);
  rules.at_most("the tile's columns of V", config.tile.k,
                round_up(static_cast<int>(task.problem.head_dim_v), instruction->n));
  rules.at_least("the number of stages", config.stages, 2);
  rules.at_most("the number of stages", config.stages, 8);
  rules.require(config.copy != tile::CopyMethod::async || task.target.can.async_copy,
                "this target has no asynchronous copy. Use copy=registers.");
}

}  // namespace

constexpr AttentionRecipe kStagedAttention = {check, [](const AttentionTask& task) { return Staged(task).declared(); },
                                              [](const AttentionTask& task) { return Staged(task).build(); }};

}  // namespace kw::recipe
