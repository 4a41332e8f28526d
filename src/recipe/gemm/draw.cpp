#include "recipe/gemm/draw.hpp"

#include "recipe/common/dice.hpp"
#include "recipe/gemm/plan.hpp"
#include "recipe/gemm/scalar.hpp"
#include "recipe/gemm/wave_input.hpp"

namespace kw::recipe {
namespace {

int64_t draw_extent(Dice& dice, bool huge, int most) {
  if (huge) return dice.among({dice.between(1, 300), dice.between(1, 20000), 8 * dice.between(1, 40000)});
  if (dice.one_in(60)) return 0;
  return dice.among(
      {dice.between(1, 20), dice.between(1, most), 8 * dice.between(1, most / 8), 64 * dice.between(1, most / 64)});
}

// `multiple` is what the type and the shuffle ask of strides.
void draw_layout(Dice& dice, Storage& storage, int64_t outer, int64_t inner, bool input, bool aligned,
                 int multiple = 1) {
  const bool plain = storage.shuffle == Shuffle::none;
  storage.transposed = input && plain && storage.type != DataType::mxfp4 && dice.one_in(4);
  if (storage.shuffle == Shuffle::packed) {
    if (dice.one_in(4)) storage.batch_stride = 0;
    return;
  }
  const int vector = std::max(8, 16 / bytes_of(storage.type)) * elements_in_unit(storage.type);
  const int64_t columns = storage.transposed ? outer : inner;
  const int64_t leading =
      dice.among({columns, columns + dice.between(1, 9), round_up(columns, vector), round_up(columns, 64) + vector});
  storage.leading = round_up(leading, aligned ? vector : multiple);
  const int64_t packed = *storage.leading * (storage.transposed ? inner : round_up(outer, plain ? 1 : 32));
  storage.batch_stride = dice.among({packed, packed + vector, packed + (aligned ? 0 : multiple), input ? 0 : packed});
  if (!aligned && plain && dice.one_in(6))
    storage.alignment = std::max(bytes_of(storage.type), dice.among({1, 2, 4, 8}));
}

void draw_quantised(Dice& dice, GemmProblem& problem) {
  using enum DataType;
  const auto mxfp8_type = [&] { return dice.among({mxfp8, mxfp8, mxfp8_e5m2}); };
  const int kind = dice.between(0, 6);
  if (kind <= 2) {
    const DataType of_a = kind == 0 ? i8 : dice.among({e4m3, e4m3, e5m2});
    problem.set_inputs(of_a, kind == 0 ? i8 : dice.among({e4m3, e4m3, e5m2}));
    for (Scaling* scaling : {&problem.a_scaling, &problem.w_scaling})
      *scaling =
          kind == 2 ? Scaling::block128 : dice.among({Scaling::none, Scaling::tensor, Scaling::row, Scaling::row});
    problem.fast_accum = kind == 1 && dice.one_in(3);
    if (kind == 0) problem.k = std::min<int64_t>(problem.k, 100000);
  } else {
    const DataType of_w = kind == 3 ? mxfp8_type() : mxfp4;
    problem.set_inputs(kind == 3 ? mxfp8_type() : dice.among({bf16, bf16, bf16, mxfp4, mxfp8_type()}), of_w);
    problem.mx_block = kind == 3 && dice.one_in(2) ? 16 : 32;
    problem.k = round_up(problem.k, problem.mx_block);
  }
  problem.d.type = dice.among({bf16, bf16, f16, f32});
}

void draw_scale_layouts(Dice& dice, GemmProblem& problem) {
  for (const auto& [name, matrix] : problem.tensors()) {
    if (!name.ends_with("_scale")) continue;
    Storage& storage = name == "a_scale" ? problem.a_scale : problem.w_scale;
    if (matrix.type == DataType::e8m0 && dice.one_in(3)) storage.shuffle = Shuffle::aiter;
    draw_layout(dice, storage, matrix.rows, matrix.columns, true, true);
  }
}

GemmProblem draw_problem(Dice& dice, bool in_f32 = false) {
  const bool huge = dice.one_in(8);
  GemmProblem problem{draw_extent(dice, huge, 400), draw_extent(dice, huge, 400), draw_extent(dice, huge, 900),
                      dice.among({1, 1, 1, 1, 2, 3})};
  const DataType input = problem.a.type = problem.w.type = dice.among({DataType::bf16, DataType::f16});
  problem.d.type = dice.among({input, input, DataType::f32});
  if (in_f32) {
    problem.set_inputs(DataType::f32, DataType::f32);
    problem.d.type = dice.among({DataType::f32, DataType::f32, input});
  } else if (dice.one_in(2)) {
    draw_quantised(dice, problem);
  }
  problem.w.shuffle = dice.among(
      {Shuffle::none, Shuffle::none, Shuffle::none, Shuffle::packed, in_f32 ? Shuffle::none : Shuffle::aiter});
  if (problem.w.type == DataType::mxfp4 && dice.one_in(2)) problem.w.shuffle = Shuffle::packed;
  problem.wide_scales = problem.packed_mxfp4() && dice.one_in(3);
  problem.c.type = dice.among({problem.d.type, problem.d.type, DataType::f32});
  if (dice.one_in(3)) problem.bias = dice.among({input, DataType::f32});
  if (dice.one_in(3))
    problem.activation = dice.among({Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu});
  problem.alpha = dice.among({1.0F, 1.0F, -0.25F});
  problem.beta = dice.among({0.0F, 0.0F, 0.0F, 2.0F});
  if (problem.a.type == DataType::i8 && dice.one_in(3)) {  // The bare sums.
    problem = {problem.m, problem.n, problem.k, problem.batch, problem.a, problem.w};
    problem.d.type = DataType::i32;
  }
  const bool aligned = dice.one_in(2);  // As most real problems are.
  draw_layout(dice, problem.a, problem.m, problem.k, true, aligned, elements_in_unit(problem.a.type));
  draw_layout(dice, problem.w, problem.n, problem.k, true, aligned || problem.w.shuffle == Shuffle::aiter,
              elements_in_unit(problem.w.type));
  draw_scale_layouts(dice, problem);
  draw_layout(dice, problem.c, problem.m, problem.n, false, aligned);
  draw_layout(dice, problem.d, problem.m, problem.n, false, aligned);
  problem.c.alignment = kFullAlignment;
  validate(problem);
  return problem;
}

void draw_specialised(Dice& dice, const GemmProblem& problem, Config& config) {
  const Arithmetic arithmetic(problem, config.family);
  const int groups = dice.among({1, 1, 2, 2, 2, 3, 4});
  config.waves = {4 * groups, 1};
  config.tile = {64 * groups * (groups > 2 ? 1 : dice.among({1, 1, 2})), 8 * dice.between(1, dice.among({12, 32})),
                 dice.among({128, 128, 128, 256}) / bytes_of(arithmetic.a)};
  config.tile.n = round_up(config.tile.n, arithmetic.column_step(config.tile.n));
  config.cluster = dice.among<Arrangement>({{1, 1}, {1, 1}, {2, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}});
  if (config.split_k == 1)
    config.schedule = dice.among({Schedule::plain, is_16_bit(problem.d.type) ? Schedule::defer : Schedule::plain,
                                  groups == 2 && arithmetic.period == 0 ? Schedule::pingpong : Schedule::plain});
}

void draw_skinny(Dice& dice, const GemmProblem& problem, Config& config) {
  const Arithmetic arithmetic(problem, config.family);
  config.k_groups = dice.among({1, 1, 2, dice.between(1, 4)});
  config.tile = {
      8 * dice.between(1, dice.among({4, 20 / config.k_groups})),
      8 * dice.between(1, dice.among({12, 32 / config.k_groups})),
      config.k_groups * dice.among({128, 128, 256, config.k_groups == 1 ? 512 : 128}) / bytes_of(arithmetic.a)};
  config.tile.m = round_up(config.tile.m, arithmetic.column_step(config.tile.m));
  config.waves = {1, 4 * dice.between(1, ceil_div(config.tile.n, 64))};
  config.schedule = dice.among({Schedule::plain, Schedule::drain});
  if (arithmetic.decodes_w) config.tile.n = std::max(config.tile.n / (16 * config.waves.n), 1) * 16 * config.waves.n;
  if (arithmetic.decodes_w || arithmetic.period > 0) config.schedule = Schedule::drain;
  config.cluster = dice.among<Arrangement>({{1, 1}, {1, 1}, {1, 1}, {2, 1}, {1, 2}, {2, 2}});
  if (arithmetic.decodes_w) config.cluster.m = 1;
}

void draw_staged(Dice& dice, const GemmProblem& problem, Config& config) {
  const bool narrow = bytes_of(Arithmetic(problem, config.family).a) == 1;
  config.waves = {dice.between(1, 3), dice.between(1, 4)};
  config.tile = {16 * config.waves.m * dice.between(1, 4), 8 * config.waves.n * dice.between(1, 5),
                 (narrow ? 32 : 16) * dice.between(1, 5)};
  config.mma = narrow ? "m16n8k32" : dice.among({"m16n8k16", "m16n8k8"});
  const std::map<std::string, Matrix> tensors = problem.tensors();
  const bool aligned = narrow || (row_alignment(tensors.at("a")) >= 4 && row_alignment(tensors.at("w")) >= 4);
  config.copy = aligned && !dice.one_in(4) ? tile::CopyMethod::async : tile::CopyMethod::registers;
  if (config.split_k > 1) config.reduce = Reduce::workspace;
}

GemmProblem draw_problem_for(Dice& dice, const Target& target) {
  for (;;) {
    GemmProblem problem = draw_problem(dice);
    for (DataType* type : {&problem.a.type, &problem.w.type})
      *type = is_fp8(*type) ? in_flavour(*type, target.can.fnuz) : *type;
    const bool served =
        target.objection_to(problem.w.type).empty() &&
        wave_instruction(target, arithmetic_of(problem, {.copy = tile::CopyMethod::buffer}), "") != nullptr;
    if (served || dice.one_in(10)) return problem;
  }
}

Draw draw_for_wavefronts(Dice& dice, const Target& target) {
  using tile::CopyMethod;
  const GemmProblem problem = draw_problem_for(dice, target);
  const CopyMethod straight =
      target.can.tile_mover ? CopyMethod::tdm : (target.can.direct_bytes > 0 ? CopyMethod::direct : CopyMethod::buffer);
  Config config{.waves = {dice.between(1, 3), dice.between(1, 4)},
                .stages = dice.among({2, 2, 3, 4}),
                .schedule = dice.among({Schedule::plain, Schedule::interleaved}),
                .split_k = dice.among({1, 1, 1, 2, 3, dice.between(2, 13)}),
                .copy = dice.one_in(3) ? CopyMethod::buffer : straight,
                .local_prefetch = dice.between(0, 1),
                .group_m = dice.among({1, 2, 3, 8, kAllRows})};
  if (config.split_k > 1) config.reduce = Reduce::workspace;
  const Arithmetic arithmetic = arithmetic_of(problem, config);
  const MatrixInstruction* instruction =
      wave_instruction(target, arithmetic, fmt::format("m16n16k{}", 16 << dice.between(0, 3)));
  if (instruction == nullptr) instruction = wave_instruction(target, arithmetic, "");
  if (instruction != nullptr) config.mma = instruction->name;
  const auto extent = [&](int waves) {
    return 16 * std::max(waves * dice.between(1, 3) - (dice.one_in(5) ? 1 : 0), 1);
  };
  config.tile = {extent(config.waves.m), extent(config.waves.n),
                 (instruction != nullptr ? slice_depth(target, arithmetic, *instruction, instruction->k) : 128) *
                     dice.among({1, 1, 2, 2, 3, 4})};
  if (config.copy == CopyMethod::tdm) {
    config.pad = dice.among({0, 16, 16, 48});
    config.tdm_split = dice.between(0, 1);
    config.tdm_share = dice.between(0, 1);
    config.tdm_iterate = std::has_single_bit<unsigned>(config.tile.k) ? dice.between(0, 1) : 1;
  }
  while (config.stages > 2 && config.stages * arithmetic.stage_bytes(config.tile) > 0.75 * target.shared_bytes)
    --config.stages;
  return {problem, config};
}

Draw draw_scalar(Dice& dice, const Target& target) {
  const GemmProblem problem = draw_problem(dice, /*in_f32=*/true);
  const Arrangement lanes = lanes_of_a_warp(target);
  Config config{.waves = {dice.between(1, 3), dice.between(1, 3)},
                .split_k = dice.among({1, 1, 1, 2, 3, dice.between(2, 13)}),
                .copy = tile::CopyMethod::registers,
                .group_m = dice.among({1, 2, 3, 8, kAllRows}),
                .overlap = dice.among({Overlap::early, Overlap::late, Overlap::off})};
  if (config.split_k > 1) config.reduce = Reduce::workspace;
  config.tile = {config.waves.m * lanes.m * dice.among({1, 2, 2, 3, 4, 4, 8}),
                 config.waves.n * lanes.n * dice.among({1, 2, 2, 3, 4, 4, 6}), kScalarSlice * dice.between(2, 5)};
  return {problem, config};
}

}  // namespace

Draw draw(uint64_t seed, uint64_t number, const Target& target) {
  constexpr uint64_t kDrawsForOneInF32 = 12;
  Dice dice(seed, number);
  if ((number + 1) % kDrawsForOneInF32 == 0) return draw_scalar(dice, target);
  if (target.can.wavefronts) return draw_for_wavefronts(dice, target);
  const GemmProblem problem = draw_problem(dice);
  Config config{.family = dice.among({Family::specialised, Family::specialised, Family::skinny, Family::staged}),
                .stages = dice.among({2, 2, 3, 3, 4, 5, 7}),
                .split_k = dice.among({1, 1, 1, 1, 2, 3, dice.between(2, 13)}),
                .overlap = dice.among({Overlap::early, Overlap::early, Overlap::late, Overlap::off})};
  if (config.split_k > 1) config.reduce = dice.among({Reduce::cluster, Reduce::workspace});
  if (config.family != Family::skinny) config.group_m = dice.among({1, 2, 3, 8, kAllRows});
  if (config.family != Family::staged) config.prefetch = dice.between(0, 4);
  switch (config.family) {
    case Family::specialised: draw_specialised(dice, problem, config); break;
    case Family::skinny: draw_skinny(dice, problem, config); break;
    case Family::staged: draw_staged(dice, problem, config); break;
  }
  // Mostly stay within reach of shared memory: a draw that is rejected tests little.
  while (config.stages > 2 && config.stages * Arithmetic(problem, config.family).stage_bytes(config.tile) > 200 << 10)
    --config.stages;
  return {problem, config};
}

}  // namespace kw::recipe
