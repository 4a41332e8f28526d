// The staged GEMM on wavefronts: three main loops around one ring, and the rules of its configs.
//
// With local prefetch a slice of K is multiplied in quarters, each a half of A's fragments by a half of W's. Meanwhile
// one half is read into registers that an earlier quarter has spent. So the prefetch takes no registers of its own.
//
// In ping-pong a step has two barriers, and half of the waves run one barrier behind the others. Each SIMD has a wave
// of either half, so one of them multiplies while the other reads and copies.
#include <ranges>

#include "recipe/gemm/amd/backend.hpp"
#include "recipe/gemm/amd/wave_decoder.hpp"
#include "recipe/gemm/amd/wave_ring.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Type;
using ir::Value;
using ir::Values;
using tile::CopyMethod;

constexpr int kSimds = 4;   // A block's waves are dealt to them in turn.
constexpr int kBank = 256;  // The registers that an instruction can name.

class WaveStaged {
 public:
  explicit WaveStaged(const GemmTask& task)
      : task_(task),
        config_(task.config),
        instruction_(*wave_instruction(task.target, task.arithmetic, config_.mma)),
        b_(task.target, config_.waves.count()),
        scheduler_(task.make_scheduler(b_, task, {})),
        ring_(b_, task, instruction_),
        a_(ring_.input(Side::a)),
        w_(ring_.input(Side::w)),
        sums_(b_, task, instruction_, a_.fragments(), w_.fragments()) {
    int live = sums_.count() + (config_.schedule == Schedule::pingpong ? a_.slices() : 1) * words_of_a_slice();
    if (task.arithmetic.decodes_w) live += w_.fragments() * a_.data_words();
    b_.note_registers(live + 16 + ring_.registers());
  }

  [[nodiscard]] const ir::Kernel& declared() const { return b_.declared(); }

  ir::Launch build() {
    work_ = scheduler_->locate(scheduler_->first());
    ring_.begin(work_);
    sums_.begin();
    if (task_.arithmetic.scaling != BlockScaling::floats) b_.settle(sums_.registers());
    if (config_.schedule == Schedule::pingpong) {
      loop_in_ping_pong();
    } else {
      config_.local_prefetch != 0 ? loop_with_prefetch() : loop_plainly();
    }
    ring_.end();
    sums_.store(work_, a_.start_of_wave(), w_.start_of_wave());
    return scheduler_->launch();
  }

 private:
  struct Slice {
    WaveFragments a;
    WaveFragments w;
  };

  [[nodiscard]] int words_of_a_slice() const { return a_.fragments() * a_.words() + w_.fragments() * w_.words(); }

  // In a short step, keeping track of the stage is a good part of all instructions. A pair of steps has no need to.
  [[nodiscard]] bool goes_in_pairs() const {
    const int instructions = a_.fragments() * w_.fragments() * config_.tile.k / instruction_.k;
    return config_.local_prefetch != 0 && config_.stages == 2 && instructions <= 32;
  }

  void each_step(const ir::Builder::LoopBody& body) {
    const bool ends_in_zeros = !task_.whole_steps && config_.split_k == 1;
    const bool even = goes_in_pairs() && config_.split_k == 1 && task_.depth_multiple % (2 * config_.tile.k) == 0;
    const ir::Slack slack = {.unit = even ? 2 : 1,
                             .if_raised = ends_in_zeros ? "past the end of K come zeros" : nullptr};
    b_.loop(0, work_.steps, goes_in_pairs() ? 2 : 1, [&](Value step) {
      b_.note_loop_slack(slack);
      if (!goes_in_pairs()) return body(step);
      ring_.assume_stage(0);
      body(step);
      if (even) return body(step + 1);
      b_.when(with_slack(step + 1 < work_.steps, slack), [&] { body(step + 1); });
    });
  }

  void loop_plainly() {
    each_step([&](Value step) {
      ring_.turn(step);
      for (int slice = 0; slice < a_.slices(); ++slice) multiply(read(step, slice));
    });
  }

  // The late half reads a stage one barrier after the early half, and awaits its share of the next one in time for
  // them.
  void loop_in_ping_pong() {
    const auto wait_in_half = [&](int half) { b_.when(equal(b_.warp() / kSimds, half), [&] { b_.sync_block(); }); };
    ring_.meet(false);
    wait_in_half(1);
    each_step([&](Value step) {
      ring_.advance(step);
      std::vector<Slice> all;
      all.reserve(a_.slices());
      for (int slice = 0; slice < a_.slices(); ++slice) all.push_back(read(step, slice));
      ring_.start_copies();
      ring_.meet(true);
      for (const Slice& slice : all) multiply(slice);
      b_.sync_block();
    });
    wait_in_half(0);
  }

  void loop_with_prefetch() {
    ring_.turn(b_.integer(0), false);
    ring_.start_copies();
    Slice first;
    first.a = read_half(Side::a, b_.integer(0), 0, 0);
    first.w = read_half(Side::w, b_.integer(0), 0, 0);
    const int rows = a_.first_of_half(1);
    const int columns = w_.first_of_half(1);
    const int word_count = rows * a_.data_words() + columns * w_.data_words();
    const Registers words = a_.data_words() % 4 == 0 ? b_.vectors("first_slice", ceil_div(word_count, 4))
                                                     : b_.registers("first_slice", Type::i32, word_count);
    const int scale_count = rows * a_.scale_words() + columns * w_.scale_words();
    const Type scale_type = task_.arithmetic.scaling == BlockScaling::floats ? Type::f32 : Type::i32;
    const Registers scales = scale_count == 0 ? Registers() : b_.registers("first_scales", scale_type, scale_count);
    const auto each_value = [&](const std::function<void(const Registers&, int, Value&)>& visit) {
      int word = 0;
      int scale = 0;
      for (WaveFragments* fragments : {&first.a, &first.w}) {
        for (WaveFragment& fragment : *fragments) {
          for (Value& value : fragment.data) visit(words, word++, value);
          for (Value& value : fragment.scales) visit(scales, scale++, value);
        }
      }
    };
    const auto keep = [](const Registers& in, int index, Value& value) { in.set(index, value); };
    each_value(keep);
    each_step([&](Value step) {
      each_value([](const Registers& in, int index, Value& value) { value = in.get(index); });
      ring_.turn_second_half(step);
      for (int slice = 0; slice < a_.slices(); ++slice) first = multiply_in_quarters(step, slice, first);
      each_value(keep);
    });
  }

  // Takes the first halves of a slice, and gives those of the next.
  Slice multiply_in_quarters(Value step, int slice, const Slice& first) {
    const int row = a_.first_of_half(1);
    const int column = w_.first_of_half(1);
    Slice second;
    second.w = read_half(Side::w, step, slice, 1);
    const WaveFragments first_w = decoded(awaited(first.w));
    multiply(0, first.a, 0, first_w, 2);
    second.a = read_half(Side::a, step, slice, 1);
    second.w = decoded(awaited(second.w));
    multiply(0, first.a, column, second.w, 1);
    b_.keep_order();

    if (++slice == a_.slices()) {
      step = step + 1;
      slice = 0;
      ring_.turn(step);
    }
    Slice next;
    next.a = read_half(Side::a, step, slice, 0);
    second.a = awaited(second.a);
    multiply(row, second.a, 0, first_w, 2);
    next.w = read_half(Side::w, step, slice, 0);
    multiply(row, second.a, column, second.w, 1);
    b_.keep_order();
    return next;
  }

  Slice read(Value step, int slice) {
    Slice read;
    read.w = ring_.read(Side::w, step, slice, 0, w_.fragments());
    read.a = ring_.read(Side::a, step, slice, 0, a_.fragments());
    return read;
  }

  WaveFragments read_half(Side side, Value step, int slice, int half) {
    const WaveInput& input = ring_.input(side);
    b_.keep_order();
    WaveFragments read = ring_.read(side, step, slice, input.first_of_half(half), input.first_of_half(half + 1));
    b_.keep_order();
    return read;
  }

  // Reads land in order, so the compiler then waits once, for the last, and not for each fragment. Where a thread has
  // several banks of registers, this also keeps the fragments in the first, apart from the sums.
  WaveFragments awaited(WaveFragments read) {
    if (read.empty() || read.back().data.size() % 4 != 0) return read;
    std::vector<Values::iterator> vectors;
    for (WaveFragment& fragment : read | std::views::reverse) {
      for (auto end = fragment.data.end(); end != fragment.data.begin(); end -= 4) vectors.push_back(end - 4);
    }
    if (task_.target.max_registers <= 2 * kBank || words_of_a_slice() > kBank) vectors.resize(1);
    const Registers landed = b_.vectors("landed", static_cast<int>(vectors.size()));
    for (int i = 0; i < landed.size(); ++i) landed.set(i, vectors[i / 4][i % 4]);
    b_.settle(landed);
    for (int i = 0; i < landed.size(); ++i) vectors[i / 4][i % 4] = landed.get(i);
    b_.keep_order();
    return read;
  }

  [[nodiscard]] WaveFragments decoded(const WaveFragments& w) const {
    if (!task_.arithmetic.decodes_w) return w;
    WaveFragments all;
    for (const WaveFragment& codes : w) {
      WaveFragment& pairs = all.emplace_back();
      for (size_t word = 0; word < codes.data.size(); ++word)
        std::ranges::copy(decoded_word(task_.arithmetic, codes.data[word], codes.scales[word]),
                          std::back_inserter(pairs.data));
    }
    return all;
  }

  // The ring's copies start among the rows. So many calls, this one included, are left to share them.
  void multiply(int first_row, const WaveFragments& a, int first_column, const WaveFragments& w, int calls) {
    const auto rows = static_cast<int>(a.size());
    for (int row = 0; row < rows; ++row) {
      if (!w.empty()) sums_.multiply_row(first_row + row, a[row], w, first_column);
      ring_.start_copies(calls * rows - row);
    }
    if (calls == 1) ring_.start_copies();
  }

  void multiply(const Slice& slice) { multiply(0, slice.a, 0, decoded(slice.w), 1); }

  const GemmTask& task_;
  const Config& config_;
  const MatrixInstruction& instruction_;
  ir::Builder b_;
  std::unique_ptr<TileScheduler> scheduler_;
  WaveRing ring_;
  const WaveInput& a_;
  const WaveInput& w_;
  WaveSums sums_;
  Work work_;
};

void check_mover(const GemmTask& task, ShapeRules& rules) {
  rules.require(task.target.can.tile_mover,
                fmt::format("{} has no tensor data mover. Leave copy out.", task.target.name));
  rules.multiple("the padding", task.config.pad, 16);
  for (const Side side : {Side::a, Side::w}) {
    for (const auto& [layout, shape] : panels_of(task, side)) {
      rules.at_most("the elements in a row that the mover copies", shape.row_bytes / bytes_of(layout.tensor.type),
                    0xffff);
      if (shape.iterate) rules.at_most("the rows of a copy, with tdm_iterate=1,", shape.rows_of_a_piece(), 256);
      rules.require(shape.pad == 0 || shape.iterate ||
                        (std::has_single_bit<unsigned>(shape.row_bytes) && shape.row_bytes <= 1024),
                    fmt::format("a row has {} bytes, and the mover pads only after a power of two up to 1024. Use "
                                "tdm_iterate=1 or pad=0.",
                                shape.row_bytes));
    }
  }
}

void check(const GemmTask& task, ShapeRules& rules) {
  const Config& config = task.config;
  const MatrixInstruction* instruction = wave_instruction(task.target, task.arithmetic, config.mma);
  if (instruction == nullptr) {
    rules.require(false, fmt::format("{} has no matrix instruction {} for these types. Leave mma out.",
                                     task.target.name, quote(config.mma)));
    return;
  }
  rules.multiple("the tile's M", config.tile.m, instruction->m);
  rules.multiple("the tile's N", config.tile.n, instruction->m);
  rules.multiple("the tile's K", config.tile.k, slice_depth(task.target, task.arithmetic, *instruction, config.tile.k));
  if (task.arithmetic.decodes_w) rules.multiple("the tile's K", config.tile.k, Band::kPieceDepth);
  if (const auto scales = layout_of_scales(task, Side::w); scales && scales->span % config.tile.k != 0)
    rules.multiple("the tile's K", config.tile.k, scales->span);
  rules.at_least("the number of stages", config.stages, 2);
  rules.at_most("the number of stages", config.stages, 8);
  rules.require(!config.adds_parts_itself(), "the staged family splits K only with reduce=workspace.");
  rules.require(config.schedule != Schedule::defer && config.schedule != Schedule::drain,
                "the staged family takes schedule=plain, interleaved or pingpong.");
  rules.require(
      config.schedule != Schedule::pingpong || (config.waves.count() == 2 * kSimds && config.local_prefetch == 0),
      "schedule=pingpong needs two waves on each SIMD, which hide each other's reads. Use 8 waves and "
      "local_prefetch=0.");
  rules.require(
      instruction->m == kFragmentRows || !task.arithmetic.decodes_w,
      fmt::format("4-bit weights are decoded for instructions of 16 x 16, and not for {}. Leave mma out.", config.mma));
  rules.require(config.copy != CopyMethod::direct || task.target.can.direct_bytes > 0,
                fmt::format("{} cannot load straight into shared memory. Leave copy out.", task.target.name));
  if (rules.first_broken()) return;
  if (config.copy == CopyMethod::tdm) check_mover(task, rules);
  if (config.copy != CopyMethod::buffer)
    rules.at_most("the number of copies that a wave has in flight", most_copies_in_flight(task), 63);
}

// What its 32-bit offsets assume of the sizes.
std::vector<ir::Precondition> limits_of_panels(const GemmTask& task) {
  std::vector<ir::Precondition> limits;
  for (const Side side : {Side::a, Side::w}) {
    for (const auto& [layout, shape] : panels_of(task, side)) {
      const ir::Tensor& tensor = layout.tensor;
      limits.push_back({"index_range", tensor.columns, kMaxExtent,
                        fmt::format("the length of a row of {}", tensor.name), "Run the problem in parts."});
      if (shape.method == CopyMethod::tdm) continue;
      limits.push_back({"stride", tensor.leading * bytes_of(tensor.type) * shape.copied_rows(), 0x7fff0000,
                        fmt::format("the span of a tile of {} in bytes", tensor.name),
                        "Use a smaller tile, or rows that lie closer."});
      if (shape.steps_down) continue;
      // The rest is for the steps past the last.
      limits.push_back({"index_range", tensor.columns * bytes_of(tensor.type), ir::kMostShiftBytes / 2,
                        fmt::format("the bytes of a row of {}", tensor.name), "Run the problem in parts."});
    }
  }
  return limits;
}

}  // namespace

constexpr GemmKernel kWaveStaged = {
    .name = "staged family",
    .recipe = {.check = check,
               .declare = [](const GemmTask& task) { return WaveStaged(task).declared(); },
               .build = [](const GemmTask& task) { return WaveStaged(task).build(); },
               .preconditions = limits_of_panels},
};

}  // namespace kw::recipe
