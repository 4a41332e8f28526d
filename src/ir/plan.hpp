// A plan is everything needed to run an operation, as expressions over its sizes. The card and the emulator both
// run `bind`'s evaluation of it.
#pragma once

#include <cstddef>
#include <span>

#include "ir/kernel.hpp"

namespace kw::ir {

/// Why a config cannot serve a problem. Routine: rejections are counted, not warned about.
struct Rejection {
  std::string code;
  int64_t needed = 0;
  int64_t limit = 0;
  std::string message;
};

/// Holds while `value <= limit`.
struct Precondition {
  std::string code;
  Expr value;
  Expr limit;
  std::string what;     // What `value` counts.
  std::string way_out;  // A sentence.
};

struct Launch {
  Kernel kernel;
  std::string role = "product";  // A label.
  Expr blocks;
  Expr overlaps;                      // If not 0, it may start before the previous kernel on the stream has ended.
  std::vector<Expr> corner_clusters;  // Besides the first and last: those that reach the tensors' far corners.
};

// Run-time arguments: sizes that come not from the problem, but from whoever binds the plan.
constexpr const char* kComputeUnits = "compute_units";  // That persistent kernels spread over.
constexpr const char* kBandRows = "group_m";
constexpr const char* kPrefetchSteps = "prefetch";
constexpr const char* kOverlaps = "overlaps";
constexpr const char* kStartNextEarly = "start_next_early";
constexpr const char* kChiplets = "chiplets";
constexpr const char* kParts = "split_k";
constexpr const char* kChunk = "chunk";             // The most tokens that go through the workspace together.
constexpr const char* kChunkSteps = "chunk_steps";  // Of the shortest chunks of keys. A power of two.
constexpr const char* kChunksOfALength = "chunks_of_a_length";  // But for the shortest and longest. A power of two.
constexpr const char* kSlotsOfABlock = "slots_of_a_block";      // The chunks' results that the workspace has room for.
constexpr const char* kSortShare = "sort_share";  // The routes that are worth one more block to sort them.
constexpr const char* kRound = "round";           // Given as 0. `bind` counts it up.

constexpr int kWorkspaceAlignment = 256;

struct Plan {
  std::vector<Precondition> preconditions;
  std::vector<Launch> launches;
  Expr workspace_bytes;
  Expr rounds = 1;  // The launches are made so many times, each with its own value of `kRound`.

  /// Gives `tensor` its place in the workspace.
  Tensor allocate(Tensor tensor);

  /// The most that any launch needs.
  [[nodiscard]] int64_t shared_bytes() const;
};

/// The first precondition that the sizes break; also any grid or 32-bit parameter that they overflow.
std::optional<Rejection> unmet_precondition(const Plan& plan, const Sizes& sizes);

struct BoundTensor {
  std::string name;
  DataType type;
  int alignment;
  int64_t columns;
  int64_t rows;
  int64_t batch;
  int64_t leading;
  int64_t batch_stride;
  std::optional<int64_t> workspace_offset;
  int64_t heads = 1;
  int64_t head_stride = 0;

  [[nodiscard]] int64_t planes() const { return batch * heads; }
  [[nodiscard]] bool empty() const { return columns == 0 || rows == 0 || planes() == 0; }
  [[nodiscard]] int64_t start_of(int64_t plane) const {
    return heads == 1 ? plane * batch_stride : plane / heads * batch_stride + plane % heads * head_stride;
  }
};

struct BoundLaunch {
  const Kernel* kernel;  // Belongs to the plan.
  int64_t blocks;
  bool overlaps;
  std::vector<int64_t> parameters;
  std::vector<BoundTensor> tensors;
  std::vector<int> box_rows;  // Of each tensor map.
  std::vector<int64_t> corner_clusters;
};

struct BoundPlan {
  std::vector<BoundLaunch> launches;  // Those with no blocks are left out.
  int64_t workspace_bytes = 0;
};

BoundPlan bind(const Plan& plan, const Sizes& sizes);

/// What a caller supplies for one run. Looking things up allocates nothing.
struct Arguments {
  struct Pointer {
    std::string_view name;
    const void* address;
  };
  struct Scalar {
    std::string_view name;
    float value;
  };

  std::span<const Pointer> pointers;
  std::span<const Scalar> scalars;
  void* workspace = nullptr;

  /// An input error if the tensor's pointer is missing or less aligned than the kernel assumes.
  [[nodiscard]] std::byte* address_of(const BoundTensor& tensor) const;
  [[nodiscard]] float scalar(std::string_view name) const;
};

}  // namespace kw::ir
