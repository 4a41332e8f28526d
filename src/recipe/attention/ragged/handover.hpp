// With heads above 256, one warpgroup has no room for all the sums of its rows. So a second, the *follower*, takes half
// of V's columns. It computes no scores: each of its lanes gets the weights of the same lane of the first warpgroup.
#pragma once

#include "recipe/attention/specialised/optimistic_softmax.hpp"

namespace kw::recipe {

/// Room for one step's weights, between each pair of warps.
class Handover {
 public:
  static int64_t bytes_for(int keys);

  Handover(ir::Builder& b, int keys);

  /// For one lane.
  void initialise() const;

  /// Either warp of a pair.
  class End {
   public:
    End(const Handover& handover, ir::Value pair);

    /// `rows` are as they stand after these weights.
    void put(const ir::Registers& weights, const SoftmaxRows& rows) const;

    /// The follower does not wait for the step's values itself, so they must have landed.
    void send() const;

    [[nodiscard]] SoftmaxRows receive(const ir::Registers& weights) const;

   private:
    [[nodiscard]] ir::Value byte_of(int word) const;
    void signal(ir::Barriers barriers) const;

    ir::Builder& b_;
    const Handover& handover_;
    ir::Value pair_;
    ir::Registers parity_;
  };

 private:
  ir::Builder& b_;
  ir::Barriers full_;
  ir::Barriers empty_;
  ir::Shared words_;
};

}  // namespace kw::recipe
