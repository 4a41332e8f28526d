#include "compile/code_object.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"

namespace kw::compile {
namespace {

// The note is MessagePack: a short string follows the byte 0xa0 + its length, and a count is one byte below 0x80, or
// 0xcc, 0xcd or 0xce and then 1, 2 or 4 bytes.
std::optional<int> count_named(std::string_view binary, std::string_view key) {
  const size_t at = binary.find(static_cast<char>(0xa0 + key.size()) + std::string(key), binary.find("amdhsa.kernels"));
  if (at == std::string_view::npos || at + key.size() + 6 > binary.size()) return std::nullopt;
  const std::string_view value = binary.substr(at + 1 + key.size());
  const auto first = static_cast<unsigned char>(value[0]);
  if (first < 0x80) return first;
  if (first < 0xcc || first > 0xce) return std::nullopt;
  unsigned count = 0;
  for (const char byte : value.substr(1, 1 << (first - 0xcc))) count = count << 8 | static_cast<unsigned char>(byte);
  return static_cast<int>(count);
}

struct Block {
  Instructions instructions;
  std::vector<size_t> next;
  std::vector<size_t> previous;
};

bool branches(std::string_view instruction) {
  return instruction.starts_with("s_branch") || instruction.starts_with("s_cbranch");
}

bool falls_through(std::string_view instruction) {
  return !instruction.starts_with("s_branch") && !instruction.starts_with("s_endpgm") &&
         !instruction.starts_with("s_setpc") && !instruction.starts_with("s_set_pc");
}

std::vector<Block> blocks_of(std::string_view disassembly) {
  std::vector<Block> blocks(1);
  std::map<std::string_view, size_t> labelled;
  for (const std::string_view line : split(disassembly, '\n')) {
    if (line.ends_with(">:")) {
      const size_t start = line.find('<') + 1;
      labelled[line.substr(start, line.size() - start - 2)] = blocks.size();
      blocks.emplace_back();
    } else if (!line.empty()) {
      blocks.back().instructions.push_back(line);
      if (branches(line) || !falls_through(line)) blocks.emplace_back();
    }
  }
  for (size_t from = 0; from < blocks.size(); ++from) {
    const auto link = [&](size_t to) {
      blocks[from].next.push_back(to);
      blocks[to].previous.push_back(from);
    };
    const std::string_view last = blocks[from].instructions.empty() ? "" : blocks[from].instructions.back();
    if (const auto to = labelled.find(last.substr(last.rfind(' ') + 1)); branches(last) && to != labelled.end())
      link(to->second);
    if (falls_through(last) && from + 1 < blocks.size()) link(from + 1);
  }
  return blocks;
}

// Reverse postorder, in which only a loop's closing edges lead backwards. Branches are followed before the code that
// they skip, which therefore comes first.
std::vector<size_t> execution_order(const std::vector<Block>& blocks) {
  std::vector<size_t> order;
  std::vector<bool> seen(blocks.size());
  std::vector<std::pair<size_t, size_t>> path = {{0, 0}};  // A block, and how many of its edges have been followed.
  while (!path.empty()) {
    auto& [block, followed] = path.back();
    if (followed == blocks[block].next.size()) {
      order.push_back(block);
      path.pop_back();
    } else if (const size_t to = blocks[block].next[followed++]; !seen[to]) {
      seen[to] = true;
      path.emplace_back(to, 0);
    }
  }
  std::ranges::reverse(order);
  return order;
}

// The places in the order of the blocks that lead back to the one at `head`. Empty if it heads no loop.
std::set<int> loop_from(int head, const std::vector<Block>& blocks, const std::vector<size_t>& order,
                        const std::vector<int>& place) {
  std::set<int> body;
  for (std::vector<int> waiting = {head}; !waiting.empty();) {
    const size_t block = order[waiting.back()];
    waiting.pop_back();
    for (const size_t from : blocks[block].previous) {
      if (place[from] >= head && body.insert(place[from]).second) waiting.push_back(place[from]);
    }
  }
  return body;
}

}  // namespace

Resources resources_of(std::string_view binary) {
  const auto required = [&](std::string_view key) {
    const std::optional<int> count = count_named(binary, key);
    if (!count) fail(ErrorKind::system, "the code object does not report {}, so the kernel cannot be audited.", key);
    return *count;
  };
  return {.registers = required(".vgpr_count"),
          .accumulators = count_named(binary, ".agpr_count").value_or(0),
          .scalar_registers = required(".sgpr_count"),
          .spilled_registers = required(".vgpr_spill_count"),
          .scratch_bytes = required(".private_segment_fixed_size"),
          .shared_bytes = required(".group_segment_fixed_size")};
}

bool is_matrix_instruction(std::string_view instruction) {
  return instruction.starts_with("v_mfma") || instruction.starts_with("v_wmma");
}

bool is_multiply_add(std::string_view instruction) {
  const auto is = [&](auto... prefixes) { return (instruction.starts_with(prefixes) || ...); };
  return is("v_fma_f32", "v_fmac_f32", "v_pk_fma_f32", "v_dual_fma");
}

std::vector<Instructions> product_loops(std::string_view disassembly, bool (*multiplies)(std::string_view)) {
  const std::vector<Block> blocks = blocks_of(disassembly);
  const std::vector<size_t> order = execution_order(blocks);
  std::vector<int> place(blocks.size(), -1);
  for (int i = 0; i < std::ssize(order); ++i) place[order[i]] = i;

  std::vector<Instructions> loops;
  std::vector<int> heads;
  for (auto head = static_cast<int>(order.size()) - 1; head >= 0; --head) {  // Inner loops come first.
    const std::set<int> body = loop_from(head, blocks, order, place);
    if (std::ranges::any_of(heads, [&](int inner) { return body.contains(inner); })) continue;
    Instructions all;
    for (const int at : body) std::ranges::copy(blocks[order[at]].instructions, std::back_inserter(all));
    if (std::ranges::none_of(all, multiplies)) continue;
    heads.push_back(head);
    loops.insert(loops.begin(), std::move(all));
  }
  return loops;
}

}  // namespace kw::compile
