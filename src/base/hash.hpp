#pragma once

#include <string>
#include <string_view>

namespace kw {

/// 64 hexadecimal digits.
std::string sha256(std::string_view bytes);

}  // namespace kw
