#pragma once

#include <gmock/gmock.h>

#include <functional>

#include "base/error.hpp"

namespace kw {

/// The message of the error that `body` throws, which must be of this kind.
inline std::string error_of(ErrorKind kind, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.kind() == kind ? error.what() : "an error of another kind";
  }
  return "no error";
}

}  // namespace kw
