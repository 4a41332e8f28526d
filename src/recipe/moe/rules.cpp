#include "recipe/moe/rules.hpp"

#include "recipe/common/shape_rules.hpp"
#include "recipe/gemm/hopper/warpgroup.hpp"
#include "recipe/gemm/plan.hpp"
#include "recipe/moe/amd/configs.hpp"
#include "recipe/moe/dense_gate.hpp"
#include "tile/swizzled_tiles.hpp"

namespace kw::recipe {
namespace {

void check_upright(const GroupedProblem& problem, const Config& config, ShapeRules& rules) {
  const GemmProblem& gemm = problem.gemm;
  const bool gate_fits =
      !is_gated(gemm.activation) || (gates_by_halves(gemm.activation) && problem.columns() % 128 == 0);
  rules.require(
      gemm.a_scaling == Scaling::block128 && !gemm.bias && gate_fits && is_16_bit(gemm.d.type) &&
          whole_bytes(problem.tensors().at("d")) == kFullAlignment,
      "here the specialised family needs block scales, no bias, aligned 16-bit results, and any gates in a half "
      "of whole blocks. Use family=skinny.");
  const Config usual = upright_config();
  rules.require(config.tile == usual.tile && config.waves == usual.waves && config.widths <= 2 &&
                    config.schedule == Schedule::plain,
                "here the specialised family takes tile=128x256x128, waves=8x1, schedule=plain and widths of 1 or 2.");
}

void check_skinny(const GemmProblem& gemm, const Config& config, ShapeRules& rules) {
  const Arithmetic arithmetic(gemm, Family::skinny);
  const int waves = config.waves.n;
  rules.require(config.waves.m == 1 && (waves == 4 || waves == 8),
                "here the skinny family takes waves=1x4 or waves=1x8.");
  rules.require(config.tile.n == 32 * waves || config.tile.n == 16 * waves,
                fmt::format("the tile's N is {}. Give {} or {}.", config.tile.n, 16 * waves, 32 * waves));
  if (gates_by_halves(gemm.activation)) {
    rules.at_least("with gates in one half of W, the tile's N", config.tile.n, 128);
    if (config.tile.n == 16 * waves)
      rules.at_most("with a warpgroup for the gates alone, the tile's M", config.tile.m, 32);
  }
  if (config.tile.m > 8 || config.widths > 1) rules.multiple("the tile's M", config.tile.m, 16 * config.widths);
  rules.at_least("the tile's M", config.tile.m, 8);
  rules.at_most("the tile's M", config.tile.m, 256);
  rules.multiple("the tile's K", config.tile.k, tile::SwizzledTiles::panel_depth(arithmetic.a));
  if (arithmetic.decodes_w) check_decoded_depth(arithmetic, config, rules);
  rules.require(config.schedule == Schedule::plain || config.schedule == Schedule::drain,
                "the skinny family's schedules are plain and drain.");
  rules.require(config.schedule == Schedule::drain || (!arithmetic.decodes_w && arithmetic.period == 0),
                "decoding weights and promoting fp8 need schedule=drain.");
}

}  // namespace

std::optional<ir::Rejection> broken_rule(const GroupedProblem& problem, const Config& config, const Target& target) {
  std::string objection = objection_to_types(problem.gemm, target);
  if (objection.empty() && target.can.buffer_loads) objection = objection_of_waves(problem, target);
  if (!objection.empty()) return ir::Rejection{"target", 1, 0, std::move(objection)};
  ShapeRules rules;
  if (target.can.buffer_loads) {
    check_wave_config(problem.gemm, config, target, rules);
    return rules.first_broken();
  }
  if (takes_dense_kernel(problem, config)) {
    check_dense_gate(problem, config, target, rules);
    return rules.first_broken();
  }
  const Config own{.family = config.family == Family::specialised ? config.family : Family::skinny,
                   .tile = config.tile,
                   .waves = config.waves,
                   .stages = config.stages,
                   .schedule = config.schedule,
                   .widths = config.widths,
                   .group_m = config.group_m,
                   .prefetch = config.prefetch,
                   .overlap = config.overlap,
                   .name = config.name};
  rules.require(
      config == own,
      "groups and gates take the skinny or the specialised family, with tile, waves, stages, schedule, widths, "
      "group_m, prefetch and overlap. Experts take chunk too. Leave the other keys out.");
  if (config.family == Family::specialised) {
    check_upright(problem, config, rules);
  } else {
    check_skinny(problem.gemm, config, rules);
  }
  rules.at_least("the number of stages", config.stages, 2);
  return rules.first_broken();
}

std::optional<ir::Rejection> broken_rule(const MoeProblem& problem, const Config& config, const Target& target) {
  if (problem.weight_only && !target.can.tensor_copy) {
    return ir::Rejection{
        "target", 1, 0,
        fmt::format("{} has no kernels for 16-bit activations with {} weights. Leave weight_only out, and "
                    "the layer quantises its activations.",
                    target.name, name_of(problem.down.w.type))};
  }
  Config of_products = config;
  of_products.chunk = 0;
  const auto broken = broken_rule(problem.product("gate_up"), of_products, target);
  return broken ? broken : broken_rule(problem.product("down"), of_products, target);
}

}  // namespace kw::recipe
