#include "recipe/gemm/hopper/loader_shares.hpp"

#include <algorithm>
#include <numeric>

#include "recipe/gemm/decode/decoder.hpp"
#include "recipe/gemm/hopper/serial_parts.hpp"
#include "tile/swizzled_tiles.hpp"

namespace kw::recipe {
namespace {

constexpr int kLanes = 32;
constexpr int kOtherRegisters = 44;  // Beside its data, in either role.
constexpr int kMostHeld = 128;       // Registers of a batch.

int registers_with(int serving_warps, const Config& config, const Target& target) {
  return target.entry_registers(kLanes * (config.waves.n * config.k_groups + serving_warps));
}

// Loads in flight are what make loaders fast, so they get as many warpgroups as leave the consumers their registers.
int serving_warps(const Arithmetic& arithmetic, const Config& config, const Target& target) {
  const bool repairs =
      arithmetic.scaling != BlockScaling::none || (is_mx(arithmetic.code) && !is_4_bit(arithmetic.code));
  const int fewest = repairs ? 128 : 96;  // See `repair_overflows`.
  const int sums = ceil_div(config.tile.n, 16 * config.waves.n) * config.tile.m / 2;
  const int between =
      arithmetic.decodes_w ? 2 * kFragmentWords : (arithmetic.period > 0 ? std::min(config.tile.m / 2, 64) : 0);
  const int needed = std::max(sums + registers_of_parts(config, sums) + between + kOtherRegisters, fewest);
  int warps = 12;
  while (warps > 4 && registers_with(warps, config, target) < needed) warps -= 4;
  return warps;
}

int stored_row_bytes(const Arithmetic& arithmetic, TileShape tile, bool transposed) {
  if (!transposed) return tile.k * traits_of(arithmetic.code).bits / 8;
  return is_16_bit(arithmetic.code) ? 2 * round_up(tile.n, tile::SwizzledTiles::kSquare) : tile.n;
}

}  // namespace

LoaderShares::LoaderShares(const Arithmetic& arithmetic, const Config& config, const Target& target, bool transposed,
                           int piece_bytes)
    : by_cells(transposed && !is_16_bit(arithmetic.code)),
      rows(transposed ? config.tile.k : config.tile.n),
      row_bytes(stored_row_bytes(arithmetic, config.tile, transposed)),
      lane_bytes(std::max(piece_bytes, 4)),
      lanes_of_a_row(by_cells ? kCellColumns / lane_bytes : std::gcd(row_bytes / lane_bytes, kLanes)),
      loads_of_a_pass((by_cells ? kCellColumns * kCellDepth / kLanes : row_bytes / lanes_of_a_row) / piece_bytes) {
  const int serving = serving_warps(arithmetic, config, target);
  const int most_warps = serving - (arithmetic.scaling == BlockScaling::none ? 0 : 1);  // One copies the scales.
  const int held = std::min(registers_with(serving, config, target) - kOtherRegisters, kMostHeld);
  const int passes = std::max(rows * row_bytes / (kLanes * std::max(loads_of_a_pass, 1) * piece_bytes), 1);
  const auto rounds_with = [&](int each) { return ceil_div(passes / each, most_warps); };
  for (int each = 2; each <= passes && each * loads_of_a_pass * ceil_div(piece_bytes, 4) <= held; ++each) {
    if (passes % each == 0 && rounds_with(each) < rounds_with(passes_of_a_batch)) passes_of_a_batch = each;
  }
  batches = passes / passes_of_a_batch;
  warps = ceil_div(batches, rounds_with(passes_of_a_batch));
}

}  // namespace kw::recipe
