// tanh in general takes 13 instructions for each score, and they set a step's pace. But most scores lie well within
// their cap, where a polynomial is as exact. So a warp takes the shortest form that serves all its scores.
#include "recipe/attention/specialised/soft_cap.hpp"

#include <limits>

#include "recipe/attention/softmax.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Value;

// Polynomials in r^2 without their constant term, 1, from the highest power down. Up to the given r^2, each is within
// 2^-20.5 of tanh(r) / r.
constexpr float kReachOfTheShort = 0.25F;
constexpr std::array kShort = {-0.0447506371F, 0.132053594F, -0.333281593F};
constexpr float kReachOfTheLong = 1;
constexpr std::array kLong = {-0.00312657796F, 0.0169064093F, -0.0517682859F, 0.132884903F, -0.333302797F};

// At least the highest square, and at most four times that. Sums take fewer instructions than maxima.
Value bound_of_squares(const Registers& products) {
  Value most;
  for (int first = 0; first < products.size(); first += 4) {
    // A plain square would be shared with the polynomial, and kept in one of the few registers that it has to work in.
    Value sum = multiply_add(products.get(first), products.get(first), 0.0F);
    for (int index = first + 1; index < first + 4; ++index)
      sum = multiply_add(products.get(index), products.get(index), sum);
    most = most.exists() ? max(most, sum) : sum;
  }
  return most;
}

}  // namespace

// The short polynomial's coefficients take in the powers of the rate. If those would leave the range of f32, the rate
// is infinite, which no bound passes.
SoftCap::SoftCap(ir::Builder& b, const AttentionProblem& problem)
    : b_(b),
      always_general_(problem.batch_invariant),
      rate_(b.registers("cap_rate", ir::Type::f32, 1)),
      coefficients_(b.registers("cap_coefficients", ir::Type::f32, kShort.size())) {
  const Value rate = reciprocal(limit()) * reciprocal(limit());
  rate_.set(select((rate > 0x1p-39F) & (rate < 0x1p39F), rate, std::numeric_limits<float>::infinity()));
  Value power = rate;
  for (int i = coefficients_.size() - 1; i >= 0; --i, power = power * rate) coefficients_.set(i, power * kShort.at(i));
}

Value SoftCap::limit() const { return b_.scalar("softcap") * reciprocal(b_.scalar("scale")); }

void SoftCap::apply(const Registers& products) const {
  const auto replace_each = [&](const std::function<Value(Value)>& capped_one) {
    for (int index = 0; index < products.size(); ++index) products.set(index, capped_one(products.get(index)));
  };
  const auto in_general = [&] { replace_each([cap = limit()](Value product) { return capped(product, cap); }); };
  if (always_general_) return in_general();

  const auto by_the_long = [&] {
    replace_each([&](Value product) {
      const Value square = product * rate_.get() * product;
      Value series = b_.real(kLong[0]);
      for (size_t i = 1; i < kLong.size(); ++i) series = multiply_add(square, series, kLong.at(i));
      return product * multiply_add(square, series, 1.0F);
    });
  };
  const auto by_the_short = [&] {
    replace_each([&](Value product) {
      const Value square = product * product;
      Value series = coefficients_.get(0);
      for (int i = 1; i < coefficients_.size(); ++i) series = multiply_add(square, series, coefficients_.get(i));
      return product * multiply_add(square, series, 1.0F);
    });
  };
  // A NaN takes the general form too.
  const Value most = bound_of_squares(products) * rate_.get();
  const auto passes = [&](float reach) { return b_.any_lane(select(most <= reach, b_.truth(false), b_.truth(true))); };
  b_.when(passes(kReachOfTheShort), [&] { b_.when(passes(kReachOfTheLong), in_general, by_the_long); }, by_the_short);
}

}  // namespace kw::recipe
