#include "import/aiter.hpp"

#include <algorithm>
#include <array>

#include "import/text_file.hpp"

namespace kw::import {
namespace {

using Cells = std::vector<std::string>;

constexpr auto kReadColumns = std::to_array<std::string_view>(
    {"m", "n", "k", "b", "batch", "bias", "dtype", "outdtype", "scaleab", "bpreshuffle", "q_dtype_w"});

// What aiter's tuners found, which says nothing about the problem.
constexpr auto kResultColumns =
    std::to_array<std::string_view>({"", "gfx", "cu_num", "libtype", "solidx", "kernelid", "splitk", "us", "kernelname",
                                     "err_ratio", "errratio", "tflops", "bw"});

bool contains(const auto& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

Cells as_columns(Cells cells) {
  for (std::string& cell : cells) cell = join(split_words(lower_case(cell)), "_");
  return cells;
}

// A spreadsheet's errors start with the same mark: #N/A, #REF!, #NAME?, and #### for a column that is too narrow.
bool is_comment(const Cells& cells) {
  const std::string& first = cells.front();
  const bool error = first == "#N/A" || first.ends_with('!') || first.ends_with('?') || first.ends_with("##");
  const bool remark = !error || cells.size() == 1 || first.find(' ') != std::string::npos;
  return first.starts_with('#') && remark;
}

struct Header {
  Cells columns;
  char separator;
  int line;
  std::string_view body;
};

// Titles and comments may stand above it.
std::optional<Header> find_header(std::string_view text) {
  constexpr int kLinesSearched = 50;
  for (int line = 1; line <= kLinesSearched && !text.empty(); ++line) {
    const std::string_view candidate = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), candidate.size() + 1));
    if (trim(candidate).starts_with('#') || std::ranges::count(candidate, '"') % 2 != 0) continue;
    for (const char separator : {',', ';', '\t', '|', ' '}) {
      const Cells columns = as_columns(CsvReader(candidate, separator, line).next());
      if (contains(columns, "m") && contains(columns, "n") && contains(columns, "k"))
        return Header{columns, separator, line, text};
    }
  }
  return std::nullopt;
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
  Row(const Header& header, const Cells& cells) : header_(header), cells_(cells) {
    const auto filled = [](const Cells& of) {
      return of.rend() - std::ranges::find_if(of.rbegin(), of.rend(), [](const auto& cell) { return !cell.empty(); });
    };
    if (filled(cells) > std::ssize(header.columns) || std::ssize(cells) < filled(header.columns)) {
      bad_input("the row has {} cells, but the header on line {} has {}. Give one for each column.", cells.size(),
                header.line, header.columns.size());
    }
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

  // Spreadsheets write 4096 as 4096.0. But 4.000 is four thousand in much of the world, so it is not guessed at.
  [[nodiscard]] int64_t size(std::string_view column) const {
    std::string digits = cell(column);
    const size_t point = digits.find_first_of(".,");
    if (point <= 3 && digits.size() == point + 4) {
      bad_input("{} is {}, where the mark may separate thousands or decimals. Write plain digits.", column,
                quote(digits));
    }
    if (point != std::string::npos && digits.find_first_not_of('0', point + 1) == std::string::npos)
      digits.resize(point);
    return parse_integer(column, digits, 0, kMaxExtent);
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

  const Header& header_;
  const Cells& cells_;
};

void check_header(const std::string& path, const Header& header, AiterFamily family, ProblemList& list) {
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

std::string retargeting_notice(const std::string& path, const std::map<DataType, int64_t>& rows, bool fnuz) {
  std::vector<std::string> changes;
  changes.reserve(rows.size());
  for (const auto& [type, count] : rows) {
    changes.push_back(fmt::format("{} is read as {} in {} row{}", name_of(type), name_of(in_flavour(type, fnuz)), count,
                                  count == 1 ? "" : "s"));
  }
  return fmt::format("{}: the target's fp8 is of the {} flavour, so {}.", path, fnuz ? "FNUZ" : "OCP",
                     join(changes, ", and "));
}

}  // namespace

bool read_aiter_csv(const std::string& path, std::string_view text, const ReadOptions& options, ProblemList& list) {
  const std::optional<Header> header = find_header(text);
  if (!header) return false;
  const AiterFamily family = options.family ? *options.family : family_of_file(path, header->columns);
  check_header(path, *header, family, list);
  const DataType own_fp8 = in_flavour(DataType::e4m3, options.fnuz);
  std::map<DataType, int64_t> retargeted;
  bool unnamed = false;
  for (CsvReader reader(header->body, header->separator, header->line + 1); !reader.done();) {
    const std::string place = fmt::format("{}:{}", path, reader.line());
    const Cells cells = with_context(place, [&] { return reader.next(); });
    const bool blank = std::ranges::all_of(cells, &std::string::empty);
    if (blank || is_comment(cells) || as_columns(cells) == header->columns) continue;
    list.add(place, [&] {
      const Row row(*header, cells);
      const DataType named = row.input_type(family).value_or(own_fp8);
      const GemmProblem problem = row.problem(family, is_fp8(named) ? in_flavour(named, options.fnuz) : named);
      if (problem.a.type != named) ++retargeted[named];
      unnamed = unnamed || !row.input_type(family);
      return problem;
    });
  }
  if (!retargeted.empty()) list.notices.push_back(retargeting_notice(path, retargeted, options.fnuz));
  if (unnamed)
    list.notices.push_back(
        fmt::format("{}: its fp8 has no stated flavour, and is read as the target's, {}.", path, name_of(own_fp8)));
  return true;
}

}  // namespace kw::import
