#include "import/hipblaslt/call.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "import/blas_call.hpp"
#include "import/csv.hpp"
#include "import/hipblaslt/keys.hpp"
#include "import/unknown.hpp"

namespace kw::import::hipblaslt {
namespace {

constexpr int64_t kDefaultSize = 128;
constexpr int64_t kMostStride = std::numeric_limits<int64_t>::max();
constexpr int64_t kMostCalls = int64_t{1} << 48;

struct Lack {
  std::string_view key;
  std::string_view what;
};

constexpr auto kLacks = std::to_array<Lack>({{"use_e", "a second output"},
                                             {"gradient", "gradient epilogues"},
                                             {"scaleAlpha_vector", "a vector of alphas"},
                                             {"scaleC", "a scale on C"},
                                             {"scaleD", "a scale on D"},
                                             {"amaxD", "the largest value of D"},
                                             {"amaxScaleA", "scales found from the input"},
                                             {"amaxScaleB", "scales found from the input"},
                                             {"swizzleA", "hipBLASLt's swizzled layout"},
                                             {"swizzleB", "hipBLASLt's swizzled layout"},
                                             {"alphai", "complex numbers"},
                                             {"betai", "complex numbers"},
                                             {"batch_mode", "a batch that is a list of pointers"},
                                             {"batch_offset_a", "offsets from a list of pointers"},
                                             {"batch_offset_b", "offsets from a list of pointers"},
                                             {"batch_offset_c", "offsets from a list of pointers"},
                                             {"batch_offset_d", "offsets from a list of pointers"},
                                             {"uniform_summation_order", "hipBLASLt's order of sums"}});

// A grouped call gives these once for each product.
bool is_of_one_product(std::string_view key) {
  return key == "m" || key == "n" || key == "k" || key.starts_with("ld") || key.starts_with("stride_");
}

class Call {
 public:
  explicit Call(const std::vector<Setting>& settings) {
    for (const auto& [name, value] : settings) {
      const Key* key = find_key(name);
      if (key == nullptr) {
        if (!is_remark(name)) account_for_unknown("the setting " + quote(name), value, call_.notices);
      } else if (key->describes_call) {
        const auto [entry, added] = values_.emplace(key->name, value);
        if (!added && entry->second != value) repeated_.insert(key->name);
        if (is_of_one_product(key->name)) lists_[key->name].push_back(value);
      }
    }
  }

  Reading read() && {
    refuse_what_we_lack();
    const int64_t groups = is_set("grouped_gemm") ? count_groups() : 0;
    for (const std::string_view key : repeated_) {
      if (groups == 0 || !is_of_one_product(key))
        bad_input("{} is given twice, with different values. Give it once.", key);
    }
    if (groups > 0) require_alike_products();
    call_.m = integer("m", kMaxExtent).value_or(kDefaultSize);
    call_.n = groups > 0 ? rows_of_all(groups) : integer("n", kMaxExtent).value_or(kDefaultSize);
    call_.k = integer("k", kMaxExtent).value_or(kDefaultSize);
    call_.batch = integer("batch_count", kMaxExtent).value_or(1);
    call_.alpha = parse_float("alpha", text("alpha").value_or("1"));
    call_.beta = parse_float("beta", text("beta").value_or("0"));
    const int64_t count = integer("call_count", kMostCalls).value_or(1);
    call_.a.storage = storage('a', transposed("transA"), call_.m, call_.k);
    call_.b.storage = storage('b', transposed("transB"), call_.k, call_.n);
    call_.d = storage(is_set("c_equal_d") ? 'c' : 'd', /*transposed=*/false, call_.m, call_.n);
    call_.d.type = type("d_type");
    if (call_.beta != 0) call_.c = storage('c', /*transposed=*/false, call_.m, call_.n);
    read_scales("scaleA", call_.a, !call_.a.storage.transposed);
    read_scales("scaleB", call_.b, call_.b.storage.transposed);
    read_precision();
    read_epilogue();
    Reading reading = std::move(call_).reading();
    reading.count = count;
    if (groups > 0) make_grouped(reading, groups);
    return reading;
  }

 private:
  // The products that a command lists, or the number that a table or a profile gives.
  [[nodiscard]] int64_t count_groups() const {
    const std::string_view said = values_.at("grouped_gemm");
    const bool number = !said.empty() && said.find_first_not_of("0123456789.") == std::string_view::npos;
    int64_t groups = number ? integer("grouped_gemm", kMaxExtent).value_or(1) : 1;
    for (const auto& [key, list] : lists_) groups = std::max<int64_t>(groups, std::ssize(list));
    return groups;
  }

  // Only n, which counts a group's rows, may vary. Strides lead through a batch, which a group cannot have.
  void require_alike_products() const {
    for (const std::string_view key : repeated_) {
      if (key == "n" || key.starts_with("stride_")) continue;
      fail(ErrorKind::unsupported,
           "{} differs between the grouped products, but the kernels let only n differ. Give them one by one.", key);
    }
  }

  // Where a list is short, hipblaslt-bench gives every product its last value.
  [[nodiscard]] int64_t rows_of_all(int64_t groups) const {
    const auto found = lists_.find("n");
    if (found == lists_.end()) return groups * kDefaultSize;
    int64_t total = 0;
    int64_t last = 0;
    for (const std::string_view rows : found->second)
      total += last = parse_integer("n", whole_number("n", rows), 0, kMaxExtent);
    return std::ssize(found->second) == groups ? total : groups * last;
  }

  static void make_grouped(Reading& reading, int64_t groups) {
    GroupedProblem grouped{*reading.problems.front().gemm(), groups};
    grouped.gemm.w.batch_stride.reset();
    grouped.gemm.w_scale.batch_stride.reset();
    require_valid(grouped);
    reading.problems = {grouped};
    reading.notices.emplace_back(
        "grouped products are read as one tensor of rows and one of weights. Only the sum of their n is kept, since "
        "a group's size is an input at run time.");
  }

  [[nodiscard]] std::optional<std::string> text(std::string_view key) const {
    const auto found = values_.find(key);
    if (found == values_.end()) return std::nullopt;
    if (found->second.empty()) bad_input("{} has no value. Give one after it.", key);
    return lower_case(found->second);
  }

  [[nodiscard]] std::optional<int64_t> integer(std::string_view key, int64_t most) const {
    const std::optional<std::string> digits = text(key);
    return digits ? std::optional(parse_integer(key, whole_number(key, *digits), 0, most)) : std::nullopt;
  }

  // Tables give the number of products under grouped_gemm.
  [[nodiscard]] bool is_set(std::string_view key) const {
    const auto found = values_.find(key);
    if (found == values_.end()) return false;
    const std::string_view value = found->second;
    if (is_off(value)) return false;
    const bool number = value.find_first_not_of("0123456789.") == std::string_view::npos;
    return number || value == "on" || parse_flag(key, value);
  }

  // For real types, C is T.
  [[nodiscard]] bool transposed(std::string_view key) const {
    const std::string letter = text(key).value_or("n");
    if (letter != "n" && letter != "t" && letter != "c")
      bad_input("{} is {}. Give N or T.", key, quote(values_.at(key)));
    return letter != "n";
  }

  [[nodiscard]] DataType type(std::string_view key) const {
    using enum DataType;
    static const std::map<std::string, DataType> kTypes = {
        {"f32_r", f32},   {"s", f32},      {"f16_r", f16},          {"h", f16},
        {"bf16_r", bf16}, {"i8_r", i8},    {"i32_r", i32},          {"f8_r", e4m3},
        {"bf8_r", e5m2},  {"f4_r", mxfp4}, {"f8_fnuz_r", e4m3fnuz}, {"bf8_fnuz_r", e5m2fnuz}};
    if (!values_.contains(key)) key = "precision";
    const std::string name = text(key).value_or("f16_r");
    if (const auto found = kTypes.find(name); found != kTypes.end()) return found->second;
    const bool real = name.ends_with("_r") || name.ends_with("_c") || name == "d";
    fail(real ? ErrorKind::unsupported : ErrorKind::input,
         "{} is {}, for which there are no kernels. Use f32_r, f16_r, bf16_r, f8_r, bf8_r, f4_r or i8_r.", key,
         quote(name));
  }

  void refuse_what_we_lack() const {
    if (values_.contains("yaml")) fail(ErrorKind::unsupported, "the line runs a --yaml file. Give that file itself.");
    if (const std::string function = text("function").value_or("matmul"); function != "matmul")
      fail(ErrorKind::unsupported, "the function is {}. Only matmul is read.", quote(function));
    for (const auto& [key, what] : kLacks) {
      if (!is_set(key)) continue;
      fail(ErrorKind::unsupported, "{} is set, but there are no kernels for {}. Leave it out{}.", key, what,
           key == "swizzleA" ? ", or write a problem line with preshuffled=1 for our own packed weights" : "");
    }
  }

  // hipblaslt-bench raises a leading dimension that is too small, and without any_stride a stride too.
  Storage storage(char matrix, bool transposed, int64_t rows, int64_t columns) {
    if (transposed) std::swap(rows, columns);
    const std::string leading_key = fmt::format("ld{}", matrix);
    const std::string stride_key = fmt::format("stride_{}", matrix);
    const int64_t leading = integer(leading_key, kMostStride).value_or(0);
    std::optional<int64_t> stride = integer(stride_key, kMostStride);
    if (leading != 0 && leading < rows) {
      call_.notices.push_back(
          fmt::format("{} is less than a column, so it is read as packed, as hipblaslt-bench does.", leading_key));
    }
    if (call_.batch > 1 && stride && columns > 0 && *stride / columns < std::max(leading, rows) &&
        !is_set("any_stride")) {
      stride.reset();
      call_.notices.push_back(fmt::format(
          "{} is less than a matrix, so it is read as packed, as hipblaslt-bench does. any_stride keeps it.",
          stride_key));
    }
    return {.type = type(fmt::format("{}_type", matrix)),
            .transposed = transposed,
            .leading = std::max(leading, rows),
            .batch_stride = stride};
  }

  // Older releases have a bare switch, or a letter.
  void read_scales(std::string_view key, BlasCall::Input& input, bool k_is_strided) {
    const auto found = values_.find(key);
    const std::string mode = found == values_.end() ? "0" : lower_case(whole_number(key, found->second));
    if (is_off(mode)) return;
    if (mode.empty() || mode == "1" || mode == "s" || mode == "scalar" || mode == "true") {
      input.scaling = Scaling::tensor;
    } else if (mode == "2" || mode == "v" || mode == "vector") {
      input.scaling = Scaling::row;
    } else if (mode == "3") {
      input.scaling = Scaling::mx;
      input.scales.transposed = k_is_strided;
    } else if (mode == "1001") {
      input.scaling = Scaling::mx;
      input.scales.shuffle = Shuffle::aiter;
      call_.notices.emplace_back("pre-swizzled scales are read as aiter's scale shuffle.");
    } else {
      fail(ErrorKind::unsupported, "{} is {}, for which there are no kernels. Use 0, 1, 2, 3 or 1001.", key,
           quote(mode));
    }
  }

  void read_precision() {
    std::string sums = text("compute_type").value_or("f32_r");
    if (sums.starts_with("c_")) sums.erase(0, 2);
    if (sums == "f64_r" || sums == "d")
      fail(ErrorKind::unsupported, "compute_type is {}, but every kernel sums in 32 bits. Use f32_r.", quote(sums));
    if (sums != "f32_r" && sums != "s" && sums != "i32_r") {
      if (!sums.ends_with("_r") && sums != "x")
        bad_input("compute_type is {}. Give f32_r, xf32_r, f32_bf16_r or i32_r.", quote(sums));
      call_.note_less_precision("compute_type " + quote(sums));
    }
    for (const auto& [key, input] :
         {std::pair("compute_input_typeA", &call_.a), std::pair("compute_input_typeB", &call_.b)}) {
      if (text(key).value_or("").ends_with("_r") && type(key) != input->storage.type) call_.note_less_precision(key);
    }
  }

  // Logs name a bias type even where there is no bias.
  void read_epilogue() {
    if (is_set("bias_vector")) {
      if (text("bias_source").value_or("d") != "d")
        fail(ErrorKind::unsupported, "bias_source is {}, but a bias runs only along D's rows. Give d.",
             quote(values_.at("bias_source")));
      if (call_.batch > 1 && is_set("bias_stride"))
        fail(ErrorKind::unsupported, "bias_stride is set, but a batch shares one bias. Give 0.");
      call_.bias = text("bias_type").value_or("").ends_with("_r") ? type("bias_type") : call_.d.type;
    }
    static const std::map<std::string, Activation> kActivations = {{"none", Activation::none},
                                                                   {"relu", Activation::relu},
                                                                   {"gelu", Activation::gelu_tanh},
                                                                   {"swish", Activation::silu}};
    const std::string name = text("activation_type").value_or("none");
    if (!kActivations.contains(name)) {
      fail(ErrorKind::unsupported, "there are no kernels for the activation {}. Use none, relu, gelu or swish.",
           quote(name));
    }
    call_.activation = kActivations.at(name);
    for (const auto& [key, usual] :
         {std::pair("activation_arg1", name == "swish" ? "1" : "0"), {"activation_arg2", "inf"}}) {
      const std::string value = text(key).value_or(usual);
      if (name == "none" || is_off(value) || whole_number(key, value) == usual) continue;
      fail(ErrorKind::unsupported, "{} is {}, but no kernel's activation takes an argument. Leave it out.", key,
           quote(value));
    }
  }

  std::map<std::string_view, std::string_view> values_;
  std::set<std::string_view> repeated_;  // With different values.
  std::map<std::string_view, std::vector<std::string_view>> lists_;
  BlasCall call_;
};

}  // namespace

Reading read_call(const std::vector<Setting>& settings) { return Call(settings).read(); }

}  // namespace kw::import::hipblaslt
