// Which sanitizer this build has, under GCC and under Clang.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __has_feature
#define LODE_HAS_FEATURE(name) __has_feature(name)
#else
#define LODE_HAS_FEATURE(name) 0
#endif

namespace lode::internal {

#if defined(__SANITIZE_ADDRESS__) || LODE_HAS_FEATURE(address_sanitizer)
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif

#if defined(__SANITIZE_THREAD__) || LODE_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif

// How many locks a thread may hold at once. ThreadSanitizer follows at most 64.
inline constexpr size_t kMostLocks = kThreadSanitizer ? 48 : SIZE_MAX;

}  // namespace lode::internal
