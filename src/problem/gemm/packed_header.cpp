#include "problem/gemm/packed_header.hpp"

#include <cstring>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "problem/gemm/tiles.hpp"

namespace kw {
namespace {

constexpr std::string_view kMaker = "Kernwright ";

std::string_view text_of(const PackedHeader& header) {
  return {header.text.data(), strnlen(header.text.data(), header.text.size())};
}

// Groups of 128 and more all have one layout.
std::string layout_of(const GemmProblem& problem) {
  if (problem.w.type != DataType::int4) return "";
  const WeightGroup& group = problem.group;
  return fmt::format(" group {} {}{}{}", Cell::of(problem.w.type, group).group_depth(), name_of(group.scales),
                     group.zeros ? " zeros" : "", group.reordered ? " reordered" : "");
}

}  // namespace

PackedHeader PackedHeader::of(const GemmProblem& problem, std::string_view target) {
  const DataType codes = element_type(problem.w.type);  // MXFP8 keeps its scales apart, so it is packed as fp8 is.
  const std::string kind = fmt::format("{}{} {} {}{}", kMaker, KW_VERSION, target, name_of(codes), layout_of(problem));
  PackedHeader header{.tag = std::stoi(sha256(kind).substr(0, 7), nullptr, 16),
                      .n = static_cast<int32_t>(problem.n),
                      .k = static_cast<int32_t>(problem.k),
                      .wide_scales = problem.wide_scales ? 1 : 0};
  fmt::format_to_n(header.text.data(), header.text.size(), "{} {}x{}", kind, problem.n, problem.k);
  return header;
}

void PackedHeader::require_same(const std::byte* found) const {
  PackedHeader other;
  std::memcpy(&other, found, sizeof other);
  if (other.tag == tag && other.n == n && other.k == k && other.text == text) return;
  if (!text_of(other).starts_with(kMaker)) {
    bad_input(
        "w does not start with the header of packed weights, but the problem has preshuffled=1. Pack them with this "
        "version's kw_pack_weight, and pass all of the result.");
  }
  bad_input("w was packed as {}, but the plan takes {}. Pack the weights again, for this problem and target.",
            quote(text_of(other)), quote(text_of(*this)));
}

}  // namespace kw
