#include "tile/divisor.hpp"

namespace kw::tile {

Divisor::Divisor(ir::Builder& b, const std::string& name, const ir::Expr& value) {
  // With this shift, rounding the multiplier up adds less than 1/value to any quotient, and the product fits 63 bits.
  const ir::Expr positive = max(value, 1);
  const ir::Expr shift = min(ceil_log2(positive), 31) + 31;
  value_ = b.parameter(name, positive);
  multiplier_ = b.parameter(name + "_multiplier", ceil_divide(pow2(shift), positive), ir::Type::i64);
  shift_ = b.parameter(name + "_shift", shift);
}

Divisor::Divisor(ir::Value condition, const Divisor& if_true, const Divisor& if_false)
    : value_(select(condition, if_true.value_, if_false.value_)),
      multiplier_(select(condition, if_true.multiplier_, if_false.multiplier_)),
      shift_(select(condition, if_true.shift_, if_false.shift_)) {}

Divisor::Parts Divisor::divide(ir::Value dividend) const {
  // Both factors are known to fit 32 bits, which makes the product one instruction.
  const ir::Value product = join_words(dividend, 0) * (multiplier_ & int64_t{0xffffffff});
  const ir::Value quotient = narrow(product >> widen(shift_));
  return {quotient, dividend - quotient * value_};
}

}  // namespace kw::tile
