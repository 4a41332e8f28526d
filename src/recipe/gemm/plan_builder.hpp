// Decides what the family's kernel reads and writes, which helper kernels stand around it, and what all that assumes
// of the sizes.
#pragma once

#include "recipe/gemm/backend.hpp"
#include "recipe/gemm/convert/conversions.hpp"

namespace kw::recipe {

class PlanBuilder {
 public:
  PlanBuilder(const GemmProblem& problem, const Config& config, const Target& target, const GemmKernel& kernel,
              TileSchedulerMaker make_scheduler);

  [[nodiscard]] const GemmTask& task() const { return task_; }

  /// The preconditions, the workspace and the main kernel's declarations, which is enough for `check_limits`. For this
  /// and for `build`, the task must keep the kernel's rules.
  [[nodiscard]] ir::Plan outline() const;
  [[nodiscard]] ir::Plan build() const;

 private:
  [[nodiscard]] ir::Plan bare_plan() const;
  void assume(std::string code, ir::Expr value, ir::Expr limit, std::string what,
              std::string way_out = "Make a plan for this problem.");
  void assume_aligned(const ir::Expr& units, DataType type, int bytes);
  void assume_depth_multiple(int elements);
  ir::Tensor tensor(const std::string& name, const ir::Expr& outer, const ir::Expr& inner);
  Destination destination();
  Destination partials();

  // The inputs, in plan_builder_inputs.cpp. `name` is "a" or "w".
  tile::MatrixOperand input(const std::string& name);
  Stored stored(const std::string& name);
  Stored stored_scales(const std::string& name);
  tile::MatrixOperand in_place(const std::string& name, const Stored& source);
  tile::MatrixOperand for_loaders(tile::MatrixOperand w);
  tile::MatrixOperand in_bands(const Band& band);
  tile::MatrixOperand repacked(const tile::MatrixOperand& operand);
  tile::MatrixOperand allocate_rows(const Stored& source, DataType type, const ir::Expr& columns, bool batched);
  tile::MatrixOperand of_no_depth(const Stored& codes);
  tile::MatrixOperand converted_mxfp4(const Stored& codes);
  tile::MatrixOperand dequantised(const Stored& codes);
  tile::MatrixOperand reordered(const Stored& source);
  tile::MatrixOperand quantised(const Stored& source);
  tile::ScaleOperand scales(const std::string& name);
  tile::ScaleOperand scale_codes(const std::string& name, const Stored& source);
  tile::ScaleOperand block_scales(const std::string& name);

  const GemmProblem& problem_;
  const KernelRecipe<GemmTask>& recipe_;
  std::map<std::string, Matrix> matrices_;
  GemmTask task_;
  Destination final_;
  ir::Plan plan_;
  std::optional<tile::ScaleOperand> made_scales_;  // Of an A that the plan quantises.
  std::vector<std::function<ir::Launch(const GemmTask&)>> conversions_;
};

}  // namespace kw::recipe
