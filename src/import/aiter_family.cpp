#include "import/aiter_family.hpp"

#include <algorithm>
#include <array>

namespace kw::import {

std::span<const std::string_view> spellings(AiterFamily /*tag*/) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"bf16", "a8w8", "a8w8_bpreshuffle", "a8w8_blockscale", "a8w8_blockscale_bpreshuffle", "a4w4_blockscale"});
  return kNames;
}

AiterFamily parse_family(std::string_view text) {
  return text == "a4w4" ? AiterFamily::a4w4_blockscale : parse_name<AiterFamily>("--family", text);
}

AiterFamily family_of_file(const std::string& path, std::span<const std::string> columns) {
  const std::string name = lower_case(path.substr(path.rfind('/') + 1));
  const auto says = [&](const char* word) { return name.find(word) != std::string::npos; };
  const auto has = [&](const char* column) { return std::ranges::find(columns, column) != columns.end(); };
  // A model's name stands beside the family's, and may itself hold bf16 or a8w8. Only the bf16 family has dtype.
  if (says("bf16") && has("dtype")) return AiterFamily::bf16;
  if (says("a4w4") && says("a8w8"))
    bad_input("{}: its name has both a4w4 and a8w8. Say which it is with --family.", path);
  if (says("a4w4")) return AiterFamily::a4w4_blockscale;
  if (!says("a8w8") && (says("bf16") || !has("q_dtype_w"))) return AiterFamily::bf16;
  if (says("blockscale"))
    return says("preshuffle") ? AiterFamily::a8w8_blockscale_bpreshuffle : AiterFamily::a8w8_blockscale;
  return says("preshuffle") ? AiterFamily::a8w8_bpreshuffle : AiterFamily::a8w8;
}

void apply_family(AiterFamily family, GemmProblem& problem) {
  if (family == AiterFamily::bf16) return;
  if (family == AiterFamily::a4w4_blockscale) {
    problem.a_scale.shuffle = Shuffle::aiter;
  } else {
    problem.a_scaling = problem.w_scaling = has_block128(family) ? Scaling::block128 : Scaling::row;
  }
  // Weights are shuffled once, when a model is loaded, so the target's own layout takes the place of aiter's.
  if (family != AiterFamily::a8w8 && family != AiterFamily::a8w8_blockscale) problem.w.shuffle = Shuffle::packed;
  problem.a_scale.transposed = family == AiterFamily::a8w8_blockscale_bpreshuffle;
}

}  // namespace kw::import
