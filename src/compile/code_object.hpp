// Reads what an AMD code object with one kernel says of itself: its metadata, and the loops in its disassembly.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace kw::compile {

/// In clang's log. After it, each line is an instruction or a "<label>:".
constexpr std::string_view kDisassemblyHeading = "\nDisassembly:\n";

struct Resources {
  int registers;  // Of the vector unit, with the accumulators.
  int accumulators;
  int scalar_registers;
  int spilled_registers;  // Of the vector unit. Scalar ones spill to lanes of those, which is cheap.
  int scratch_bytes;      // Of a lane.
  int64_t shared_bytes;
};

/// A system error if the metadata is missing.
Resources resources_of(std::string_view binary);

using Instructions = std::vector<std::string_view>;

bool is_matrix_instruction(std::string_view instruction);

/// Of f32, alone or in pairs.
bool is_multiply_add(std::string_view instruction);

/// The innermost loops that hold an instruction that `multiplies`. Each lists its instructions once, in an order in
/// which they can execute, wherever the compiler has laid its branches out.
std::vector<Instructions> product_loops(std::string_view disassembly,
                                        bool (*multiplies)(std::string_view) = is_matrix_instruction);

}  // namespace kw::compile
