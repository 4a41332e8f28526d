#include "recipe/gemm/draw.hpp"

#include <random>

#include "recipe/gemm/plan.hpp"

namespace kw::recipe {
namespace {

// The standard fixes this engine's output, but not that of its distributions. Each draw has a statement of its own,
// or a place in a braced list, since the order of function arguments is not fixed either.
class Dice {
 public:
  Dice(uint64_t seed, uint64_t number) : seeds_{seed, seed >> 32, number}, engine_(seeds_) {}

  int between(int least, int most) { return least + static_cast<int>(engine_() % (most - least + 1)); }
  bool one_in(int cases) { return between(1, cases) == 1; }

  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[between(1, static_cast<int>(choices.size())) - 1];
  }

 private:
  std::seed_seq seeds_;
  std::mt19937_64 engine_;
};

int64_t draw_extent(Dice& dice, bool huge, int most) {
  if (huge) return dice.among({dice.between(1, 300), dice.between(1, 20000), 8 * dice.between(1, 40000)});
  if (dice.one_in(60)) return 0;
  return dice.among(
      {dice.between(1, 20), dice.between(1, most), 8 * dice.between(1, most / 8), 64 * dice.between(1, most / 64)});
}

void draw_layout(Dice& dice, Storage& storage, int64_t outer, int64_t inner, bool input, bool aligned) {
  storage.transposed = input && dice.one_in(4);
  const int64_t columns = storage.transposed ? outer : inner;
  storage.leading =
      dice.among({columns, columns + dice.between(1, 9), round_up(columns, 8), round_up(columns, 64) + 8});
  if (aligned) storage.leading = round_up(*storage.leading, 8);
  const int64_t packed = *storage.leading * (storage.transposed ? inner : outer);
  storage.batch_stride = dice.among({packed, packed + 8, packed + (aligned ? 0 : 1), input ? 0 : packed});
  if (!aligned && dice.one_in(6)) storage.alignment = std::max(bytes_of(storage.type), dice.among({2, 4, 8}));
}

GemmProblem draw_problem(Dice& dice) {
  const bool huge = dice.one_in(8);
  GemmProblem problem{draw_extent(dice, huge, 400), draw_extent(dice, huge, 400), draw_extent(dice, huge, 900),
                      dice.among({1, 1, 1, 1, 2, 3})};
  const DataType input = problem.a.type = problem.w.type = dice.among({DataType::bf16, DataType::f16});
  problem.d.type = dice.among({input, input, DataType::f32});
  problem.c.type = dice.among({problem.d.type, problem.d.type, DataType::f32});
  if (dice.one_in(3)) problem.bias = dice.among({input, DataType::f32});
  if (dice.one_in(3))
    problem.activation = dice.among({Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu});
  problem.alpha = dice.among({1.0F, 1.0F, -0.25F});
  problem.beta = dice.among({0.0F, 0.0F, 0.0F, 2.0F});
  const bool aligned = dice.one_in(2);  // As most real problems are.
  draw_layout(dice, problem.a, problem.m, problem.k, true, aligned);
  draw_layout(dice, problem.w, problem.n, problem.k, true, aligned);
  draw_layout(dice, problem.c, problem.m, problem.n, false, aligned);
  draw_layout(dice, problem.d, problem.m, problem.n, false, aligned);
  problem.c.alignment = kFullAlignment;
  validate(problem);
  return problem;
}

void draw_specialised(Dice& dice, const GemmProblem& problem, GemmConfig& config) {
  const int groups = dice.among({1, 1, 2, 2, 2, 3, 4});
  config.waves = {4 * groups, 1};
  config.tile = {64 * groups * (groups > 2 ? 1 : dice.among({1, 1, 2})), 8 * dice.between(1, dice.among({12, 32})),
                 dice.among({64, 64, 64, 128})};
  config.cluster = dice.among<Arrangement>({{1, 1}, {1, 1}, {2, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}});
  if (config.split_k == 1)
    config.schedule = dice.among({Schedule::plain, problem.d.type == DataType::f32 ? Schedule::plain : Schedule::defer,
                                  groups == 2 ? Schedule::pingpong : Schedule::plain});
}

void draw_skinny(Dice& dice, GemmConfig& config) {
  config.tile = {8 * dice.between(1, dice.among({4, 20})), 8 * dice.between(1, dice.among({12, 32})),
                 dice.among({64, 64, 128, 256})};
  config.waves = {1, 4 * dice.between(1, ceil_div(config.tile.n, 64))};
  config.schedule = dice.among({Schedule::plain, Schedule::drain});
}

void draw_staged(Dice& dice, const GemmProblem& problem, GemmConfig& config) {
  config.waves = {dice.between(1, 3), dice.between(1, 4)};
  config.tile = {16 * config.waves.m * dice.between(1, 4), 8 * config.waves.n * dice.between(1, 5),
                 16 * dice.between(1, 5)};
  config.mma = dice.among({"m16n8k16", "m16n8k8"});
  const std::map<std::string, Matrix> tensors = problem.tensors();
  const bool aligned = row_alignment(tensors.at("a")) >= 4 && row_alignment(tensors.at("w")) >= 4;
  config.copy = aligned && !dice.one_in(4) ? tile::CopyMethod::async : tile::CopyMethod::registers;
  if (config.split_k > 1) config.reduce = Reduce::workspace;
}

}  // namespace

Draw draw(uint64_t seed, uint64_t number) {
  Dice dice(seed, number);
  const GemmProblem problem = draw_problem(dice);
  GemmConfig config{.family = dice.among({Family::specialised, Family::specialised, Family::skinny, Family::staged}),
                    .stages = dice.among({2, 2, 3, 3, 4, 5, 7}),
                    .split_k = dice.among({1, 1, 1, 1, 2, 3, dice.between(2, 13)}),
                    .overlap = dice.among({Overlap::early, Overlap::early, Overlap::late, Overlap::off})};
  if (config.split_k > 1) config.reduce = dice.among({Reduce::cluster, Reduce::workspace});
  if (config.family != Family::skinny) config.group_m = dice.among({1, 2, 3, 8, kAllRows});
  if (config.family != Family::staged) config.prefetch = dice.between(0, 4);
  switch (config.family) {
    case Family::specialised: draw_specialised(dice, problem, config); break;
    case Family::skinny: draw_skinny(dice, config); break;
    case Family::staged: draw_staged(dice, problem, config); break;
  }
  // Mostly stay within reach of shared memory: a draw that is rejected tests little.
  while (config.stages > 2 && config.stages * (config.tile.m + config.tile.n) * config.tile.k > 100 << 10)
    --config.stages;
  return {problem, config};
}

}  // namespace kw::recipe
