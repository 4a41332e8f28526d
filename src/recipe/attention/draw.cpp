#include "recipe/attention/draw.hpp"

#include "recipe/attention/key_ring.hpp"
#include "recipe/common/dice.hpp"

namespace kw::recipe {
namespace {

// Heads lie one after another, or side by side in each row.
Storage draw_layout(Dice& dice, DataType type, int64_t heads, int64_t outer, int64_t inner, bool aligned, bool plain) {
  Storage storage{.type = type, .transposed = !plain && dice.one_in(5)};
  const int64_t rows = storage.transposed ? inner : outer;
  const int64_t columns = storage.transposed ? outer : inner;
  const int64_t run = round_up(columns + dice.among({0, 0, dice.between(1, 9)}), aligned ? 8 : 1);
  const bool side_by_side = !storage.transposed && dice.one_in(3);
  storage.leading = side_by_side ? run * heads : run;
  storage.head_stride = side_by_side ? run : run * rows;
  storage.batch_stride = run * rows * heads + dice.among({0, 8});
  if (!aligned && dice.one_in(5)) storage.alignment = std::max(bytes_of(type), dice.among({2, 4, 8}));
  return storage;
}

std::optional<Storage> draw_scores(Dice& dice, const AttentionProblem& problem) {
  if (!dice.one_in(5)) return std::nullopt;
  Storage storage{.type = dice.among({problem.type(), DataType::f32}), .transposed = dice.one_in(4)};
  for (std::optional<int64_t>* stride : {&storage.leading, &storage.head_stride, &storage.batch_stride}) {
    if (dice.one_in(3)) *stride = 0;
  }
  return storage;
}

AttentionProblem draw_problem(Dice& dice, Family family) {
  const bool plain = family != Family::staged && !dice.one_in(12);  // Or the family is likely to refuse it.
  const bool bare = plain && family == Family::specialised;
  const bool huge = dice.one_in(8);
  const auto length = [&] {
    if (huge) return dice.among({1, dice.between(1, 5000), dice.between(1, 70000)});
    return dice.one_in(50) ? 0 : dice.among({1, dice.between(1, 20), dice.between(1, 150), 16 * dice.between(1, 8)});
  };
  const auto dimension = [&] {
    if (plain) return dice.among({64, 128, 8 * dice.between(1, 32)});
    return dice.among({32, 64, 64, 128, dice.between(1, 100), 8 * dice.between(1, dice.among({16, 64}))});
  };
  AttentionProblem problem{.batch = dice.between(1, huge ? 40 : 3),
                           .heads_kv = dice.between(1, huge ? 8 : 2),
                           .seq_q = length(),
                           .seq_kv = length(),
                           .head_dim = dimension()};
  problem.heads_q = problem.heads_kv * dice.among({1, 1, 2, 4, 7});
  problem.head_dim_v = dice.one_in(3) ? dimension() : problem.head_dim;
  problem.causal = dice.among({Causal::none, Causal::bottom_right, Causal::top_left});
  if (dice.one_in(4)) problem.window = dice.between(bare ? 60 : 0, bare ? 200 : 90);
  problem.lse = dice.one_in(2);
  problem.kv_lens = dice.one_in(3);
  problem.page_size = !bare && dice.one_in(4) ? dice.among({1, 16, 24, 256}) : 0;
  problem.pages = problem.paged() ? problem.batch * problem.pages_of_a_sequence() + 2 : 0;
  if (!bare) problem.split_kv = dice.among({0, 0, 1, dice.between(2, 9), huge ? 128 : 2});

  const DataType type = dice.among({DataType::bf16, DataType::f16});
  const bool aligned = plain || dice.one_in(2);
  const int64_t keys = problem.paged() ? problem.page_size : problem.seq_kv;
  problem.q = draw_layout(dice, type, problem.heads_q, problem.seq_q, problem.head_dim, aligned, plain);
  problem.k = draw_layout(dice, type, problem.heads_kv, keys, problem.head_dim, aligned, plain);
  problem.v = draw_layout(dice, type, problem.heads_kv, keys, problem.head_dim_v, aligned, plain);
  problem.o = draw_layout(dice, type, problem.heads_q, problem.seq_q, problem.head_dim_v, aligned, plain);
  if (!bare) problem.score_scale = draw_scores(dice, problem);
  if (!bare) problem.bias = draw_scores(dice, problem);
  validate(problem);
  return problem;
}

Config draw_staged(Dice& dice, const AttentionProblem& problem) {
  Config config{.waves = {dice.between(1, 4), 1},
                .stages = dice.among({2, 2, 3, 4}),
                .copy = dice.one_in(6) ? tile::CopyMethod::registers : tile::CopyMethod::async,
                .mma = dice.among({"m16n8k16", "m16n8k16", "m16n8k8"})};
  const auto chunks = static_cast<int>(ceil_div(problem.head_dim_v, dice.among({128, 128, 48})));
  config.tile = {16 * config.waves.m * dice.among({1, 1, 1, 2}), 16 * dice.between(1, 4),
                 round_up(ceil_div(static_cast<int>(problem.head_dim_v), chunks), 8)};
  return config;
}

Config draw_on_wavefronts(Dice& dice, const AttentionProblem& problem, const Target& target) {
  const MatrixInstruction* shallow = staged_instruction(target, problem.type(), "m16n16k16");
  const RowLayout layout(target,
                         dice.one_in(4) && shallow != nullptr ? *shallow : *staged_instruction(target, problem.type()));
  Config config{.waves = {dice.among({1, 2, 3, 4, 4, 8}), 1},
                .stages = dice.between(1, 2),
                .copy = tile::CopyMethod::buffer,
                .mma = layout.instruction.name};
  const auto chunks = static_cast<int>(ceil_div(problem.head_dim_v, dice.among({128, 128, 48})));
  config.tile = {16 * config.waves.m * dice.among({1, 1, 1, 2}), layout.slab * dice.among({1, 1, 2, 2, 3}),
                 round_up(ceil_div(static_cast<int>(problem.head_dim_v), chunks), 16)};
  const std::optional<tile::CopyMethod> direct = direct_copy_of(target);
  if (!direct || !can_be_copied_directly(problem) || dice.one_in(4)) return config;
  config.copy = *direct;
  config.stages = dice.between(2, 4);
  config.tile.k = round_up(config.tile.k, 32);
  return config;
}

Config draw_skinny(Dice& dice, int columns) {
  const int warps = dice.among({1, 2, 4, 8});
  return {.family = Family::skinny,
          .tile = {8, 16 * warps * dice.among({1, 1, 2, 3}), columns},
          .waves = {1, warps},
          .prefetch = dice.between(0, 4)};
}

Config draw_specialised(Dice& dice, int columns) {
  const int groups = dice.among({1, 2, 2, 3});
  return {.family = Family::specialised,
          .tile = {64 * groups, dice.among({64, 128}), columns},
          .waves = {4 * groups, 1},
          .stages = dice.among({2, 2, 3, 4}),
          .schedule = groups > 1 && dice.one_in(2) ? Schedule::pingpong : Schedule::plain,
          .ahead = dice.among({0, 2 * dice.between(1, 16)}),
          .group_m = dice.among({1, 2, 3, kAllRows})};
}

}  // namespace

AttentionDraw draw_attention(uint64_t seed, uint64_t number, const Target& target) {
  Dice dice(seed, number);
  const bool amd = target.can.wavefronts;
  const Family family =
      amd ? Family::staged : dice.among({Family::specialised, Family::skinny, Family::staged, Family::staged});
  const AttentionProblem problem = draw_problem(dice, family);
  const auto columns = static_cast<int>(problem.head_dim_v);
  Config config;
  if (amd) {
    config = draw_on_wavefronts(dice, problem, target);
  } else {
    config = family == Family::staged ? draw_staged(dice, problem)
                                      : (family == Family::skinny ? draw_skinny : draw_specialised)(dice, columns);
    config.overlap = dice.among({Overlap::early, Overlap::late, Overlap::off});
  }
  if (family != Family::specialised) config.split_k = dice.among({1, 1, 3});
  if (problem.split_kv > 0) config.split_k = problem.split_kv;
  if (config.split_k > 1) config.reduce = Reduce::workspace;
  return {problem, config};
}

}  // namespace kw::recipe
