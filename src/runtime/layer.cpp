#include "runtime/layer.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "runtime/operations.hpp"

namespace kw::runtime {
namespace {

template <typename Operation>
Operation with_keys(Operation operation, std::string_view sizes) {
  for (const auto& [key, value] : parse_settings(sizes)) {
    if (!set_size(operation, key, parse_integer(key, value, 0, std::numeric_limits<int64_t>::max()))) {
      bad_input(
          "{} is fixed for this layer, or is none of its keys. Give m or batch for a GEMM; batch, seq_q (tokens "
          "if it is ragged), seq_kv or pages for attention; tokens, pages, positions or slot_count for "
          "write_cache; tokens for moe and rowwise; and any strides of its tensors.",
          quote(key));
    }
  }
  return operation;
}

Problem validated(const auto& operation) {
  validate(operation);
  return operation;
}

}  // namespace

bool same_layer(const Problem& left, const Problem& right) {
  return left.visit([&]<typename One>(const One& one) {
    return right.visit([&]<typename Other>(const Other& other) {
      if constexpr (std::is_same_v<One, Other>) return same_layer(one, other);
      return false;
    });
  });
}

bool same_layer_at_other_sizes(const Problem& problem, const Problem& other) {
  return problem.visit(
      [&](const auto& operation) { return same_layer(Problem(resized(operation, extents_of(other))), other); });
}

double distance(const Problem& left, const Problem& right) {
  const Extents one = extents_of(left);
  const Extents other = extents_of(right);
  double most = 1;
  for (size_t i = 0; i < one.size(); ++i) {
    const auto [smaller, larger] = std::minmax(one[i], other[i]);
    most = std::max(most, (static_cast<double>(larger) + 0.5) / (static_cast<double>(smaller) + 0.5));
  }
  return most;
}

Extents extents_of(const Problem& problem) {
  return problem.visit([](const auto& operation) { return extents_of(operation); });
}

Layout layout_of(const Problem& problem) {
  return problem.visit([](const auto& operation) { return layout_of(operation); });
}

std::optional<Problem> resized(const Problem& problem, const Extents& extents) {
  std::vector<Problem> valid;
  problem.visit([&](const auto& operation) { add_if_valid(valid, resized(operation, extents)); });
  return valid.empty() ? std::nullopt : std::optional(valid.front());
}

std::optional<Problem> with_layout_near(const Problem& problem, const Extents& extents, const Layout& layout) {
  for (const int fewer : {0, 1, 2, 4, 8}) {
    for (size_t which = 1; which < extents.size(); ++which) {
      Extents smaller = extents;
      smaller[which] -= fewer;
      const std::optional<Problem> found = smaller[which] > 0 ? resized(problem, smaller) : std::nullopt;
      if (found && layout_of(*found) == layout) return found;
    }
  }
  return std::nullopt;
}

Problem with_sizes(const Problem& problem, std::string_view sizes) {
  return problem.visit([&](const auto& operation) { return validated(with_keys(operation, sizes)); });
}

Problem with_largest_sizes(const Problem& problem, std::string_view sizes) {
  return problem.visit(
      [&](const auto& operation) { return validated(resized(operation, extents_of(with_keys(operation, sizes)))); });
}

Problem at_a_usual_size(const Problem& problem) {
  return problem.visit([](const auto& operation) { return Problem(at_a_usual_size(operation)); });
}

std::vector<Problem> across_sizes(const Problem& problem) {
  return problem.visit([](const auto& operation) { return across_sizes(operation); });
}

std::vector<Problem> across_alignments(const Problem& problem) {
  return problem.visit([](const auto& operation) { return across_alignments(operation); });
}

std::vector<Problem> in_typical_batches(const Problem& problem) {
  return problem.visit([](const auto& operation) { return in_typical_batches(operation); });
}

Extents range_of(const Problem& problem) {
  return problem.visit([](const auto& operation) { return range_of(operation); });
}

std::vector<Extents> anchors_of(const Problem& largest_of_a_range) {
  return largest_of_a_range.visit([](const auto& operation) { return anchors_of(operation); });
}

std::vector<Extents> extents_up_to(const Problem& first, const Problem& most) {
  return first.visit([&]<typename One>(const One& one) {
    return most.visit([&]<typename Other>(const Other& other) -> std::vector<Extents> {
      if constexpr (std::is_same_v<One, Other>) return extents_up_to(one, other);
      internal_error("the sizes are those of another operation");
    });
  });
}

bool set_stride(Storage& storage, std::string_view name, std::string_view key, int64_t value) {
  if (!key.ends_with(name)) return false;
  key.remove_suffix(name.size());
  if (key == "ld") storage.leading = value;
  if (key == "stride_") storage.batch_stride = value;
  if (key == "head_stride_") storage.head_stride = value;
  return key == "ld" || key == "stride_" || key == "head_stride_";
}

int64_t rounded_up(int64_t size, int digits) {
  const int dropped = std::max(static_cast<int>(std::bit_width(static_cast<uint64_t>(size))) - digits, 0);
  return round_up(size, int64_t{1} << dropped);
}

}  // namespace kw::runtime
