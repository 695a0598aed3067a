// Where a tensor came from, which decides where its gradient goes.
#pragma once

#include <atomic>
#include <compare>
#include <cstdint>

namespace lode::internal {

struct Origin {
  enum Kind : uint8_t {
    kConstant,
    kParameter,  // `owner` is the parameter.
    kFrozen,     // The same, for one that takes no gradient.
    kRecorded,   // `owner` is a recording, and `slot` one of its values.
    kSymbol,     // `owner` is a tracer, and `slot` one of its values.
  };

  uint64_t owner = 0;
  int32_t slot = 0;
  Kind kind = kConstant;

  auto operator<=>(const Origin&) const = default;
};

// A new owner. Numbers are never reused, so a stale origin cannot be taken for a live one.
inline uint64_t NewOwner() {
  static std::atomic<uint64_t> next = 1;
  return next.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace lode::internal
