#include "emulator/finding.hpp"

namespace kw::emulator {

std::string Site::text() const {
  std::string words =
      fmt::format("{}: {} in warp {} of block {}", ir::describe(op->place), signature_of(op->code).name, warp, block);
  for (int loop = 0; loop < loops; ++loop)
    words += fmt::format("{}{}", loop == 0 ? ", iteration " : ".", iteration[loop]);
  return words;
}

Spot Spot::in_shared(const ir::SharedBuffer& buffer, int64_t byte) {
  return {buffer.name, byte, fmt::format("byte {} of the shared buffer {}", byte, buffer.name)};
}

Spot Spot::indexed(const std::string& buffer, int64_t index) {
  return {buffer, index, fmt::format("{}[{}]", buffer, index)};
}

Finding Fault::seen_at(const Site& site) const {
  Finding finding{
      .kind = kind,
      .message = fmt::format("{}{}: {}", site.text(), spot && !spot->text.empty() ? ", at " + spot->text : "", what()),
      .lines = {ir::describe(site.op->place)},
      .warp = site.warp,
      .iteration = {site.iteration.begin(), site.iteration.begin() + site.loops}};
  if (other) {
    finding.message += " " + other->text();
    finding.lines.push_back(ir::describe(other->op->place));
  }
  if (spot) {
    finding.buffer = spot->buffer;
    finding.element = spot->element;
  }
  return finding;
}

}  // namespace kw::emulator
