#include "import/tensile/forks.hpp"

#include <algorithm>

namespace kw::import::tensile {
namespace {

using Axis = std::vector<Combination>;

// A group's choices come last, so that they override the plain lists.
std::vector<Axis> axes_of(const Yaml& group, std::span<const std::string_view> honoured, Remarks& remarks) {
  const auto counts = [&](const std::string& name) {
    const bool found = std::ranges::find(honoured, name) != honoured.end();
    if (!found) remarks.ignored.insert(name);
    return found;
  };
  Combination lists = by_name(group["ForkParameters"], "ForkParameters");
  lists.merge(by_name(group["BenchmarkCommonParameters"], "BenchmarkCommonParameters"));

  std::vector<Axis> axes;
  for (const auto& [name, values] : lists) {
    if (name == "Groups" || !counts(name)) continue;
    if (values.list(name).empty()) values.reject("{} has no values. Give some, or leave it out.", name);
    Axis& axis = axes.emplace_back();
    for (const Yaml& value : values.list(name)) axis.push_back({{name, value}});
  }
  for (const Yaml& choices : lists["Groups"].list("Groups")) {
    Axis axis;
    for (const Yaml& choice : choices.list("an entry of Groups")) {
      Combination& settings = axis.emplace_back();
      for (const Yaml::Entry& entry : choice.map("a choice in Groups")) {
        if (counts(entry.key)) settings[entry.key] = entry.value;
      }
    }
    if (!std::ranges::all_of(axis, &Combination::empty)) axes.push_back(std::move(axis));
  }
  return axes;
}

}  // namespace

Combination by_name(const Yaml& list, std::string_view what) {
  Combination values;
  for (const Yaml& item : list.is_map() ? std::span(&list, 1) : list.list(what)) {
    for (const Yaml::Entry& entry : item.map(fmt::format("an entry of {}", what))) values[entry.key] = entry.value;
  }
  return values;
}

std::vector<Combination> combinations_of(const Yaml& group, std::span<const std::string_view> honoured, int64_t& so_far,
                                         Remarks& remarks) {
  // Lists of one value are set once, however many there are.
  std::vector<Axis> axes;
  int64_t count = 1;
  for (Axis& axis : axes_of(group, honoured, remarks)) {
    count *= std::ssize(axis);
    if (so_far + count > kMostCombinations) {
      group.reject(
          "the fork lists give at least {} configs; the limit for a file is {}. Shorten them, or split the file.",
          so_far + count, kMostCombinations);
    }
    if (axis.size() == 1 && !axes.empty() && axes.back().size() == 1) {
      for (const auto& [name, value] : axis.front()) axes.back().front()[name] = value;
    } else {
      axes.push_back(std::move(axis));
    }
  }
  so_far += count;

  std::vector<Combination> all(count);
  int64_t period = count;
  for (const Axis& axis : axes) {
    period /= std::ssize(axis);
    for (int64_t i = 0; i < count; ++i) {
      for (const auto& [name, value] : axis[i / period % std::ssize(axis)]) all[i][name] = value;
    }
  }
  return all;
}

}  // namespace kw::import::tensile
