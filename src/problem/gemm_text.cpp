#include "problem/gemm_text.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace kw {
namespace {

constexpr auto kKeys = std::to_array<std::string_view>(
    {"m",       "n",       "k",     "a",    "w",        "out",      "batch",     "trans_a",   "trans_w",
     "lda",     "ldw",     "ldc",   "ldd",  "stride_a", "stride_w", "stride_c",  "stride_d",  "align_a",
     "align_w", "align_d", "alpha", "beta", "c",        "bias",     "bias_type", "activation"});

// Keys of the public problem syntax that only make sense for quantised types.
constexpr auto kQuantisedKeys = std::to_array<std::string_view>({"scale", "mx_block", "preshuffled"});

class Settings {
 public:
  explicit Settings(std::string_view text) : settings_(parse_settings(text)) {
    for (const auto& [key, value] : settings_) {
      if (key == "preshuffled" && !parse_flag(key, value)) continue;
      if (std::ranges::find(kQuantisedKeys, key) != kQuantisedKeys.end()) {
        fail(ErrorKind::unsupported, "{}={}: there are no kernels for scaled or preshuffled operands. Leave it out.",
             key, quote(value));
      }
      parse_choice("key", key, kKeys);
    }
  }

  [[nodiscard]] std::optional<std::string_view> text(std::string_view key) const {
    const auto found = std::ranges::find(settings_, key, &Setting::key);
    return found == settings_.end() ? std::nullopt : std::optional(found->value);
  }

  [[nodiscard]] std::optional<int64_t> integer(std::string_view key, int64_t most) const {
    const auto value = text(key);
    return value ? std::optional(parse_integer(key, *value, 0, most)) : std::nullopt;
  }

  [[nodiscard]] int64_t extent(std::string_view key) const {
    const auto value = integer(key, kMaxExtent);
    if (!value) bad_input("the key {} is missing. A problem needs m, n and k.", key);
    return *value;
  }

  [[nodiscard]] bool flag(std::string_view key) const { return parse_flag(key, text(key).value_or("0")); }

  [[nodiscard]] DataType type(std::string_view key, DataType otherwise) const {
    return parse_data_type(key, text(key).value_or(name_of(otherwise)));
  }

  [[nodiscard]] Storage storage(const std::string& name, DataType element) const {
    constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
    const int64_t alignment = integer("align_" + name, 1 << 30).value_or(kFullAlignment);
    return {.type = element,
            .transposed = flag("trans_" + name),
            .leading = integer("ld" + name, kAny),
            .batch_stride = integer("stride_" + name, kAny),
            .alignment = static_cast<int>(alignment)};
  }

 private:
  std::vector<Setting> settings_;
};

void add_layout(std::vector<ProblemField>& fields, const std::string& name, const Matrix& matrix) {
  if (matrix.transposed) fields.push_back({"trans_" + name, int64_t{1}});
  if (matrix.leading != matrix.columns) fields.push_back({"ld" + name, matrix.leading});
  if (matrix.batch > 1 && matrix.batch_stride != checked_multiply(matrix.rows, matrix.leading)) {
    fields.push_back({"stride_" + name, matrix.batch_stride});
  }
  // C is read one element at a time, so its alignment tells kernels nothing.
  if (matrix.alignment < kFullAlignment && name != "c") fields.push_back({"align_" + name, int64_t{matrix.alignment}});
}

}  // namespace

std::vector<ProblemField> fields_of(const GemmProblem& problem) {
  const auto spelled = [](auto value) { return std::string(name_of(value)); };
  std::vector<ProblemField> fields = {{"m", problem.m},
                                      {"n", problem.n},
                                      {"k", problem.k},
                                      {"a", spelled(problem.a.type)},
                                      {"w", spelled(problem.w.type)},
                                      {"out", spelled(problem.d.type)}};
  if (problem.batch != 1) fields.push_back({"batch", problem.batch});
  const std::map<std::string, Matrix> tensors = problem.tensors();
  for (const char* name : {"a", "w", "c", "d"}) {
    if (tensors.contains(name)) add_layout(fields, name, tensors.at(name));
  }
  if (problem.alpha != 1) fields.push_back({"alpha", problem.alpha});
  if (problem.reads_c()) fields.push_back({"beta", problem.beta});
  if (problem.reads_c() && problem.c.type != problem.d.type) fields.push_back({"c", spelled(problem.c.type)});
  if (problem.bias) fields.push_back({"bias", int64_t{1}});
  if (problem.bias && *problem.bias != problem.d.type) fields.push_back({"bias_type", spelled(*problem.bias)});
  if (problem.activation != Activation::none) fields.push_back({"activation", spelled(problem.activation)});
  return fields;
}

std::string to_text(const GemmProblem& problem) {
  std::string line = "gemm";
  for (const ProblemField& field : fields_of(problem)) {
    std::visit([&](const auto& value) { line += fmt::format(" {}={}", field.key, value); }, field.value);
  }
  return line;
}

GemmProblem parse_problem(std::string_view line) {
  line = trim(line.substr(0, line.find('#')));
  const std::string_view operation = line.substr(0, line.find_first_of(" \t"));
  if (operation == "attention") fail(ErrorKind::unsupported, "there are no kernels for attention, only for gemm.");
  if (operation != "gemm") {
    bad_input("unknown operation {}. A problem line looks like: gemm m=16 n=4096 k=4096", quote(operation));
  }
  const Settings settings(line.substr(operation.size()));
  const DataType input = settings.type("a", settings.type("w", DataType::bf16));
  const DataType output = settings.type("out", input);
  const DataType bias = settings.type("bias_type", output);
  const GemmProblem problem{
      .m = settings.extent("m"),
      .n = settings.extent("n"),
      .k = settings.extent("k"),
      .batch = settings.integer("batch", kMaxExtent).value_or(1),
      .a = settings.storage("a", input),
      .w = settings.storage("w", settings.type("w", input)),
      .c = settings.storage("c", settings.type("c", output)),
      .d = settings.storage("d", output),
      .bias = settings.flag("bias") ? std::optional(bias) : std::nullopt,
      .alpha = parse_float("alpha", settings.text("alpha").value_or("1")),
      .beta = parse_float("beta", settings.text("beta").value_or("0")),
      .activation = parse_name<Activation>("activation", settings.text("activation").value_or("none"))};
  if (settings.text("bias_type") && !problem.bias) bad_input("bias_type is given without a bias. Add bias=1.");
  validate(problem);
  return problem;
}

}  // namespace kw
