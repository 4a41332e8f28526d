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

Cells lowered(Cells cells) {
  for (std::string& cell : cells) cell = lower_case(cell);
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
      const Cells columns = lowered(CsvReader(candidate, separator, line).next());
      if (contains(columns, "m") && contains(columns, "n") && contains(columns, "k"))
        return Header{columns, separator, line, text};
    }
  }
  return std::nullopt;
}

DataType torch_type(std::string_view column, const std::string& cell) {
  std::string name = lower_case(cell);
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (name == "bfloat16" || name == "bf16") return DataType::bf16;
  if (name == "float16" || name == "half" || name == "fp16" || name == "f16") return DataType::f16;
  if (name == "float32" || name == "float" || name == "fp32" || name == "f32") return DataType::f32;
  if (name.starts_with("float8") || name.starts_with("float4") || name == "fp8" || name == "int8") {
    fail(ErrorKind::unsupported, "{} is {}: there are no kernels for this type, only for bf16 and f16.", column,
         quote(cell));
  }
  bad_input("unknown type {} in the column {}. Use torch.bfloat16, torch.float16 or torch.float32.", quote(cell),
            column);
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

  [[nodiscard]] GemmProblem problem() const {
    GemmProblem problem{.m = size("m"), .n = size("n"), .k = size("k")};
    for (const char* column : {"b", "batch"}) {
      if (contains(header_.columns, column)) problem.batch = size(column);
    }
    if (!cell("q_dtype_w").empty() || flag("scaleab") || flag("bpreshuffle")) {
      fail(ErrorKind::unsupported,
           "there are no kernels for quantised, scaled or preshuffled operands (q_dtype_w, scaleAB, bpreshuffle).");
    }
    problem.a.type = problem.w.type = type("dtype", DataType::bf16);
    problem.d.type = problem.c.type = type("outdtype", problem.a.type);
    if (flag("bias")) problem.bias = problem.d.type;
    validate(problem);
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

  [[nodiscard]] DataType type(std::string_view column, DataType otherwise) const {
    return missing(column) ? otherwise : torch_type(column, cell(column));
  }

  const Header& header_;
  const Cells& cells_;
};

void check_header(const std::string& path, const Header& header, ProblemList& list) {
  // The header M,N,K does not tell aiter's families apart; only the file's name does.
  const std::string name = lower_case(path.substr(path.rfind('/') + 1));
  for (const char* family : {"a8w8", "a4w4"}) {
    if (name.find(family) == std::string::npos || contains(header.columns, "dtype")) continue;
    fail(ErrorKind::unsupported,
         "{}: its name says that it is of aiter's {} family, and there are no quantised kernels. To tune "
         "its shapes in bf16, rename it.",
         path, family);
  }
  if (contains(header.columns, "b") && contains(header.columns, "batch")) {
    bad_input("{}:{}: the columns B and batch both give the batch. Remove one.", path, header.line);
  }
  for (const std::string& column : header.columns) {
    if (!contains(kReadColumns, column)) {
      if (!contains(kResultColumns, column))
        list.notices.push_back(fmt::format("{}:{}: the column {} is not used.", path, header.line, quote(column)));
    } else if (std::ranges::count(header.columns, column) > 1) {
      bad_input("{}:{}: the column {} appears twice. Remove one.", path, header.line, quote(column));
    }
  }
}

}  // namespace

bool read_aiter_csv(const std::string& path, std::string_view text, ProblemList& list) {
  const std::optional<Header> header = find_header(text);
  if (!header) return false;
  check_header(path, *header, list);
  for (CsvReader reader(header->body, header->separator, header->line + 1); !reader.done();) {
    const std::string place = fmt::format("{}:{}", path, reader.line());
    const Cells cells = with_context(place, [&] { return reader.next(); });
    const bool blank = std::ranges::all_of(cells, &std::string::empty);
    if (blank || is_comment(cells) || lowered(cells) == header->columns) continue;
    list.add(place, [&] { return Row(*header, cells).problem(); });
  }
  return true;
}

}  // namespace kw::import
