#include "import/tensile/sizes.hpp"

#include <limits>

namespace kw::import::tensile {
namespace {

constexpr size_t kLeadingDimensions = 4;
constexpr int64_t kMostStride = std::numeric_limits<int64_t>::max();

size_t extents_of(bool batched) { return batched ? 4 : 3; }

std::span<const Yaml> entries_of(const Yaml& value, std::string_view what, bool batched) {
  const std::span<const Yaml> entries = value.list(what);
  if (entries.size() != extents_of(batched) && entries.size() != extents_of(batched) + kLeadingDimensions) {
    value.reject("{} has {} entries. With Batched: {}, give [M, N, {}K], and perhaps ldd, ldc, lda and ldb after K.",
                 what, entries.size(), batched ? "True" : "False", batched ? "batch, " : "");
  }
  return entries;
}

Size size_of(const std::vector<int64_t>& numbers, bool batched) {
  const size_t extents = extents_of(batched);
  Size size{.m = numbers[0], .n = numbers[1], .batch = batched ? numbers[2] : 1, .k = numbers[extents - 1]};
  for (size_t i = extents; i < numbers.size(); ++i)
    size.strides.at(i - extents) = {.leading = numbers[i], .at_least = true};
  return size;
}

Size exact_list(const Yaml& value, bool batched) {
  std::vector<int64_t> numbers;
  for (const Yaml& entry : entries_of(value, "Exact", batched)) {
    numbers.push_back(numbers.size() < extents_of(batched) ? entry.integer("size", 0, kMaxExtent)
                                                           : entry.integer("leading dimension", -1, kMostStride));
  }
  return size_of(numbers, batched);
}

// -1 stands for packed.
Size::Strides strides_of(const std::string& key, const Yaml& value) {
  const std::span<const Yaml> entries = value.list(key);
  if (entries.size() > 3) value.reject("{} has {} entries. Give up to 3.", key, entries.size());
  const auto stride = [&](size_t index) -> std::optional<int64_t> {
    const int64_t given = index < entries.size() ? entries[index].integer(key, -1, kMostStride) : -1;
    return given < 0 ? std::nullopt : std::optional(given);
  };
  return {.leading = stride(1), .batch = stride(2), .element = stride(0).value_or(1)};
}

Size exact_map(const Yaml& value, bool batched) {
  constexpr auto kKeys =
      std::to_array<std::string_view>({"stridesD", "stridesC", "stridesA", "stridesB", "sizes", "count"});
  if (value["sizes"].null()) value.reject("Exact is a map without sizes. Give sizes: [M, N, batch, K].");
  Size size = exact_list(value["sizes"], batched);
  for (const Yaml::Entry& entry : value.map("Exact")) {
    const size_t index = with_context(value.place(), [&] { return parse_choice("key of Exact", entry.key, kKeys); });
    if (index < kLeadingDimensions) size.strides.at(index) = strides_of(entry.key, entry.value);
    if (entry.key == "count") size.count = entry.value.integer("count", 1, kMaxExtent);
  }
  return size;
}

[[noreturn]] void reject_range(const Yaml& range) {
  range.reject("this range gives more sizes than the limit, {}. Use larger steps.", kMostProblems);
}

// [a], [a, b], [a, step, b] or [a, step, growth, b].
std::vector<int64_t> values_of(const Yaml& dimension) {
  std::vector<int64_t> numbers;
  for (const Yaml& entry : dimension.list("a dimension of Range"))
    numbers.push_back(entry.integer("size", 0, kMaxExtent));
  if (numbers.empty() || numbers.size() > 4)
    dimension.reject("a dimension of Range has {} numbers. Give 1 to 4.", numbers.size());
  if (numbers.size() == 1) return numbers;
  const int64_t last = numbers.back();
  int64_t step = numbers[numbers.size() == 2 ? 0 : 1];
  const int64_t growth = numbers.size() == 4 ? numbers[2] : 0;
  if (numbers[0] > last || step + growth == 0) {
    dimension.reject("a range from {} in steps of {} never reaches {}. Give [first, step, last].", numbers[0], step,
                     last);
  }
  std::vector<int64_t> values;
  for (int64_t value = numbers[0]; value <= last; value += step, step += growth) {
    if (std::ssize(values) == kMostProblems) reject_range(dimension);
    values.push_back(value);
  }
  return values;
}

std::vector<Size> range(const Yaml& value, bool batched) {
  std::vector<std::vector<int64_t>> rows = {{}};
  for (const Yaml& dimension : entries_of(value, "Range", batched)) {
    if (!dimension.is_list()) {
      const int64_t earlier = std::ssize(rows.front());
      const int64_t source = dimension.integer("size", 0, kMaxExtent);
      if (source >= earlier) {
        dimension.reject(
            "a bare {0} in Range copies dimension {0}, but only {1} come before it. For a size, write [{0}].", source,
            earlier);
      }
      for (std::vector<int64_t>& row : rows) row.push_back(row[source]);
      continue;
    }
    const std::vector<int64_t> values = values_of(dimension);
    if (std::ssize(values) * std::ssize(rows) > kMostProblems) reject_range(value);
    std::vector<std::vector<int64_t>> longer;
    for (const int64_t next : values) {
      for (const std::vector<int64_t>& row : rows) longer.emplace_back(row).push_back(next);
    }
    rows = std::move(longer);
  }
  std::vector<Size> sizes;
  sizes.reserve(rows.size());
  for (const std::vector<int64_t>& row : rows) sizes.push_back(size_of(row, batched));
  return sizes;
}

void lay_out(Storage& storage, const Size::Strides& strides, int64_t outer, int64_t inner) {
  if (strides.element != 1) {
    fail(ErrorKind::unsupported,
         "a tensor's first stride is {}, but the elements of a column must be adjacent. Give 1.", strides.element);
  }
  if (!strides.at_least || strides.leading > (storage.transposed ? outer : inner)) storage.leading = strides.leading;
  storage.batch_stride = strides.batch;
}

}  // namespace

GemmProblem Size::applied_to(GemmProblem problem) const {
  problem.m = n;
  problem.n = m;
  problem.k = k;
  problem.batch = batch;
  lay_out(problem.d, strides[0], n, m);
  lay_out(problem.c, strides[1], n, m);
  lay_out(problem.w, strides[2], m, k);
  lay_out(problem.a, strides[3], n, k);
  return problem;
}

std::vector<Size> read_sizes(const std::string& form, const Yaml& value, bool batched) {
  if (form == "Range") return range(value, batched);
  if (form != "Exact") value.reject("ProblemSizes has an entry {}. Give Exact or Range.", quote(form));
  return {value.is_map() ? exact_map(value, batched) : exact_list(value, batched)};
}

}  // namespace kw::import::tensile
