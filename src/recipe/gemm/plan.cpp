#include "recipe/gemm/plan.hpp"

#include <numeric>

#include "recipe/gemm/families.hpp"

namespace kw::recipe {
namespace {

using ir::Expr;

constexpr int64_t kMostMapStride = (int64_t{1} << 40) - 16;  // Bytes.

// Decides what the family's kernel reads and writes, and notes what that assumes of the sizes.
class Wiring {
 public:
  Wiring(const GemmProblem& problem, const GemmConfig& config, const Target& target)
      : problem_(problem), matrices_(problem.tensors()), task_{.target = target, .config = config} {
    task_.batched = problem.batch != 1;  // An empty batch too: its launch must have no blocks.
    const Expr batch = Expr::symbol("batch");
    if (!task_.batched) assume("batch", max(batch - 1, 1 - batch), 0, "the batch's distance from 1");
    task_.a = input("a", "m");
    task_.w = input("w", "n");
    final_ = destination();
    task_.out = config.uses_partials() ? partials() : final_;
    task_.out.has_column_edge = config.family == Family::skinny || config.cluster.n > 1 ||
                                final_.whole_bytes / bytes_of(final_.d.type) != config.tile.n;
    if (config.family != Family::staged) note_engine_limits();
  }

  [[nodiscard]] const GemmTask& task() const { return task_; }
  [[nodiscard]] const ir::Plan& bare_plan() const { return plan_; }

  ir::Plan build() {
    for (const auto& [operand, padded] : repacks_) plan_.launches.push_back(repack_launch(task_, operand, padded));
    plan_.launches.push_back(recipe_of(task_.config.family).build(task_));
    if (task_.config.uses_partials()) plan_.launches.push_back(reduce_launch(task_, final_));
    return std::move(plan_);
  }

 private:
  void assume(std::string code, Expr value, Expr limit, std::string what,
              std::string way_out = "Make a plan for this problem.") {
    plan_.preconditions.push_back(
        {std::move(code), std::move(value), std::move(limit), std::move(what), std::move(way_out)});
  }

  void assume_aligned(const Expr& elements, DataType type, int bytes) {
    if (bytes == bytes_of(type)) return;
    assume("alignment", elements * bytes_of(type) % bytes, 0, fmt::format("the misalignment of {}", elements.text()));
  }

  ir::Tensor tensor(const std::string& name, const char* outer, const char* inner) {
    const Matrix& matrix = matrices_.at(name);
    const int alignment = name == "c" ? bytes_of(matrix.type) : row_alignment(matrix);
    ir::Tensor described{.name = name,
                         .type = matrix.type,
                         .alignment = alignment,
                         .columns = Expr::symbol(matrix.transposed ? outer : inner),
                         .rows = Expr::symbol(matrix.transposed ? inner : outer),
                         .batch = Expr::symbol("batch"),
                         .leading = Expr::symbol("ld" + name),
                         .batch_stride = Expr::symbol("stride_" + name)};
    assume_aligned(described.leading, matrix.type, alignment);
    assume_aligned(described.batch_stride, matrix.type, alignment);
    return described;
  }

  tile::MatrixOperand input(const std::string& name, const char* outer) {
    const Matrix& matrix = matrices_.at(name);
    tile::MatrixOperand operand{tensor(name, outer, "k"), matrix.transposed, matrix.batch_stride != 0,
                                row_alignment(matrix), whole_bytes(matrix)};
    if (!operand.batched) {
      operand.tensor.batch = 1;
      assume("batch", operand.tensor.batch_stride, 0, "stride_" + name);
    }
    if (task_.config.family == Family::staged) {
      if (task_.config.copy == tile::CopyMethod::registers) {
        assume_aligned(operand.tensor.columns, matrix.type, operand.whole_bytes);
      }
      return operand;
    }
    return needs_repack(matrix) ? repacked(operand) : operand;
  }

  tile::MatrixOperand repacked(const tile::MatrixOperand& operand) {
    ir::Tensor padded = operand.tensor;
    padded.name += "_padded";
    padded.alignment = kFullAlignment;
    padded.leading = align_up(padded.columns, 64);
    tile::MatrixOperand copy{plan_.allocate(padded), operand.transposed, operand.batched, kFullAlignment, 2};
    ir::Tensor written = copy.tensor;
    written.columns = align_up(written.columns, 2);  // The copy stores pairs.
    repacks_.emplace_back(operand, written);
    return copy;
  }

  Destination destination() {
    Destination out{.d = tensor("d", "m", "n"),
                    .whole_bytes = whole_bytes(matrices_.at("d")),
                    .scaled = true,
                    .activation = problem_.activation};
    assume_aligned(out.d.columns, out.d.type, out.whole_bytes);
    if (problem_.reads_c()) out.c.emplace(tensor("c", "m", "n")).may_be = "d";
    if (problem_.bias) {
      const Expr n = Expr::symbol("n");
      out.bias = {
          .name = "bias", .type = *problem_.bias, .alignment = bytes_of(*problem_.bias), .columns = n, .leading = n};
    }
    return out;
  }

  Destination partials() {
    const Expr columns = align_up(Expr::symbol("n"), 4);
    return {.d = plan_.allocate({.name = "partials",
                                 .type = DataType::f32,
                                 .alignment = kFullAlignment,
                                 .columns = columns,
                                 .rows = Expr::symbol("m"),
                                 .batch = Expr::symbol("batch") * parts_of(task_.config),
                                 .leading = columns}),
            .whole_bytes = kFullAlignment};
  }

  void note_engine_limits() {
    const GemmConfig& config = task_.config;
    const std::string way_out = "Use family=staged.";
    const Expr elements = min(min(Expr::symbol("m"), Expr::symbol("n")), min(Expr::symbol("k"), Expr::symbol("batch")));
    assume("empty", 1 - min(elements, 1), 0, "the number of empty tensors",
           "The copy engine cannot take an m, n, k or batch of 0. " + way_out);
    for (const ir::Tensor* mapped : {&task_.a.tensor, &task_.w.tensor, &task_.out.d}) {
      assume("stride", mapped->batch_stride * bytes_of(mapped->type), kMostMapStride,
             fmt::format("the batch stride of {} in bytes", mapped->name), way_out);
    }
    if (config.family != Family::specialised) return;
    // Its first wgmma overwrites the sums, so every part must have one.
    assume("split", parts_of(config), ceil_divide(Expr::symbol("k"), config.tile.k), "split_k",
           "Each part needs a step of K: use fewer splits or another family.");
  }

  const GemmProblem& problem_;
  std::map<std::string, Matrix> matrices_;
  GemmTask task_;
  Destination final_;
  ir::Plan plan_;
  std::vector<std::pair<tile::MatrixOperand, ir::Tensor>> repacks_;
};

// Tile numbers are 32-bit, and a persistent block counts past the last one.
ir::Precondition tile_count_limit(const GemmConfig& config) {
  const Expr tiles = ceil_divide(Expr::symbol("m"), config.tile.m) * ceil_divide(Expr::symbol("n"), config.tile.n);
  return {"grid", tiles * Expr::symbol("batch") * parts_of(config), 1 << 28, "the number of tiles",
          "Use a larger tile, or run the problem in parts."};
}

}  // namespace

int row_alignment(const Matrix& matrix) {
  const int64_t strides = std::gcd(matrix.leading, matrix.batch_stride) % kFullAlignment * bytes_of(matrix.type);
  return static_cast<int>(std::gcd<int64_t>(std::min(matrix.alignment, kFullAlignment), strides));
}

int whole_bytes(const Matrix& matrix) {
  return static_cast<int>(std::gcd<int64_t>(row_alignment(matrix), matrix.columns * bytes_of(matrix.type)));
}

bool needs_repack(const Matrix& matrix) { return row_alignment(matrix) < kFullAlignment; }

ir::Sizes sizes_for(const GemmProblem& problem, const GemmConfig& config, const Target& target) {
  ir::Sizes sizes = problem.sizes();
  sizes[ir::kComputeUnits] = target.compute_units;
  sizes[ir::kBandRows] = config.group_m == kAllRows ? kMaxExtent : config.group_m;
  sizes[ir::kPrefetchSteps] = config.prefetch;
  sizes[ir::kOverlaps] = config.overlap != Overlap::off ? 1 : 0;
  sizes[ir::kStartNextEarly] = config.overlap == Overlap::early ? 1 : 0;
  sizes[ir::kParts] = config.split_k;
  return sizes;
}

Screening screen(const GemmProblem& problem, const GemmConfig& config, const Target& target,
                 const WorkspaceLimit& workspace) {
  const FamilyRecipe& recipe = recipe_of(config.family);
  if (!recipe.available(target, problem.a.type)) {
    return {ir::Rejection{
        "target", 1, 0,
        fmt::format("there are no {} kernels for {}. Use the target sm_90a.", name_of(config.family), target.name)}};
  }
  const Wiring wiring(problem, config, target);
  ShapeRules rules;
  if (const std::string_view key = foreign_key(config); !key.empty()) {
    rules.require(false, fmt::format("the {} family has no use for {}. Leave it out.", name_of(config.family), key));
  }
  recipe.check(wiring.task(), rules);
  if (rules.first_broken()) return {rules.first_broken()};

  ir::Plan outline = wiring.bare_plan();
  outline.preconditions.push_back(tile_count_limit(config));
  outline.launches.push_back({.kernel = recipe.declare(wiring.task())});
  const ir::Sizes sizes = sizes_for(problem, config, target);
  return {check_limits(outline, sizes, target, workspace), outline.shared_bytes(),
          outline.workspace_bytes.evaluate(sizes)};
}

ir::Plan make_plan(const GemmProblem& problem, const GemmConfig& config, const Target& target) {
  ir::Plan plan = Wiring(problem, config, target).build();
  plan.preconditions.push_back(tile_count_limit(config));
  return plan;
}

}  // namespace kw::recipe
