// AMD's builtins on the host, so that a printed kernel can run there. Each lane is a fiber, and one block runs at a
// time. Copies land at once, so this says nothing about waits. It includes none of the project's code.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>
#include <vector>

namespace amd {

#ifdef __GFX9__
constexpr int kLanes = 64;
#else
constexpr int kLanes = 32;
#endif

using Words = std::vector<uint32_t>;
using Operands = std::map<std::string_view, Words>;

struct Meeting {
  int arrived = 0;
  int round = 0;
};

struct Fiber {
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(1 << 18);
  Operands posted;
  bool done = false;
};

struct Machine {
  std::vector<Fiber> fibers;
  std::array<Meeting, 32> waves;
  Meeting all;
  ucontext_t scheduler{};
  int block = 0;
  int thread = 0;
  const void* arguments = nullptr;
  alignas(16) std::array<uint8_t, 320 << 10> lds{};
};
inline Machine machine;

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", what);
  std::abort();
}

inline void meet(Meeting& meeting, int count) {
  const int round = meeting.round;
  if (++meeting.arrived == count) meeting = {0, round + 1};
  while (meeting.round == round) swapcontext(&machine.fibers[machine.thread].context, &machine.scheduler);
}

inline void meet_wave() { meet(machine.waves[machine.thread / kLanes], kLanes); }
inline int lane() { return machine.thread % kLanes; }

/// `compute` may read what the wave's other lanes have posted.
template <typename Compute>
auto together(Operands mine, const Compute& compute) {
  machine.fibers[machine.thread].posted = std::move(mine);
  meet_wave();
  auto result = compute();
  meet_wave();
  return result;
}

inline const Words& posted(int by_lane, std::string_view name) {
  return machine.fibers[machine.thread - lane() + by_lane].posted.at(name);
}

template <typename T>
Words words_of(const T& value) {
  Words words((sizeof value + 3) / 4);
  std::memcpy(words.data(), &value, sizeof value);
  return words;
}

inline uint64_t field(const Words& words, int high, int low) {
  uint64_t value = 0;
  for (int bit = high; bit >= low; --bit) value = value << 1 | (words.at(bit / 32) >> bit % 32 & 1);
  return value;
}

inline uint8_t* in_lds(uint32_t address) {
  const uint32_t offset = address - static_cast<uint32_t>(std::bit_cast<uintptr_t>(machine.lds.data()));
  require(offset < machine.lds.size(), "an address lies outside LDS");
  return &machine.lds[offset];
}

inline int workitem_id_x() { return machine.thread; }
inline int workgroup_id_x() { return machine.block; }
inline void sched_barrier(int /*mask*/) {}
inline float exp2f(float x) { return std::exp2(x); }
inline float logf(float x) { return std::log2(x); }
inline float rcpf(float x) { return 1 / x; }

inline int ds_bpermute(int address, int value) {
  return together({{"x", words_of(value)}}, [&] { return static_cast<int>(posted(address / 4 % kLanes, "x")[0]); });
}
inline int readfirstlane(int value) { return ds_bpermute(0, value); }

inline uint64_t ballot(bool vote, int lanes) {
  require(lanes == kLanes, "a ballot is not as wide as the wave");
  return together({{"vote", words_of(vote)}}, [] {
    uint64_t votes = 0;
    for (int voter = 0; voter < kLanes; ++voter) votes |= uint64_t{posted(voter, "vote")[0]} << voter;
    return votes;
  });
}
inline uint64_t ballot_w32(bool vote) { return ballot(vote, 32); }
inline uint64_t ballot_w64(bool vote) { return ballot(vote, 64); }

inline void assembly(std::string_view text) {
  text.starts_with("s_barrier") ? meet(machine.all, static_cast<int>(machine.fibers.size())) : meet_wave();
}

struct Resource {
  const uint8_t* base;
  uint64_t bytes;
};

inline Resource make_buffer_rsrc(const void* base, int /*stride*/, int64_t bytes, int /*flags*/) {
  return {static_cast<const uint8_t*>(base), static_cast<uint64_t>(bytes)};
}

template <typename T>
T buffer_load(Resource from, uint32_t offset, uint32_t scalar_offset, int /*policy*/) {
  T value{};
  if (offset < from.bytes) std::memcpy(&value, from.base + offset + scalar_offset, sizeof value);
  return value;
}

inline void buffer_load_lds(size_t words, uint32_t offset, Resource from, uint32_t shift, uint32_t own, uint32_t m0) {
  require(own < 1 << 12, "an instruction's own offset has more than 12 bits");
  for (size_t i = 0; i < words; ++i) {
    const auto word = buffer_load<uint32_t>(from, offset + own, shift + 4 * i, 0);
    std::memcpy(in_lds(m0 + own + 4 * (lane() * words + i)), &word, 4);
  }
}

inline void move_tile(const Words& first, const Words& second, const Words& third) {
  require(field(first, 31, 0) == 1 && field(first, 127, 121) == 2 << 5, "the descriptor's count or type is wrong");
  require(field(second, 159, 144) == 0 && field(second, 15, 0) == 0, "the tile has a third dimension, or a multicast");
  const uint64_t size = 1 << field(second, 17, 16);
  const bool iterates = field(second, 19, 19) != 0;
  const uint64_t interval = 8 << field(second, 24, 22);
  const uint64_t pad = field(second, 20, 20) * 4 * (field(second, 31, 25) + 1);
  const uint64_t columns = field(second, 127, 112);
  const uint64_t rows = field(second, 143, 128);
  const uint64_t columns_left = field(second, 79, 48);
  const uint64_t rows_left = field(second, 111, 80);
  const uint64_t stride = field(second, 207, 160);
  for (uint64_t round = 0; round <= (iterates ? field(third, 127, 112) : 0); ++round) {
    const auto* from = std::bit_cast<const uint8_t*>(field(first, 120, 64)) + round * field(third, 111, 64) * size;
    const uint64_t to = field(first, 63, 32) + round * field(third, 63, 32) * size;
    for (uint64_t byte = 0; byte < rows * columns * size; ++byte) {
      const uint64_t x = byte / size % columns;
      const uint64_t y = byte / size / columns;
      *in_lds(to + byte + byte / interval * pad) =
          x < columns_left && y < rows_left ? from[(x + y * stride) * size + byte % size] : 0;
    }
  }
}

template <typename Four, typename Eight>
void tensor_load_to_lds(Four first, Eight second, Four third, Four /*fourth*/, int /*policy*/) {
  meet_wave();
  if (lane() == 0) move_tile(words_of(first), words_of(second), words_of(third));
  meet_wave();
}

template <typename Four, typename Eight>
void tensor_load_to_lds_d2(Four first, Eight second, int policy) {
  tensor_load_to_lds(first, second, Four{}, Four{}, policy);
}

/// Finite values only.
struct Format {
  int bits;
  int mantissa;  // 0 for an integer.
  int bias;

  [[nodiscard]] double value(uint64_t code) const {
    if (mantissa == 0) return static_cast<int8_t>(code);
    const auto exponent = static_cast<int>(code % (1 << (bits - 1)) >> mantissa);
    const double digits = static_cast<double>(code % (1 << mantissa)) + (exponent > 0 ? 1 << mantissa : 0);
    return std::ldexp(code >> (bits - 1) != 0 ? -digits : digits, std::max(exponent, 1) - bias - mantissa);
  }
};

inline uint32_t perm(uint32_t high, uint32_t low, uint32_t selectors) {
  uint32_t result = 0;
  for (int byte = 0; byte < 4; ++byte) {
    const int selector = static_cast<int>(selectors >> 8 * byte & 0xff);
    require(selector < 8 || selector == 12, "a selector takes neither a byte nor a zero");
    if (selector < 8) result |= field({low, high}, 8 * selector + 7, 8 * selector) << 8 * byte;
  }
  return result;
}

template <size_t count>
std::array<_Float16, count> widened_fp4(uint32_t codes) {
  std::array<_Float16, count> values{};
  for (size_t i = 0; i < count; ++i)
    values[i] = static_cast<_Float16>(static_cast<float>(Format{4, 1, 1}.value(codes >> 4 * i & 15)));
  return values;
}

inline auto cvt_scalef32_pk_f16_fp4(uint32_t codes, float scale, int byte) {
  require(scale == 1, "a conversion has a scale");
  return widened_fp4<2>(codes >> 8 * byte);
}

inline auto cvt_scale_pk8_f16_fp4(uint32_t codes, uint32_t scales, int /*which*/) {
  require(scales == 0x7f7f7f7f, "a conversion has a scale");
  return widened_fp4<8>(codes);
}

inline Format format_named(std::string_view name, const Operands& operands, std::string_view selector) {
#ifdef __gfx942__
  constexpr int kFnuz = 1;
#else
  constexpr int kFnuz = 0;
#endif
  if (name == "f8f6f4") name = std::array{"fp8", "bf8", "fp6", "bf6", "fp4"}.at(operands.at(selector)[0]);
  const std::map<std::string_view, Format> formats = {{"f16", {16, 10, 15}},      {"bf16", {16, 7, 127}},
                                                      {"fp8", {8, 3, 7 + kFnuz}}, {"bf8", {8, 2, 15 + kFnuz}},
                                                      {"fp4", {4, 1, 1}},         {"i8", {8, 0, 0}}};
  return formats.at(name);
}

// The source that widens fp8 also names these two, and never calls them.
int cvt_pk_fp8_f32(float, float, int, bool);
int cvt_pk_bf8_f32(float, float, int, bool);

inline float cvt_f32_fp8(uint32_t word, int byte) {
  return static_cast<float>(format_named("fp8", {}, {}).value(word >> 8 * byte & 0xff));
}

struct Instruction {
  int side;
  int depth;
  int block;  // Of its scales.
  std::string_view a_type;
  std::string_view b_type;
  std::vector<std::string_view> parameters;  // One called "0" or "1" must have that value.
};

inline std::vector<double> row_of(const Instruction& instruction, Format format, int row, std::string_view name,
                                  std::string_view scales) {
  const int groups = kLanes / instruction.side;
#ifdef __gfx1201__
  const int chunk = 64 / format.bits;
#else
  const int chunk = std::min(instruction.depth / groups, 128 / format.bits);
#endif
  std::vector<double> values(instruction.depth);
  for (int k = 0; k < instruction.depth; ++k) {
    const int low = (k / chunk / groups * chunk + k % chunk) * format.bits;
    values[k] =
        format.value(field(posted(k / chunk % groups * instruction.side + row, name), low + format.bits - 1, low));
    if (instruction.block == 0) continue;
    const int block = k / instruction.block;
    const uint64_t code = kLanes == 64 ? field(posted(16 * block + row, scales), 7, 0)
                                       : field(posted(row, scales), 8 * block + 7, 8 * block);
    values[k] = std::ldexp(values[k], static_cast<int>(code) - 127);
  }
  return values;
}

struct Sums {
  Words words;

  template <typename T>
  operator T() const {  // NOLINT(google-explicit-constructor): it stands for a builtin's vector.
    T vector;
    std::memcpy(&vector, words.data(), sizeof vector);
    return vector;
  }
};

template <typename... Arguments>
Sums matrix(const Instruction& instruction, const Arguments&... arguments) {
  const std::vector<Words> given = {words_of(arguments)...};
  require(given.size() == instruction.parameters.size(), "a matrix instruction has the wrong number of arguments");
  Operands mine;
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string_view name = instruction.parameters[i];
    require(name != "0" || given[i][0] == 0, "a modifier is set");
    require(name != "1" || given[i][0] == 1, "an integer is taken as unsigned");
    mine[name] = given[i];
  }
  const Format of_a = format_named(instruction.a_type, mine, "a_format");
  const Format of_b = format_named(instruction.b_type, mine, "b_format");
  return together(mine, [&] {
    Words sums = mine.at("c");
    const std::vector<double> b = row_of(instruction, of_b, lane() % instruction.side, "b", "b_scale");
    for (int i = 0; i < std::ssize(sums); ++i) {
      const int row = instruction.side == 32 ? i / 4 * 8 + lane() / 32 * 4 + i % 4 : lane() / 16 * (256 / kLanes) + i;
      const std::vector<double> a = row_of(instruction, of_a, row, "a", "a_scale");
      double sum = 0;
      for (int k = 0; k < instruction.depth; ++k) sum += a[k] * b[k];
      sums[i] = of_a.mantissa == 0 ? sums[i] + static_cast<int>(sum)
                                   : std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<float>(sums[i]) + sum));
    }
    return Sums{sums};
  });
}

/// `body` runs the kernel on `machine.arguments`.
inline void launch(void (*body)(), int blocks, int threads) {
  machine.fibers.resize(threads);
  for (machine.block = 0; machine.block < blocks; ++machine.block) {
    machine.lds.fill(0x7b);  // A large number in every format.
    for (Fiber& fiber : machine.fibers) {
      getcontext(&fiber.context);
      fiber.context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_flags = 0, .ss_size = fiber.stack.size()};
      fiber.context.uc_link = &machine.scheduler;
      fiber.done = false;
      makecontext(&fiber.context, body, 0);
    }
    while (!std::ranges::all_of(machine.fibers, &Fiber::done)) {
      for (machine.thread = 0; machine.thread < threads; ++machine.thread) {
        if (!machine.fibers[machine.thread].done)
          swapcontext(&machine.scheduler, &machine.fibers[machine.thread].context);
      }
    }
  }
}

}  // namespace amd
