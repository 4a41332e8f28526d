#include "import/aiter_experts.hpp"

#include <algorithm>

#include "import/csv.hpp"
#include "import/unknown.hpp"
#include "problem/gemm/packing.hpp"

namespace kw::import {
namespace {

class Row {
 public:
  Row(const AiterRow& cells, bool fnuz) : cells_(cells), fnuz_(fnuz) {}

  Reading read() && {
    problem_.tokens = size("token");
    problem_.hidden = size("model_dim");
    problem_.inner = size("inter_dim");
    problem_.experts = size("expert");
    problem_.top_k = size("topk");
    refuse_what_we_lack();
    read_activation();
    read_types();
    // Weights are shuffled once, when a model is loaded, so the target's own layout takes the place of aiter's.
    problem_.down.w.shuffle = Shuffle::packed;
    const bool splits_a_tile = gates_by_halves(problem_.activation) && problem_.inner % kTileSide != 0;
    if (problem_.scaling != Scaling::mx || !splits_a_tile) problem_.gate_up.w.shuffle = Shuffle::packed;
    require_valid(problem_);
    return {.problems = {problem_}, .notices = std::move(notices_)};
  }

 private:
  // Empty if it is missing, which aiter writes as Null.
  [[nodiscard]] std::string cell(std::string_view column) const {
    const auto found = cells_.find(column);
    return found == cells_.end() || lower_case(found->second) == "null" ? "" : found->second;
  }

  [[nodiscard]] int64_t size(std::string_view column) const {
    return parse_integer(column, whole_number(column, cell(column)), 0, kMaxExtent);
  }

  [[nodiscard]] bool flag(std::string_view column, bool otherwise) const {
    return cell(column).empty() ? otherwise : parse_flag(column, whole_number(column, cell(column)));
  }

  // Such as "silu", of ActivationType.Silu.
  [[nodiscard]] std::string member(std::string_view column, std::string_view enumeration, const char* otherwise) const {
    const std::string name = lower_case(cell(column));
    if (name.empty()) return otherwise;
    return name.starts_with(enumeration) ? name.substr(enumeration.size()) : name;
  }

  [[noreturn]] void refuse(std::string_view column, std::string_view reason) const {
    fail(ErrorKind::unsupported, "{} is {}, {}", column, cell(column).empty() ? "not given" : quote(cell(column)),
         reason);
  }

  void refuse_what_we_lack() const {
    if (flag("doweight_stage1", false))
      refuse("doweight_stage1", "but there are no kernels that weight a route before its activation. Give 0.");
    for (const char* column : {"hidden_pad", "intermediate_pad"}) {
      if (!cell(column).empty() && !is_off(cell(column)))
        refuse(column, "but no kernel skips padding. Give the sizes without it, and 0 here.");
    }
    if (!cell("shared_expert_id").empty() && !cell("shared_expert_id").starts_with("-1"))
      refuse("shared_expert_id", "but no kernel has an expert of another kind. Give the shared expert as GEMMs.");
    for (const auto& [column, value] : cells_) {
      if (!is_fmoe_column(column) && changes_a_product(column, value))
        refuse(fmt::format("the column {}", quote(column)), "which changes the layer but is not read. Remove it.");
    }
  }

  void read_activation() {
    using enum Activation;
    static const std::map<std::string, Activation> kGated = {{"silu", swiglu}, {"gelu", geglu}, {"swiglu", swiglu_oai}};
    static const std::map<std::string, Activation> kUngated = {
        {"silu", silu}, {"gelu", gelu}, {"relu2", relu2}, {"no", none}};
    const bool gated = flag("use_g1u1", true);
    const auto& known = gated ? kGated : kUngated;
    const auto found = known.find(member("act_type", "activationtype.", "silu"));
    if (found == known.end()) {
      refuse("act_type", gated ? "for which there are no kernels with a gate. Use Silu, Gelu or Swiglu."
                               : "for which there are no kernels without a gate. Use Silu, Gelu, Relu2 or No.");
    }
    problem_.activation = found->second;
    if (problem_.activation == swiglu_oai)
      notices_.emplace_back(
          "Swiglu is read as gpt-oss's swiglu_oai. The table has no biases, so add bias=1 for those.");
  }

  DataType type(std::string_view column, DataType otherwise) {
    if (cell(column).empty()) return otherwise;
    if (lower_case(cell(column)) == "fp8") {
      const DataType own = in_flavour(DataType::e4m3, fnuz_);
      notices_.push_back(fmt::format("its fp8 has no stated flavour, and is read as the target's, {}.", name_of(own)));
      return own;
    }
    const std::optional<DataType> named = find_torch_type(cell(column));
    if (!named) {
      refuse(column,
             "for which there are no kernels. Use torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.int8 or "
             "torch.float4_e2m1fn_x2.");
    }
    return *named;
  }

  void read_types() {
    static const std::map<std::string, Scaling> kScalings = {
        {"no", Scaling::none},     {"per_tensor", Scaling::tensor},  {"per_token", Scaling::row},
        {"per_1x32", Scaling::mx}, {"per_1x128", Scaling::block128}, {"per_128x128", Scaling::block128}};
    const auto scaling = kScalings.find(member("q_type", "quanttype.", "no"));
    if (scaling == kScalings.end())
      refuse("q_type", "for which there are no kernels. Use No, per_Tensor, per_Token, per_1x128 or per_1x32.");
    problem_.scaling = scaling->second;
    const DataType x = problem_.x.type = problem_.out.type = type("dtype", DataType::bf16);
    const DataType w = problem_.gate_up.w.type = problem_.down.w.type = type("q_dtype_w", x);

    const bool by_32 = problem_.scaling == Scaling::mx;
    if (by_32 != (w == DataType::mxfp4) || (problem_.scaling == Scaling::none) != (bytes_of(w) > 1)) {
      refuse("q_type", fmt::format("but there are no kernels for that with weights in {}. 16 bits take No, fp4 takes "
                                   "per_1x32, and 8 bits take the others.",
                                   name_of(w)));
    }
    const DataType multiplied = problem_.product("down").gemm.a.type;
    if (type("q_dtype_a", multiplied) != multiplied) {
      refuse("q_dtype_a", fmt::format("but with weights in {} the kernels' activations are in {}. Give that.",
                                      name_of(w), name_of(multiplied)));
    }
    if (problem_.scaling == Scaling::tensor)
      notices_.emplace_back("per_Tensor is read for the weights. The kernels give each token a scale of its own.");
  }

  const AiterRow& cells_;
  bool fnuz_;
  MoeProblem problem_;
  std::vector<std::string> notices_;
};

}  // namespace

bool is_fmoe_column(std::string_view column) {
  static const std::vector<std::string_view> kOthers = split_words(
      "act_type dtype q_dtype_a q_dtype_w q_type use_g1u1 doweight_stage1 hidden_pad intermediate_pad "
      "shared_expert_id");
  return std::ranges::count(kFmoeSizes, column) + std::ranges::count(kOthers, column) > 0;
}

bool is_fmoe_remark(std::string_view column) {
  static const std::vector<std::string_view> kRemarks = split_words(
      "block_m ksplit us1 kernelname1 err1 us2 kernelname2 err2 total_us run_1stage xbf16 flat tag _tag err gate_mode");
  return std::ranges::count(kRemarks, column) > 0;
}

Reading read_fmoe_row(const AiterRow& row, bool fnuz) { return Row(row, fnuz).read(); }

}  // namespace kw::import
