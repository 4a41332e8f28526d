#include "recipe/attention/specialised/references.hpp"

#include <numbers>

namespace kw::recipe {
namespace {

using ir::Value;

constexpr float kHuge = 0x1p22F;  // Up to here, a shift is within a quarter of what it should be.

// The reference's own weight is 2^lift. The limits in optimistic_softmax.cpp go with these.
constexpr float kLiftOfF16 = 4;
constexpr int kMarginOfBf16 = 3;
constexpr int kLeastLoweringOfBf16 = 18;

// In bits, by which a batch-invariant row's weight may exceed that of its reference. f16 has room for no more.
int headroom_of(const AttentionProblem& problem) { return weights_type(problem) == DataType::f16 ? 11 : 15; }

Value lift_of(ir::Builder& b, const AttentionProblem& problem) {
  if (weights_type(problem) == DataType::f16) return b.real(kLiftOfF16);
  const int margin = problem.batch_invariant ? headroom_of(problem) + 1 : kMarginOfBf16;
  return Lift(b, problem, margin, kLeastLoweringOfBf16).exponent();
}

}  // namespace

References::References(ir::Builder& b, const AttentionProblem& problem)
    : scale_(b.scalar("scale")),
      rate_(scale_ * std::numbers::log2e_v<float>),
      lift_(lift_of(b, problem)),
      headroom_(static_cast<float>(headroom_of(problem))) {}

References::Reference References::of(Value top) const {
  const Value shift = plain_shift(top);
  const Value huge = (shift > kHuge) | (shift < -kHuge);
  return {huge, select(huge, top, 0.0F), select(huge, lift_, shift)};
}

RowResult References::conclude(Value top, Value total) const {
  const Reference reference = of(top);
  const Value subtracted = select(equal(total, 0.0F), 0.0F, reference.subtracted * scale_);
  return {normaliser(total), multiply_add(log2(total) - reference.shift, std::numbers::ln2_v<float>, subtracted)};
}

}  // namespace kw::recipe
