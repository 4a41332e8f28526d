// Skinny attention, for up to eight rows at a time. K and V go straight from global memory into the fragments of a
// matrix instruction, whole 128-byte lines at once. Each warp takes its own keys of every step, and never waits for
// another until they blend their results at the end. With reduce=block, the block takes the parts of a split in turn,
// keeps what each would have left in the workspace, and combines those itself.
//
// Lane (g, q) is place q of group g, where there are eight groups of four.
//  - Scores. Eight lanes read a line of one key, which thereby becomes two columns of the second operand: one for each
//    half of the line. Rows g and g + 8 of the first hold the matching halves of query row g. A lane's first and last
//    sum then add up to the product of row g with key q of those four.
//  - Sums. These are worked out transposed, with V as the first operand, so that no row of them is padding. The weights
//    already lie as the second operand wants them. A lane ends with eight columns of each line, for rows 2q and 2q + 1.
#include "recipe/attention/block_share.hpp"
#include "recipe/attention/combine.hpp"
#include "recipe/attention/row_store.hpp"
#include "recipe/attention/skinny/backend.hpp"
#include "recipe/attention/softmax.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Type;
using ir::Value;
using ir::Values;

constexpr int kRows = 8;
constexpr int kLine = 64;   // Elements.
constexpr int kVector = 8;  // That a lane loads at once, as four words.

const MatrixInstruction* instruction_of(const AttentionProblem& problem, const Target& target) {
  return target.instruction(MatrixScope::warp, problem.type(), problem.type(), "m16n8k16");
}

class Skinny {
 public:
  explicit Skinny(const AttentionTask& task)
      : task_(task),
        config_(task.config),
        instruction_(*instruction_of(task.problem, task.target)),
        warps_(config_.waves.n),
        keys_(config_.tile.n / warps_),
        k_{task.k, static_cast<int>(task.problem.head_dim)},
        v_{task.v, static_cast<int>(task.problem.head_dim_v)},
        pitch_(4 * (v_.lines() * kLine + 4)),
        b_(task.target, warps_),
        share_(b_, task),
        lift_(b_, task.problem),
        group_(b_.lane() / 4),
        place_(b_.lane() % 4),
        warp_sums_(b_.shared("warp_sums", int64_t{warps_} * kRows * pitch_, 16)),
        warp_weights_(b_.shared("warp_weights", int64_t{warps_} * kRows * 8, 8)) {
    const int live = (k_.lines() + v_.lines()) * keys_ + 16 * v_.lines();
    const bool parks = live + 8 * k_.lines() > 160;
    if (parks) parked_ = b_.shared("queries", int64_t{32} * k_.lines() * b_.declared().threads(), 16);
    if (parts() > 1) kept_ = b_.shared("parts", int64_t{parts()} * kRows * pitch_, 16);
    b_.note_registers(live + (parks ? 16 : 8 * k_.lines()));
  }

  [[nodiscard]] const ir::Kernel& declared() const { return b_.declared(); }

  ir::Launch build() {
    const bool keys_are_indirect = task_.kv_lens || task_.page_table;
    if (keys_are_indirect) join_kernel_chain(b_, task_.target);
    share_.find_keys(task_.page_table ? kKeysInARun : 1);
    row_ = share_.row(group_);
    const Value first = share_.first_key + b_.warp() * keys_;
    k_.begin(b_, "keys", keys_, group_ / 2, b_.lane() % 8);
    v_.begin(b_, "values", keys_, place_, group_);
    if (task_.page_table) pages_ = b_.registers("pages", Type::i32, keys_ / kKeysInARun);

    const Value query =
        task_.q.start_of(b_, share_.sequence, row_.head) + task_.q.offset(b_, row_.query, place_ * kVector);
    if (!keys_are_indirect) {
      prefetch(first);
      join_kernel_chain(b_, task_.target,
                        {query, starts_of(k_, places_from(first))[0], starts_of(v_, places_from(first))[0]});
    }

    row_ = share_.ready_to_score(row_);
    fetch_pages(first);
    const std::vector<Values> queries = load_queries(query);
    load(k_, first, places_from(first));
    load(v_, first, places_from(first));
    fetch_pages(after(first));
    for (int half = 0; parked_ && half < std::ssize(queries); ++half)
      b_.store(*parked_, parking(half), 16, queries[half]);
    weights_ = b_.registers("weights", Type::f32, 2);
    sums_ = b_.registers("sums", Type::f32, 16 * v_.lines());
    if (parts() > 1) {
      take_parts_in_turn(first, queries);
    } else {
      sum_keys(first, queries);
      publish();
      for_each_row([&](Value number, const BlockShare::Row& row) { store(row, blend_warps(number)); });
    }
    return share_.scheduler().launch();
  }

 private:
  static constexpr int kTop = 0;    // Of row g.
  static constexpr int kTotal = 1;  // This lane's share of its weights.

  [[nodiscard]] int parts() const { return config_.serial_parts(); }

  // The warp's next key, which after a part's last is the next part's first. After the very last it is past the end.
  [[nodiscard]] Value after(Value key) const {
    const Value next = key + share_.stride;
    if (parts() == 1) return next;
    const Value first = share_.first_key + b_.warp() * keys_;
    const Value part = (key - first) / config_.tile.n % parts() + 1;
    const Value starts_part =
        (next >= share_.seen.end) & with_slack(part < parts(), {.if_raised = "those keys are loaded and never used"});
    return select(starts_part, first + part * config_.tile.n, next);
  }

  void sum_keys(Value first, const std::vector<Values>& queries) {
    weights_.set(kTop, kNoScore);
    weights_.set(kTotal, 0.0F);
    sums_.fill(0.0F);
    b_.loop(first, share_.seen.end, share_.stride, [&](Value key) {
      b_.note_loop_slack({.if_raised = "a step with no keys changes nothing"});
      const Value next = after(key);
      const std::vector<BlockShare::Place> places = places_from(next);
      b_.when(next >= share_.seen.end, [&] { start_next_late(b_); });
      const Values products = multiply_keys(queries);
      load(k_, next, places);
      fetch_pages(after(next));
      multiply_values(weigh(key, products));
      load(v_, next, places);
    });
  }

  // A row of `kept_` is laid out as one of `warp_sums_`, and ends with the top and the total.
  void take_parts_in_turn(Value first, const std::vector<Values>& queries) {
    const int weights = 4 * kLine * v_.lines();
    const Value busy_parts = min(share_.steps(), parts());
    b_.loop(busy_parts, [&](Value part) {
      b_.note_loop_slack({.if_raised = "a part with no keys changes nothing"});
      sum_keys(first + part * config_.tile.n, queries);
      b_.sync_block();
      publish();
      for_each_row([&](Value number, const BlockShare::Row& /*row*/) {
        const Values all = blend_warps(number);
        const Value start = (part * kRows + number) * pitch_;
        b_.store(kept_, start + weights, 8, {all[0], all[1]}, equal(b_.lane(), 0));
        for (int line = 0; line < v_.lines(); ++line)
          b_.store(kept_, start + b_.lane() * 8 + 4 * line * kLine, 8, {all[2 + 2 * line], all[3 + 2 * line]});
      });
    });
    b_.sync_warp();
    for_each_row([&](Value number, const BlockShare::Row& row) {
      std::vector<Values> of_parts;
      for (int part = 0; part < parts(); ++part) {
        const Value start = (number + part * kRows) * pitch_;
        const Value wanted = busy_parts > part;
        Values& kept = of_parts.emplace_back(b_.load(kept_, start + weights, 8, Type::f32, wanted));
        kept[0] = select(wanted, kept[0], kNoScore);
        load_pairs(kept_, start, wanted, kept);
      }
      store(row, blend_in_its_order(b_, of_parts));
    });
  }

  // K or V: for each four keys and each line, a lane holds one vector.
  struct Stream {
    const HeadTensor& tensor;
    int dimension;
    Registers words;
    Value lane_key;  // Among the four.
    Value column;    // Within a line.

    void begin(ir::Builder& b, const char* name, int keys, Value key, Value vector) {
      words = b.registers(name, Type::i32, keys * lines());
      lane_key = key;
      column = vector * kVector;
    }
    [[nodiscard]] int lines() const { return ceil_div(dimension, kLine); }
    [[nodiscard]] int index(int four, int line, int word) const { return (four * lines() + line) * 4 + word; }
    [[nodiscard]] Value word(int four, int line, int number) const { return words.get(index(four, line, number)); }
  };

  [[nodiscard]] static Value within_head(Value wanted, Value column, int line, int dimension) {
    return (line + 1) * kLine <= dimension ? wanted : wanted & with_slack(column < dimension, {.unit = kVector});
  }

  // A lane asks for a line. L2 is coherent, so this is safe even if the previous kernel is still writing K or V.
  void prefetch(Value first) {
    const Value steps = min(b_.parameter("prefetch", ir::Expr::symbol(ir::kPrefetchSteps)), share_.steps());
    b_.loop(steps, [&](Value step) {
      for (const Stream* stream : {&k_, &v_}) {
        const HeadTensor& tensor = stream->tensor;
        for (int line = 0; line < keys_ * stream->lines(); line += 32) {
          const Value mine = (b_.lane() + line) / stream->lines();
          const Value key = first + step * share_.stride + mine;
          const Value offset = tensor.start_of(b_, share_.sequence, share_.head_kv) +
                               tensor.offset(b_, key, (b_.lane() + line) % stream->lines() * kLine);
          b_.prefetch(b_.global(tensor.tensor), offset, (mine < keys_) & (key < share_.seen.end));
        }
      }
    });
  }

  // A page's number is fetched a step before its keys are, and does not wait for the sequence's length.
  void fetch_pages(Value first) {
    if (!task_.page_table) return;
    const Value capacity = b_.parameter("seq_kv", ir::Expr::symbol("seq_kv"));
    for (int run = 0; run < pages_.size(); ++run) {
      const Value key = first + run * kKeysInARun;
      pages_.set(run, share_.fetch_page(key, key < capacity));
    }
  }

  [[nodiscard]] std::vector<BlockShare::Place> places_from(Value first) const {
    std::vector<BlockShare::Place> places(keys_ / kKeysInARun);
    for (int run = 0; run < std::ssize(places); ++run)
      places[run] = share_.place_of(first + run * kKeysInARun, task_.page_table ? pages_.get(run) : Value());
    return places;
  }

  // The offset of this lane's first vector, for each four keys.
  Values starts_of(const Stream& stream, const std::vector<BlockShare::Place>& places) {
    Values starts;
    for (int key = 0; key < keys_; key += 4) {
      const auto& [entry, row] = places[key / kKeysInARun];
      starts.push_back(stream.tensor.start_of(b_, entry, share_.head_kv) +
                       stream.tensor.offset(b_, row + stream.lane_key, stream.column) +
                       stream.tensor.offset(b_, b_.integer(key % kKeysInARun), b_.integer(0)));
    }
    return starts;
  }

  // A key that no row sees is not read, and becomes zeros.
  void load(const Stream& stream, Value first, const std::vector<BlockShare::Place>& places) {
    const Values starts = starts_of(stream, places);
    for (int four = 0; four < keys_ / 4; ++four) {
      Value wanted = share_.seen.end - first - stream.lane_key > 4 * four;
      if (task_.problem.window && task_.page_table)
        wanted = wanted & (share_.seen.first - first - stream.lane_key <= 4 * four);
      for (int line = 0; line < stream.lines(); ++line) {
        const Values loaded = b_.stream(b_.global(stream.tensor.tensor), starts[four] + line * kLine,
                                        within_head(wanted, stream.column + line * kLine, line, stream.dimension));
        for (int word = 0; word < 4; ++word) stream.words.set(stream.index(four, line, word), loaded[word]);
      }
    }
  }

  // A vector for each half of each line.
  std::vector<Values> load_queries(Value start) {
    std::vector<Values> halves;
    for (int half = 0; half < 2 * k_.lines(); ++half) {
      const Value column = place_ * kVector + half * (kLine / 2);
      const Value offset = start + half * (kLine / 2);
      halves.push_back(b_.load(b_.global(task_.q.tensor), offset, 16, Type::i32,
                               within_head(row_.exists, column, half / 2, k_.dimension)));
    }
    return halves;
  }

  [[nodiscard]] Value parking(int half) const { return (b_.warp() * 32 + b_.lane() + half * warps_ * 32) * 16; }

  // Row g with key q of each four.
  Values multiply_keys(const std::vector<Values>& queries) {
    const Registers halves = b_.registers("halves", Type::f32, keys_);
    halves.fill(0.0F);
    const auto half = [&](int number) {
      return parked_ ? b_.load(*parked_, parking(number), 16, Type::i32) : queries[number];
    };
    for (int line = 0; line < k_.lines(); ++line) {
      const Values front = half(2 * line);
      const Values back = half(2 * line + 1);
      for (const int word : {0, 2}) {
        for (int four = 0; four < keys_ / 4; ++four) {
          b_.mma(instruction_, halves, 4 * four, {front[word], back[word], front[word + 1], back[word + 1]},
                 {k_.word(four, line, word), k_.word(four, line, word + 1)});
        }
      }
    }
    Values products;
    for (int first = 0; first < keys_; first += 4) products.push_back(halves.get(first) + halves.get(first + 3));
    return products;
  }

  // Gives the weights, in pairs, and shrinks the sums to match them.
  Values weigh(Value key, Values scores) {
    Value top = weights_.get(kTop);
    for (int four = 0; four < std::ssize(scores); ++four) {
      scores[four] = share_.score_of(row_, key + place_, 4 * four, scores[four]);
      top = max(top, scores[four]);
    }
    top = over_row(b_, top, ir::max);
    const Value shrink = weight_of(weights_.get(kTop), top);
    Value total = weights_.get(kTotal) * shrink;
    Values pairs;
    for (size_t four = 0; four < scores.size(); four += 2) {
      const Value low = weight_of(scores[four], top, lift_);
      const Value high = weight_of(scores[four + 1], top, lift_);
      total = total + (low + high);
      pairs.push_back(pack(task_.problem.type(), low, high));
    }
    weights_.set(kTop, top);
    weights_.set(kTotal, total);
    for (const int odd : {0, 1}) {
      const Value of_row = b_.exchange(shrink, b_.lane() ^ (place_ * 2 + odd) * 4);
      for (int index = odd; index < sums_.size(); index += 2) sums_.set(index, sums_.get(index) * of_row);
    }
    return pairs;
  }

  // The two columns in a word of V become rows g and g + 8 of the first operand.
  void multiply_values(const Values& pairs) {
    constexpr int kLow = 0xffff;
    for (int run = 0; run < keys_ / kKeysInARun; ++run) {
      for (int word = 0; word < 4 * v_.lines(); ++word) {
        Values fragment;
        for (const int four : {4 * run, 4 * run + 2}) {
          const Value first = v_.word(four, word / 4, word % 4);
          const Value second = v_.word(four + 1, word / 4, word % 4);
          fragment.insert(fragment.end(), {(first & kLow) | second << 16, first >> 16 | (second & ~kLow)});
        }
        b_.mma(instruction_, sums_, 4 * word, fragment, {pairs[size_t{2} * run], pairs[size_t{2} * run + 1]});
      }
    }
  }

  void publish() {
    const Value total = over_row(b_, weights_.get(kTotal), ir::operator+);
    b_.store(warp_weights_, (b_.warp() * kRows + group_) * 8, 8, {weights_.get(kTop), total}, equal(place_, 0));
    for (const int odd : {0, 1}) {
      const Value start = (b_.warp() * kRows + place_ * 2 + odd) * pitch_ + group_ * (4 * kVector);
      for (int word = 0; word < 4 * v_.lines(); word += 2) {
        const int index = 4 * word + odd;
        b_.store(warp_sums_, start + 4 * (word / 4 * kLine + word % 4 * 2), 16,
                 {sums_.get(index), sums_.get(index + 2), sums_.get(index + 4), sums_.get(index + 6)});
      }
    }
    b_.sync_block();
  }

  // Each warp takes its share of those that exist.
  void for_each_row(const std::function<void(Value number, const BlockShare::Row& row)>& body) {
    for (int first = 0; first < kRows; first += warps_) {
      const Value number = b_.warp() + first;
      const BlockShare::Row row = share_.row(number);
      b_.when(row.exists, [&] { body(number, row); });
    }
  }

  // A lane takes a pair of columns of each line.
  void load_pairs(ir::Shared from, Value start, Value wanted, Values& into) {
    for (int line = 0; line < v_.lines(); ++line)
      std::ranges::copy(b_.load(from, start + b_.lane() * 8 + 4 * line * kLine, 8, Type::f32, wanted),
                        std::back_inserter(into));
  }

  Values blend_warps(Value number) {
    std::vector<Values> of_warps;
    for (int warp = 0; warp < warps_; ++warp) {
      const Value slot = number + warp * kRows;
      load_pairs(warp_sums_, slot * pitch_, {}, of_warps.emplace_back(b_.load(warp_weights_, slot * 8, 8, Type::f32)));
    }
    return blend(of_warps);
  }

  void store(const BlockShare::Row& row, const Values& all) {
    const RowStore store(b_, task_, {share_.sequence, row.head, row.query, share_.part}, all[0], all[1]);
    store.store_weights(equal(b_.lane(), 0));
    for (int line = 0; line < v_.lines(); ++line) {
      const Value column = b_.lane() * 2 + line * kLine;
      store.store_pair(column, all[2 + 2 * line], all[3 + 2 * line],
                       within_head(b_.truth(true), column, line, v_.dimension));
    }
  }

  const AttentionTask& task_;
  const Config& config_;
  const MatrixInstruction& instruction_;
  int warps_;
  int keys_;  // Of a warp, in each step.
  Stream k_;
  Stream v_;
  int pitch_;  // Of a row of sums in shared memory, in bytes.
  ir::Builder b_;
  BlockShare share_;
  Lift lift_;
  Value group_;
  Value place_;
  ir::Shared warp_sums_;
  ir::Shared warp_weights_;
  std::optional<ir::Shared> parked_;  // Where each lane keeps its part of Q, if registers are short.
  ir::Shared kept_;                   // With reduce=block: each part's results.
  BlockShare::Row row_;
  Registers pages_;
  Registers weights_;
  Registers sums_;
};

void check(const AttentionTask& task, ShapeRules& rules) {
  const Config& config = task.config;
  const std::string_view objection = objection_of_skinny(task.problem, task.target);
  rules.require(objection.empty(), fmt::format("skinny attention needs {}. Use family=staged.", objection));
  rules.require(config.tile.m == kRows && config.tile.k == task.problem.head_dim_v,
                fmt::format("skinny attention takes {0} rows and all of V's columns. Use tile={0}x{1}x{2}.", kRows,
                            config.tile.n, task.problem.head_dim_v));
  rules.at_most("the waves along the rows", config.waves.m, 1);
  rules.require(kRows % config.waves.n == 0,
                fmt::format("there are {} waves along the keys. Use 1, 2, 4 or 8.", config.waves.n));
  rules.multiple("the tile's keys", config.tile.n, config.waves.n * kKeysInARun);
  rules.at_most("with reduce=block, split_k", config.serial_parts(), kPartsTogether);
  rules.require(config.stages == Config{}.stages, "skinny attention has no stages. Leave them out.");
}

std::vector<ir::Precondition> preconditions(const AttentionTask& task) {
  if (!task.problem.paged()) return {};
  return {{"shape", ir::Expr::symbol("page_size") % kKeysInARun, 0, fmt::format("page_size modulo {}", kKeysInARun),
           "Use family=staged."}};
}

}  // namespace

std::string_view objection_of_skinny(const AttentionProblem& problem, const Target& target) {
  if (instruction_of(problem, target) == nullptr) return "the matrix instruction m16n8k16";
  const std::map<std::string, Matrix> tensors = problem.tensors();
  for (const char* name : {"q", "k", "v"}) {
    if (tensors.at(name).transposed || whole_bytes(tensors.at(name)) < kFullAlignment)
      return "the rows of Q, K and V to be whole, aligned runs of 16 bytes";
  }
  return {};
}

constexpr KernelRecipe<AttentionTask> kSkinnyAttentionRecipe = {
    .check = check,
    .declare = [](const AttentionTask& task) { return Skinny(task).declared(); },
    .build = [](const AttentionTask& task) { return Skinny(task).build(); },
    .preconditions = preconditions,
};

}  // namespace kw::recipe
