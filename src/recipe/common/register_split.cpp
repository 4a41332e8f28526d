#include "recipe/common/register_split.hpp"

#include <algorithm>

namespace kw::recipe {
namespace {

int total(const Target& target, int consumers) {
  return target.entry_registers(128 * (consumers + 1)) * (consumers + 1);
}

int leaving(const Target& target, int consumers, int kept) {
  return std::min(target.max_registers, (total(target, consumers) - kept) / consumers / 8 * 8);
}

}  // namespace

RegisterSplit::RegisterSplit(const Target& target, int consumers, int live, int of_producer) {
  if (consumers == 1) return;  // Two warpgroups start with all that a thread can have.
  consumer = most(target, consumers);
  for (int kept = 40; kept <= of_producer && live + 36 <= leaving(target, consumers, kept); kept += 16)
    consumer = leaving(target, consumers, kept);
  producer = std::min(of_producer, total(target, consumers) - consumers * consumer);
}

int RegisterSplit::most(const Target& target, int consumers) { return leaving(target, consumers, 24); }

}  // namespace kw::recipe
