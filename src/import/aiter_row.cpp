#include "import/aiter_row.hpp"

#include <algorithm>
#include <array>

#include "import/csv.hpp"
#include "import/unknown.hpp"

namespace kw::import {
namespace {

const std::map<std::string, DataType>& torch_types() {
  static const std::map<std::string, DataType> kTypes = {{"bfloat16", DataType::bf16},
                                                         {"bf16", DataType::bf16},
                                                         {"float16", DataType::f16},
                                                         {"half", DataType::f16},
                                                         {"fp16", DataType::f16},
                                                         {"f16", DataType::f16},
                                                         {"float32", DataType::f32},
                                                         {"float", DataType::f32},
                                                         {"fp32", DataType::f32},
                                                         {"f32", DataType::f32},
                                                         {"int8", DataType::i8},
                                                         {"i8", DataType::i8},
                                                         {"int32", DataType::i32},
                                                         {"i32", DataType::i32},
                                                         {"float8_e4m3fn", DataType::e4m3},
                                                         {"e4m3", DataType::e4m3},
                                                         {"float8_e5m2", DataType::e5m2},
                                                         {"e5m2", DataType::e5m2},
                                                         {"float8_e4m3fnuz", DataType::e4m3fnuz},
                                                         {"e4m3fnuz", DataType::e4m3fnuz},
                                                         {"float8_e5m2fnuz", DataType::e5m2fnuz},
                                                         {"e5m2fnuz", DataType::e5m2fnuz}};
  return kTypes;
}

std::string type_name(const std::string& cell) {
  const std::string name = lower_case(cell);
  return name.starts_with("torch.") ? name.substr(name.find('.') + 1) : name;
}

bool names_type(const std::string& cell, DataType type) {
  const std::string name = type_name(cell);
  if (type == DataType::mxfp4) return name.find("fp4") != std::string::npos || name.starts_with("float4");
  return name == "fp8" ? is_fp8(type) : torch_types().contains(name) && torch_types().at(name) == type;
}

// Nothing for plain "fp8", which names no flavour.
std::optional<DataType> torch_type(std::string_view column, const std::string& cell) {
  const std::string name = type_name(cell);
  if (name == "fp8") return std::nullopt;
  if (torch_types().contains(name)) return torch_types().at(name);
  if (name.starts_with("float4")) {
    fail(ErrorKind::unsupported, "{} is {}, which only the a4w4 family has. Read such rows with --family a4w4.", column,
         quote(cell));
  }
  const bool real = name.starts_with("float8") || name == "uint8" || name == "int4" || name == "float64";
  fail(real ? ErrorKind::unsupported : ErrorKind::input,
       "unknown type {} in the column {}. Use torch.bfloat16, torch.float16, torch.float32, torch.int8, "
       "torch.float8_e4m3fn or torch.float8_e5m2.",
       quote(cell), column);
}

class Row {
 public:
  Row(const AiterRow& cells, AiterFamily family) : cells_(cells), family_(family) {}

  /// The type of both inputs as the row has it. Nothing for fp8 of no particular flavour.
  [[nodiscard]] std::optional<DataType> input_type() const {
    if (family_ == AiterFamily::bf16) return type("dtype", DataType::bf16);
    if (family_ == AiterFamily::a4w4_blockscale) return DataType::mxfp4;
    if (!cells_.contains("q_dtype_w")) return has_block128(family_) ? std::nullopt : std::optional(DataType::i8);
    if (!missing("q_dtype_w")) {
      const std::optional<DataType> named = torch_type("q_dtype_w", cell("q_dtype_w"));
      if (!named || bytes_of(*named) == 1) return named;
    }
    fail(ErrorKind::unsupported,
         "q_dtype_w is {}, but the {} family has 8-bit inputs. Give torch.int8 or torch.float8_e4m3fn.",
         quote(cell("q_dtype_w")), name_of(family_));
  }

  [[nodiscard]] GemmProblem problem(DataType input) const {
    GemmProblem problem{.m = size("m"), .n = size("n"), .k = size("k")};
    for (const char* column : {"b", "batch"}) {
      if (cells_.contains(column)) problem.batch = size(column);
    }
    problem.set_inputs(input, input);
    apply_family(family_, problem);
    if (family_ == AiterFamily::bf16 && flag("scaleab")) problem.a_scaling = problem.w_scaling = Scaling::tensor;
    if (family_ == AiterFamily::bf16 && flag("bpreshuffle")) problem.w.shuffle = Shuffle::packed;
    problem.d.type = problem.c.type =
        type("outdtype", bytes_of(input) < 2 ? DataType::bf16 : input).value_or(DataType::e4m3);
    if (flag("bias")) problem.bias = problem.d.type;
    require_valid(problem);
    return problem;
  }

  /// For a column of another family.
  void require_agreement(const std::string& column, const GemmProblem& problem) const {
    if (missing(column) || agrees(column, problem)) return;
    fail(ErrorKind::unsupported, "{} is {}, which does not fit the {} family. Say which it is with --family.", column,
         quote(cell(column)), name_of(family_));
  }

 private:
  [[nodiscard]] bool agrees(const std::string& column, const GemmProblem& problem) const {
    if (column == "bpreshuffle") return flag(column) == (problem.w.shuffle == Shuffle::packed);
    if (column == "scaleab") return !flag(column);
    // To aiter's quantised functions, dtype is that of the output.
    return names_type(cell(column), problem.w.type) || (column == "dtype" && names_type(cell(column), problem.d.type));
  }

  [[nodiscard]] std::string cell(std::string_view column) const {
    const auto found = cells_.find(column);
    return found == cells_.end() ? "" : found->second;
  }

  [[nodiscard]] int64_t size(std::string_view column) const {
    return parse_integer(column, whole_number(column, cell(column)), 0, kMaxExtent);
  }

  // aiter writes a missing value as Null.
  [[nodiscard]] bool missing(std::string_view column) const {
    return cell(column).empty() || lower_case(cell(column)) == "null";
  }
  [[nodiscard]] bool flag(std::string_view column) const {
    return !missing(column) && parse_flag(column, cell(column));
  }

  [[nodiscard]] std::optional<DataType> type(std::string_view column, DataType otherwise) const {
    return missing(column) ? otherwise : torch_type(column, cell(column));
  }

  const AiterRow& cells_;
  AiterFamily family_;
};

void require_harmless(const std::string& column, const std::string& cell, const GemmProblem& problem) {
  if (!changes_a_product(column, cell) || (names_type(cell, problem.w.type) && names_type(cell, problem.d.type)))
    return;
  fail(ErrorKind::unsupported,
       "the column {} is {}, which changes the problem but is not read. Remove the column, or write problem lines.",
       quote(column), quote(cell));
}

}  // namespace

std::optional<DataType> find_torch_type(const std::string& cell) {
  const std::string name = type_name(cell);
  if (name == "float4_e2m1fn_x2" || name == "fp4x2" || name == "mxfp4") return DataType::mxfp4;
  return torch_types().contains(name) ? std::optional(torch_types().at(name)) : std::nullopt;
}

bool is_problem_column(std::string_view column) {
  constexpr auto kColumns = std::to_array<std::string_view>(
      {"m", "n", "k", "b", "batch", "bias", "dtype", "outdtype", "scaleab", "bpreshuffle", "q_dtype_w"});
  return std::ranges::count(kColumns, column) > 0;
}

bool is_read_in(AiterFamily family, std::string_view column) {
  if (column == "dtype" || column == "scaleab" || column == "bpreshuffle") return family == AiterFamily::bf16;
  return column != "q_dtype_w" || (family != AiterFamily::bf16 && family != AiterFamily::a4w4_blockscale);
}

Reading read_aiter_row(const AiterRow& row, AiterFamily family, bool imposed, bool fnuz) {
  const Row cells(row, family);
  const std::optional<DataType> input = cells.input_type();
  const GemmProblem problem = cells.problem(input.value_or(in_flavour(DataType::e4m3, fnuz)));
  for (const auto& [column, cell] : row) {
    if (!is_problem_column(column)) {
      require_harmless(column, cell, problem);
    } else if (!is_read_in(family, column) && !imposed) {
      cells.require_agreement(column, problem);
    }
  }
  Reading reading{{problem}};
  if (!input) {
    reading.notices.push_back(
        fmt::format("its fp8 has no stated flavour, and is read as the target's, {}.", name_of(problem.w.type)));
  }
  return reading;
}

}  // namespace kw::import
