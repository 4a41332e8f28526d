#include "import/aiter.hpp"

#include <algorithm>
#include <array>

#include "import/csv.hpp"
#include "import/hipblaslt/forms.hpp"
#include "import/tally.hpp"

namespace kw::import {
namespace {

constexpr auto kReadColumns = std::to_array<std::string_view>(
    {"m", "n", "k", "b", "batch", "bias", "dtype", "outdtype", "scaleab", "bpreshuffle", "q_dtype_w"});

// What aiter's tuner or ours found, which says nothing about the problem.
constexpr auto kResultColumns =
    std::to_array<std::string_view>({"", "gfx", "cu_num", "libtype", "solidx", "kernelid", "splitk", "us", "kernelname",
                                     "err_ratio", "errratio", "tflops", "bw", "evidence", "config"});

constexpr auto kSummaryLabels =
    std::to_array<std::string_view>({"total", "total:", "totals", "grand total", "subtotal", "sum", "average", "mean"});

bool contains(const auto& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

// A spreadsheet's errors start with the same mark: #N/A, #REF!, #NAME?, and #### for a column that is too narrow.
bool is_comment(const Cells& cells) {
  const std::string& first = cells.front();
  const bool error = first == "#N/A" || first.ends_with('!') || first.ends_with('?') || first.ends_with("##");
  const bool remark = !error || cells.size() == 1 || first.find(' ') != std::string::npos;
  return first.starts_with('#') && remark;
}

// Titles and comments may stand above it. hipBLASLt's tables have M, N and K too, but in column-major terms.
std::optional<CsvHeader> find_header(std::string_view text) {
  constexpr int kLinesSearched = 50;
  constexpr auto kSizes = std::to_array<std::string_view>({"m", "n", "k"});
  for (int line = 1; line <= kLinesSearched && !text.empty(); ++line) {
    const std::string_view candidate = trim(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.size() - 1, text.find('\n')) + 1);
    if (candidate.starts_with('#')) continue;
    if (hipblaslt::results_header(candidate, line)) break;
    if (std::optional<CsvHeader> header = CsvHeader::of(candidate, line, kSizes)) return header;
  }
  return std::nullopt;
}

// A quoted cell may hold line ends, so a record may go on past `text`. That then gets the rest.
Cells read_record(std::string& text, LineReader& file, char separator) {
  constexpr int kMostLines = 100;
  const int64_t first = file.number();
  for (;;) {
    if (std::optional<Cells> cells = split_record(text, separator)) return std::move(*cells);
    const std::optional<std::string_view> more = file.next();
    if (!more || file.number() - first == kMostLines) bad_input("{}:{}: a quote is never closed.", file.name(), first);
    (text += '\n') += *more;
  }
}

// Nothing for plain "fp8", which names no flavour.
std::optional<DataType> torch_type(std::string_view column, const std::string& cell) {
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
  std::string name = lower_case(cell);
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (name == "fp8") return std::nullopt;
  if (kTypes.contains(name)) return kTypes.at(name);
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

bool is_read_in(AiterFamily family, std::string_view column) {
  if (column == "dtype" || column == "scaleab" || column == "bpreshuffle") return family == AiterFamily::bf16;
  return column != "q_dtype_w" || (family != AiterFamily::bf16 && family != AiterFamily::a4w4_blockscale);
}

class Row {
 public:
  Row(const CsvHeader& header, const Cells& cells) : header_(header), cells_(cells) {
    header.require_fit(cells);
    // The label may stand in a column that is not read.
    if (contains(kSummaryLabels, lower_case(cells.front())))
      bad_input("the row is labelled {}, and so is no problem. Remove it.", quote(cells.front()));
  }

  /// The type of both inputs as the file has it. Nothing for fp8 of no particular flavour.
  [[nodiscard]] std::optional<DataType> input_type(AiterFamily family) const {
    if (family == AiterFamily::bf16) return type("dtype", DataType::bf16);
    if (family == AiterFamily::a4w4_blockscale) return DataType::mxfp4;
    if (!contains(header_.columns, "q_dtype_w"))
      return has_block128(family) ? std::nullopt : std::optional(DataType::i8);
    if (!missing("q_dtype_w")) {
      const std::optional<DataType> named = torch_type("q_dtype_w", cell("q_dtype_w"));
      if (!named || bytes_of(*named) == 1) return named;
    }
    fail(ErrorKind::unsupported,
         "q_dtype_w is {}, but the {} family has 8-bit inputs. Give torch.int8 or torch.float8_e4m3fn.",
         quote(cell("q_dtype_w")), name_of(family));
  }

  [[nodiscard]] GemmProblem problem(AiterFamily family, DataType input) const {
    GemmProblem problem{.m = size("m"), .n = size("n"), .k = size("k")};
    for (const char* column : {"b", "batch"}) {
      if (contains(header_.columns, column)) problem.batch = size(column);
    }
    problem.set_inputs(input, input);
    apply_family(family, problem);
    if (family == AiterFamily::bf16 && flag("scaleab")) problem.a_scaling = problem.w_scaling = Scaling::tensor;
    if (family == AiterFamily::bf16 && flag("bpreshuffle")) problem.w.shuffle = Shuffle::packed;
    problem.d.type = problem.c.type =
        type("outdtype", bytes_of(input) < 2 ? DataType::bf16 : input).value_or(DataType::e4m3);
    if (flag("bias")) problem.bias = problem.d.type;
    require_valid(problem);
    return problem;
  }

 private:
  [[nodiscard]] std::string cell(std::string_view column) const {
    const auto index = static_cast<size_t>(std::ranges::find(header_.columns, column) - header_.columns.begin());
    return index < header_.columns.size() && index < cells_.size() ? cells_[index] : "";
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

  const CsvHeader& header_;
  const Cells& cells_;
};

void check_header(const std::string& path, const CsvHeader& header, AiterFamily family, ProblemList& list) {
  if (contains(header.columns, "b") && contains(header.columns, "batch")) {
    bad_input("{}:{}: the columns B and batch both give the batch. Remove one.", path, header.line);
  }
  for (const std::string& column : header.columns) {
    if (!contains(kReadColumns, column)) {
      if (!contains(kResultColumns, column))
        list.notices.push_back(fmt::format("{}:{}: the column {} is not used.", path, header.line, quote(column)));
    } else if (std::ranges::count(header.columns, column) > 1) {
      bad_input("{}:{}: the column {} appears twice. Remove one.", path, header.line, quote(column));
    } else if (!is_read_in(family, column)) {
      list.notices.push_back(
          fmt::format("{}:{}: the column {} is not used, since the file is read as of the {} family.", path,
                      header.line, quote(column), name_of(family)));
    }
  }
}

}  // namespace

bool is_aiter_csv(std::string_view text) { return find_header(text).has_value(); }

void read_aiter_csv(LineReader& file, const ReadOptions& options, ProblemList& list) {
  const std::optional<CsvHeader> found = find_header(file.head());
  if (!found) bad_input("{} changed while it was read. Try again.", file.name());
  const CsvHeader& header = *found;
  const AiterFamily family = options.family ? *options.family : family_of_file(file.name(), header.columns);
  check_header(file.name(), header, family, list);
  const DataType own_fp8 = in_flavour(DataType::e4m3, options.fnuz);
  Tally tally(file.name(), options.fnuz, list);
  bool unnamed = false;
  while (const std::optional<std::string_view> next = file.next()) {
    const int64_t line = file.number();
    if (line <= header.line) continue;
    std::string text(*next);
    const Cells cells = read_record(text, file, header.separator);
    if (std::ranges::all_of(cells, &std::string::empty) || is_comment(cells) || header.is_repeated_by(cells)) continue;
    tally.add(line, Source::list, text, [&] {
      const Row row(header, cells);
      Reading reading{{row.problem(family, row.input_type(family).value_or(own_fp8))}};
      unnamed = unnamed || !row.input_type(family);
      return reading;
    });
  }
  tally.finish();
  if (unnamed) {
    list.notices.push_back(fmt::format("{}: its fp8 has no stated flavour, and is read as the target's, {}.",
                                       file.name(), name_of(own_fp8)));
  }
}

}  // namespace kw::import
