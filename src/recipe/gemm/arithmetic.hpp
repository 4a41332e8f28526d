// How a family multiplies a problem's types. docs/quantised.md says why each way is exact.
#pragma once

#include "problem/gemm/problem.hpp"
#include "problem/gemm/tiles.hpp"
#include "recipe/common/config.hpp"
#include "target/target.hpp"

namespace kw::recipe {

enum class BlockScaling : uint8_t {
  none,
  floats,
  halves,  // An e8m0 as two bf16 whose product it is. Two such scales never overflow before their sum does.
  codes,   // An e8m0 as it is, for a matrix instruction that takes it.
};

struct Arithmetic {
  Arithmetic(const GemmProblem& problem, Family family);

  DataType a;  // As the matrix instruction takes them.
  DataType w;
  DataType code;  // W's own type.
  WeightGroup group;
  int mx_block;
  bool tiled;              // W is packed in tiles.
  bool decodes_w = false;  // W reaches the kernel in that type, and is decoded in registers.
  int period = 0;          // So much of K is summed apart, and then added in f32. 0 if all is summed together.
  BlockScaling scaling = BlockScaling::none;
  int stretch = 1;   // The kernel's K over the problem's: blocks of 16 are padded to an instruction's 32.
  float factor = 1;  // That the sums lack.

  /// Whether W is decoded from packed tiles, and not from plain rows.
  [[nodiscard]] bool decodes_tiles() const { return decodes_w && tiled; }
  [[nodiscard]] Cell cell() const { return Cell::of(code, group); }

  /// Whether no family but the skinny one can take W. The others have ways of their own with MX types.
  [[nodiscard]] bool only_skinny() const { return decodes_w && !is_mx(code); }

  /// Whether the skinny family takes `group_m`.
  [[nodiscard]] bool skinny_has_bands() const { return decodes_w && code != DataType::mxfp4; }

  /// If W is decoded: what the depth of a stage must be a multiple of, unless it is one tile, and the most.
  [[nodiscard]] int decoded_depth() const { return is_4_bit(code) ? cell().depth() : kPackedRowBytes; }
  [[nodiscard]] int most_decoded_depth() const;

  /// The instructions that decode a tile, over those of packed MXFP4.
  [[nodiscard]] double decoding_effort() const;

  /// For each element, as the kernel reads it.
  [[nodiscard]] double a_bytes() const { return bytes_of(a); }
  [[nodiscard]] double w_bytes() const;
  [[nodiscard]] double stage_bytes(const TileShape& tile) const {
    return (tile.m * a_bytes() + tile.n * w_bytes()) * tile.k;
  }

  /// What wgmma's columns must be a multiple of, at about `n` of them.
  [[nodiscard]] int column_step(int n) const { return a == DataType::i8 && n > 32 ? 16 : 8; }
};

/// On wavefronts, W is decoded in registers if A has 16 bits. Otherwise MX inputs keep their types and scales, and
/// `period` is the block.
Arithmetic arithmetic_of(const GemmProblem& problem, const Config& config);

/// What a helper kernel must do to an input, into the workspace, before the family's kernel can read it.
enum class Conversion : uint8_t {
  none,
  repack,      // Aligns the rows of a plain 16-bit matrix.
  gather,      // Makes aligned rows along K from any other layout.
  mxfp4,       // To bf16 or e4m3.
  dequantise,  // MXFP8 to bf16.
  reorder,     // Gathers A's columns in the order of W's.
  quantise,    // Makes A's codes and scales.
};

/// Whether the copy engine can read weights in aiter's layout where they lie, if a tile takes whole bands of 16 rows.
bool maps_shuffled_weights(const GemmProblem& problem, Family family);

/// Whether it could, but the config's tiles take parts of bands, so that every call copies W.
bool cuts_bands_of_w(const GemmProblem& problem, const Config& config);

/// `input` is "a" or "w".
Conversion conversion_of(const GemmProblem& problem, const std::string& input, Family family);
Conversion conversion_of(const GemmProblem& problem, const std::string& input, const Config& config);

/// Whether the copy engine reads an input in place whose rows do not start on lines of the cache. That slows it.
bool splits_lines(const GemmProblem& problem, Family family);

/// Whether the staged family on wavefronts leaves out the masks along K. The mover needs none.
bool takes_whole_steps(const GemmProblem& problem, const Config& config);

/// Whether an input's e8m0 scales lie in rows of whole, aligned words.
bool scales_lie_in_words(const GemmProblem& problem, const std::string& input);

/// Whether wavefronts can read an input's e8m0 scales where they lie. They must not be packed.
bool scales_stay_in_place(const GemmProblem& problem, const std::string& input, const Config& config);

/// The bytes that a gather, or a conversion of MXFP4, loads at a time.
int piece_bytes(const GemmProblem& problem, const Matrix& input);

}  // namespace kw::recipe
