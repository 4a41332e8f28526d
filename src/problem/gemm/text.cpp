#include "problem/gemm/text.hpp"

#include <algorithm>
#include <array>

#include "problem/gemm/packed_header.hpp"

namespace kw {
namespace {

const std::vector<std::string_view>& known_keys() {
  static const std::vector<std::string_view> kKeys = split_words(
      "m n k a w out batch groups trans_a trans_w lda ldw ldc ldd stride_a stride_w stride_c stride_d align_a align_w "
      "align_d align_a_scale align_w_scale alpha beta c bias bias_type activation scale a_scale w_scale mx_block "
      "group zeros group_scale reordered quantise fast_accum preshuffled wide_scales batch_invariant trans_a_scale "
      "trans_w_scale lda_scale ldw_scale stride_a_scale stride_w_scale shuffle_a_scale shuffle_w_scale");
  return kKeys;
}

class Settings : public LineKeys {
 public:
  explicit Settings(std::string_view text) : LineKeys(text, known_keys()) {}

  [[nodiscard]] int64_t extent(std::string_view key) const { return required(key, kMaxExtent, "m, n and k"); }

  [[nodiscard]] Storage storage(const std::string& name, DataType element) const {
    Storage read = layout(name, element);
    read.shuffle = is_always_packed(element) && !text("preshuffled") ? Shuffle::packed : shuffle(name);
    return read;
  }

  [[nodiscard]] Scaling scaling(const std::string& name, DataType type, bool takes_common = true) const {
    const auto given = text(name) || !takes_common ? text(name) : text("scale");
    if (given) return parse_name<Scaling>(text(name) ? name : "scale", *given);
    return is_mx(type) ? Scaling::mx : Scaling::none;
  }

 private:
  [[nodiscard]] Shuffle shuffle(const std::string& name) const {
    constexpr std::array<std::string_view, 2> kOfScales = {"none", "aiter"};
    if (name != "w") {
      const std::string key = "shuffle_" + name;
      return parse_choice(key, text(key).value_or("none"), kOfScales) == 0 ? Shuffle::none : Shuffle::aiter;
    }
    if (text("preshuffled") == "aiter") return Shuffle::aiter;
    return with_context("preshuffled takes 0, 1 or aiter", [&] { return flag("preshuffled"); }) ? Shuffle::packed
                                                                                                : Shuffle::none;
  }
};

}  // namespace

void add_layout(std::vector<ProblemField>& fields, const std::string& name, const Matrix& matrix, const Matrix& tight) {
  const int unit = elements_in_unit(matrix.type);
  const bool scales = name.ends_with("_scale");
  if (scales && matrix.shuffle == Shuffle::aiter) fields.push_back({"shuffle_" + name, "aiter"});
  if (matrix.transposed) fields.push_back({"trans_" + name, int64_t{1}});
  if (matrix.leading != tight.leading) fields.push_back({"ld" + name, matrix.leading * unit});
  const int64_t gapless = checked_multiply(matrix.rows, matrix.leading) + header_units(matrix.shuffle, matrix.type);
  if (matrix.batch > 1 && matrix.batch_stride != gapless) {
    fields.push_back({"stride_" + name, matrix.batch_stride * unit});
  }
  // C is read one element at a time, so its alignment tells kernels nothing.
  if (matrix.alignment < kFullAlignment && name != "c" && !scales)
    fields.push_back({"align_" + name, int64_t{matrix.alignment}});
}

WeightGroup read_group(const LineKeys& keys, DataType a, DataType w, Scaling scaling) {
  WeightGroup group;
  const bool int4 = w == DataType::int4;
  for (const std::string_view key : {"group", "zeros", "group_scale", "reordered"}) {
    if (keys.text(key) && !int4 && (key != "group" || scaling != Scaling::group)) {
      bad_input("{} is for w=int4{}, but w={}. Leave it out.", key, key == "group" ? ", or for scales by group" : "",
                name_of(w));
    }
  }
  if (const auto size = keys.text("group"))
    group.size = static_cast<int>(std::max<int64_t>(parse_integer("group", *size, -1, kMaxExtent), 0));
  group.zeros = keys.flag("zeros");
  group.reordered = keys.flag("reordered");
  if (int4) group.scales = keys.type("group_scale", is_16_bit(a) ? a : DataType::bf16);
  return group;
}

void add_group(std::vector<ProblemField>& fields, const GemmProblem& problem) {
  const WeightGroup& group = problem.group;
  const bool int4 = problem.w.type == DataType::int4;
  if (int4 || problem.w_scaling == Scaling::group)
    fields.push_back({"group", int64_t{group.size == WeightGroup::kWholeRow ? -1 : group.size}});
  if (group.zeros) fields.push_back({"zeros", int64_t{1}});
  if (int4 && group.scales != problem.a.type) fields.push_back({"group_scale", std::string(name_of(group.scales))});
  if (group.reordered) fields.push_back({"reordered", int64_t{1}});
}

namespace {

void add_layouts(std::vector<ProblemField>& fields, const GemmProblem& problem) {
  GemmProblem tight = problem;
  for (Storage* storage : {&tight.a, &tight.w, &tight.c, &tight.d, &tight.a_scale, &tight.w_scale})
    storage->leading.reset();
  const std::map<std::string, Matrix> tensors = problem.tensors();
  const std::map<std::string, Matrix> tight_tensors = tight.tensors();
  for (const char* name : {"a", "w", "c", "d", "a_scale", "w_scale"}) {
    if (tensors.contains(name)) add_layout(fields, name, tensors.at(name), tight_tensors.at(name));
  }
  for (const auto& [name, scales] : {std::pair("a", problem.a_scale), std::pair("w", problem.w_scale)}) {
    if (problem.scaling(name) == Scaling::mx && scales.alignment < 4)  // Some targets copy e8m0 a word at a time.
      fields.push_back({fmt::format("align_{}_scale", name), int64_t{scales.alignment}});
  }
}

void add_quantisation(std::vector<ProblemField>& fields, const GemmProblem& problem) {
  const auto add_scaling = [&](const char* key, Scaling scaling) {
    if (scaling != Scaling::none && scaling != Scaling::mx) fields.push_back({key, std::string(name_of(scaling))});
  };
  if (problem.a_scaling == problem.w_scaling) {
    add_scaling("scale", problem.a_scaling);
  } else {
    add_scaling("a_scale", problem.a_scaling);
    add_scaling("w_scale", problem.w_scaling);
  }
  add_group(fields, problem);
  if (problem.quantised_from) fields.push_back({"quantise", std::string(name_of(*problem.quantised_from))});
  if (problem.mx_block != 32) fields.push_back({"mx_block", int64_t{problem.mx_block}});
  if (problem.batch_invariant) fields.push_back({"batch_invariant", int64_t{1}});
  if (problem.fast_accum) fields.push_back({"fast_accum", int64_t{1}});
  if (problem.w.shuffle == Shuffle::packed && !is_always_packed(problem.w.type))
    fields.push_back({"preshuffled", int64_t{1}});
  if (problem.w.shuffle == Shuffle::aiter) fields.push_back({"preshuffled", "aiter"});
  if (problem.packed_mxfp4() && problem.wide_scales) fields.push_back({"wide_scales", int64_t{1}});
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
  add_quantisation(fields, problem);
  if (problem.batch != 1) fields.push_back({"batch", problem.batch});
  add_layouts(fields, problem);
  if (problem.alpha != 1) fields.push_back({"alpha", problem.alpha});
  if (problem.reads_c()) fields.push_back({"beta", problem.beta});
  if (problem.reads_c() && problem.c.type != problem.d.type) fields.push_back({"c", spelled(problem.c.type)});
  if (problem.bias) fields.push_back({"bias", int64_t{1}});
  if (problem.bias && *problem.bias != problem.d.type) fields.push_back({"bias_type", spelled(*problem.bias)});
  if (problem.activation != Activation::none) fields.push_back({"activation", spelled(problem.activation)});
  return fields;
}

std::string to_text(const GemmProblem& problem) { return line_of("gemm", fields_of(problem)); }

GemmProblem read_gemm(std::string_view keys) {
  const Settings settings(keys);
  const DataType named = settings.type("w", DataType::bf16);
  const DataType input = settings.type("a", is_always_packed(named) ? DataType::bf16 : named);
  const DataType arrives = settings.type("quantise", input);
  const DataType output = settings.type("out", bytes_of(arrives) < 2 ? DataType::bf16 : arrives);
  const DataType weights = settings.type("w", input);
  const DataType bias = settings.type("bias_type", output);
  const bool weight_only = is_16_bit(input) && traits_of(weights).bits < 16;
  const Scaling of_weights = settings.scaling("w_scale", weights);
  GemmProblem problem{.m = settings.extent("m"),
                      .n = settings.extent("n"),
                      .k = settings.extent("k"),
                      .batch = settings.integer("batch", kMaxExtent).value_or(1),
                      .a = settings.storage("a", input),
                      .w = settings.storage("w", weights),
                      .c = settings.storage("c", settings.type("c", output)),
                      .d = settings.storage("d", output),
                      .bias = settings.flag("bias") ? std::optional(bias) : std::nullopt,
                      .alpha = parse_float("alpha", settings.text("alpha").value_or("1")),
                      .beta = parse_float("beta", settings.text("beta").value_or("0")),
                      .activation = parse_name<Activation>("activation", settings.text("activation").value_or("none")),
                      .a_scaling = settings.scaling("a_scale", input, !weight_only),
                      .w_scaling = of_weights,
                      .a_scale = settings.storage("a_scale", DataType::f32),
                      .w_scale = settings.storage("w_scale", DataType::f32),
                      .mx_block = static_cast<int>(settings.integer("mx_block", 1 << 20).value_or(32)),
                      .group = read_group(settings, input, weights, of_weights),
                      .quantised_from = settings.text("quantise") ? std::optional(arrives) : std::nullopt,
                      .fast_accum = settings.flag("fast_accum"),
                      .wide_scales = settings.flag("wide_scales"),
                      .batch_invariant = settings.flag("batch_invariant")};
  if (int& size = problem.group.size;
      weights == DataType::int4 && size == problem.k && size % 128 != 0 && size != 32 && size != 64)
    size = WeightGroup::kWholeRow;
  if (problem.a_scaling == Scaling::none || problem.quantised_from) settings.require_unused("a_scale");
  if (problem.w_scaling == Scaling::none || problem.packed_mxfp4()) settings.require_unused("w_scale");
  if (settings.text("bias_type") && !problem.bias) bad_input("bias_type is given without a bias. Add bias=1.");
  return problem;
}

GemmProblem parse_gemm(std::string_view keys) {
  const GemmProblem problem = read_gemm(keys);
  validate(problem);
  return problem;
}

}  // namespace kw
