// Integer arithmetic on sizes. Anything a user's numbers can overflow goes through the checked functions.
#pragma once

#include <cstdint>

#include "base/error.hpp"

namespace kw {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

/// For a non-negative `value` and a positive `divisor`.
template <typename T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <typename T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

inline int64_t checked_add(int64_t left, int64_t right) {
  int64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) {
    bad_input("{} + {} overflows a 64-bit size. Use smaller sizes or strides.", left, right);
  }
  return sum;
}

inline int64_t checked_multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) {
    bad_input("{} x {} overflows a 64-bit size. Use smaller sizes or strides.", left, right);
  }
  return product;
}

}  // namespace kw
