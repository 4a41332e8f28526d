// Everything that picks one kernel and its launch, and its text form: "family=skinny tile=16x32x256 ...".
#pragma once

#include <set>
#include <string>

#include "tile/lane_tiles.hpp"

namespace kw::recipe {

enum class Family : uint8_t { specialised, skinny, staged };
std::span<const std::string_view> spellings(Family tag);

enum class Schedule : uint8_t {
  plain,
  defer,        // Specialised: keep a finished tile in registers, and store it during the next one.
  pingpong,     // Specialised: two warpgroups own a tile each, and take turns on the tensor cores.
  drain,        // Skinny: finish and free each stage before waiting for the next.
  interleaved,  // Staged, on AMD: a step's copies start between its matrix instructions, and not before them.
};
std::span<const std::string_view> spellings(Schedule tag);

/// Where the parts of a split K are added up.
enum class Reduce : uint8_t { cluster, workspace, block };
std::span<const std::string_view> spellings(Reduce tag);

/// Dependent launch. Unless it is off, the kernel may start early, and waits before it reads any input.
enum class Overlap : uint8_t {
  early,  // The next kernel may start as soon as this one has stopped waiting.
  late,   // The next kernel may start when this one has asked for its last tiles, or else when its blocks exit.
  off,
};
std::span<const std::string_view> spellings(Overlap tag);

struct TileShape {
  int m = 0;
  int n = 0;
  int k = 0;
  bool operator==(const TileShape&) const = default;
};

struct Arrangement {
  int m = 1;
  int n = 1;
  [[nodiscard]] int count() const { return m * n; }
  bool operator==(const Arrangement&) const = default;
};

constexpr int kAllRows = -1;

struct Config {
  Family family = Family::staged;
  TileShape tile;
  Arrangement waves;  // The warps that multiply.
  int k_groups = 1;   // Skinny: teams of that many warps, each of which takes a slice of every step.
  int stages = 2;
  Arrangement cluster;  // Blocks that share their loads.
  Schedule schedule = Schedule::plain;
  int split_k = 1;
  Reduce reduce = Reduce::cluster;
  tile::CopyMethod copy = tile::CopyMethod::async;
  std::string mma;     // The staged family's matrix instruction.
  int stream_k = 0;    // The specialised GEMM, 0 or 1: clusters that the last wave leaves idle begin its tiles.
  int persistent = 0;  // The skinny GEMM, 0 or 1: a block loops over tiles.
  int ahead = 0;       // Specialised attention: the weights that a lane works out while the product with V still runs.
  int widths =
      1;  // Grouped GEMMs: a tile that is part empty takes the narrowest of so many wgmmas that holds its rows.

  // The staged GEMM on AMD. All but `pad` are 0 or 1, and those from `pad` on need copy=tdm.
  int local_prefetch = 0;  // Each slice's fragments are read while the slice before it is multiplied.
  int pad = 0;             // Bytes after each row in shared memory.
  int tdm_split = 0;       // Each tile is loaded as two halves.
  int tdm_share = 0;       // Every wave loads its share of the rows. Otherwise the first loads all.
  int tdm_iterate = 0;     // The mover pads by repeating a copy of one row, and not by its fields for padding.

  // These four are run-time arguments: they do not change the kernel.
  int group_m = 1;   // Rows of tiles that are walked together, or kAllRows.
  int prefetch = 0;  // Steps of the inputs that are pulled into L2 while the previous kernel drains.
  Overlap overlap = Overlap::early;
  int chunk = 0;  // Experts: the most tokens that go through the workspace together, or 0 for all.

  std::string name;  // Replaces the readable names, and changes nothing else.

  [[nodiscard]] int cluster_parts() const { return reduce == Reduce::cluster ? split_k : 1; }
  [[nodiscard]] int serial_parts() const { return reduce == Reduce::block ? split_k : 1; }
  [[nodiscard]] int parallel_parts() const { return split_k / serial_parts(); }
  [[nodiscard]] bool uses_partials() const { return reduce == Reduce::workspace && split_k > 1; }
  [[nodiscard]] bool adds_parts_itself() const { return split_k > 1 && !uses_partials(); }
  [[nodiscard]] bool on_wavefronts() const {
    return copy == tile::CopyMethod::buffer || copy == tile::CopyMethod::direct || copy == tile::CopyMethod::tdm;
  }
  bool operator==(const Config&) const = default;
};

/// Every key that means something to the config's family.
std::string to_text(const Config& config);

enum class NameOf : uint8_t {
  kernel,      // Run-time arguments and defaults are left out.
  solution,    // Defaults are.
  everything,  // Nothing is.
};

/// The config's part of a name: "skinny_16x32x256_w1x4_s4_k2".
std::string config_tags(const Config& config, NameOf what = NameOf::solution);

/// The keys of a config string. Those that it names are pinned; the search is free to choose the rest.
class Pins {
 public:
  Pins() = default;
  explicit Pins(std::string_view text);

  [[nodiscard]] bool empty() const { return keys_.empty(); }
  [[nodiscard]] bool has(std::string_view key) const { return keys_.contains(key); }

  /// Whether they have every key that `to_text` always gives. The rest are then meant to be at their defaults.
  [[nodiscard]] bool whole() const;

  /// The pinned values, and defaults for the rest.
  [[nodiscard]] const Config& values() const { return values_; }
  [[nodiscard]] Config applied_to(Config config) const;

  /// Whether the config has the pinned values. Its name does not matter.
  [[nodiscard]] bool admit(Config config) const;

 private:
  Config values_;
  std::set<std::string, std::less<>> keys_;
};

/// The first key that is away from its default although the config's family has no use for it; empty if none.
std::string_view foreign_key(const Config& config);

}  // namespace kw::recipe
