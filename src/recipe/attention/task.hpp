// What an attention kernel is asked to do.
#pragma once

#include "problem/attention/problem.hpp"
#include "recipe/attention/tile_scheduler.hpp"
#include "recipe/common/config.hpp"
#include "recipe/common/launch.hpp"

namespace kw::recipe {

/// A tensor of [batch, heads, outer, inner]: queries or keys by a head's dimension, or queries by keys.
struct HeadTensor {
  ir::Tensor tensor;
  bool transposed = false;
  ir::Expr row_step;      // Between stored rows. It is 0 if one row stands for all.
  bool windowed = false;  // On wavefronts: any tile of it lies within one window.

  /// Of the matrix of one head.
  [[nodiscard]] ir::Value start_of(ir::Builder& b, ir::Value entry, ir::Value head) const;
  [[nodiscard]] ir::Value offset(ir::Builder& b, ir::Value outer, ir::Value inner) const;

  /// These two are i32, and need `windowed`.
  [[nodiscard]] ir::Value short_row_step(ir::Builder& b) const;
  [[nodiscard]] ir::Value offset_in_window(ir::Builder& b, ir::Value outer, ir::Value inner) const;

  /// The most neighbours of the inner dimension, up to 16 bytes, that are aligned and never straddle a row's end.
  [[nodiscard]] int whole_vector(int64_t inner) const;

  /// Whether the neighbours 2i and 2i + 1 of the inner dimension make one aligned word.
  [[nodiscard]] bool has_pairs(int64_t inner) const { return !transposed && tensor.alignment >= 4 && inner % 2 == 0; }
};

/// One element of f32 or of a 16-bit type, as an f32. With no `when`, every lane loads.
ir::Value load_real(ir::Builder& b, const ir::Tensor& tensor, ir::Value offset, ir::Value when = {});

/// The scale that a head of an e4m3 cache has in `scales`.
ir::Value cache_scale_of(ir::Builder& b, const ir::Tensor& scales, CacheScale kind, ir::Value head_kv,
                         ir::Value when = {});

/// The results of the parts of a split: for each, a plane whose rows are those of O, in order.
struct Partials {
  ir::Tensor sums;     // Not divided by the weights' sum. Rows are a whole number of pairs.
  ir::Tensor weights;  // Each row's highest score, and the sum of its weights relative to that.
};

/// The skinny family's unit of keys, which never straddles two pages.
constexpr int kKeysInARun = 16;

/// So many stored rows of K or V, at most so many elements apart, fit a window of 2 GiB.
constexpr int kMostRowsInAWindow = 512;
constexpr int kLongestRowInAWindow = 1 << 20;

inline ir::Expr group_size() { return floor_divide(ir::Expr::symbol("heads_q"), ir::Expr::symbol("heads_kv")); }

/// Of one head of K and V: its queries, each with all the heads of its group.
inline ir::Expr packed_rows() { return group_size() * ir::Expr::symbol("seq_q"); }

/// The head sizes are constants of the kernel; all else is a run-time size.
struct AttentionTask {
  const Target& target;
  const AttentionProblem& problem;
  Config config;
  HeadTensor q;
  HeadTensor k;
  HeadTensor v;
  HeadTensor o;
  std::optional<HeadTensor> score_scale;
  std::optional<HeadTensor> bias;
  std::optional<ir::Tensor> alibi_slopes;
  std::optional<ir::Tensor> sinks;
  std::optional<ir::Tensor> lse;
  std::optional<ir::Tensor> kv_lens;
  std::optional<ir::Tensor> page_table;
  std::optional<ir::Tensor> cu_seqlens_q;
  std::optional<ir::Tensor> cu_seqlens_k;
  std::optional<ir::Tensor> k_scale;
  std::optional<ir::Tensor> v_scale;
  std::optional<Partials> partials;
  ir::Tensor carried;   // With chunks of keys: what each consumer warp has merged so far.
  ir::Tensor schedule;  // Of a backend that deals out its work on the device.
  AttentionSchedulerMaker make_scheduler;

  [[nodiscard]] const Partials& required_partials() const {
    if (!partials) internal_error("the plan has no room for partial sums");
    return *partials;
  }

  /// Of the keys.
  [[nodiscard]] ir::Expr parts() const { return partials ? ir::Expr::symbol(ir::kParts) : 1; }

  /// Of V's columns, each of which takes blocks of its own.
  [[nodiscard]] int chunks() const { return static_cast<int>(ceil_div(problem.head_dim_v, config.tile.k)); }
};

}  // namespace kw::recipe
