// Debian ships fmt without a static archive, so its few out-of-line functions are compiled here, once.
#define FMT_CONSTEVAL  // Recent clang rejects the compile-time format strings inside fmt 9 itself.
#include <fmt/format-inl.h>

// fmt/format.h declares these as instantiated elsewhere.
FMT_BEGIN_NAMESPACE
namespace detail {
template auto thousands_sep_impl<char>(locale_ref) -> thousands_sep_result<char>;
template auto decimal_point_impl<char>(locale_ref) -> char;
}  // namespace detail
FMT_END_NAMESPACE
