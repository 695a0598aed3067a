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
    kSymbol,     // `owner` is a tracer, and `slot` one of its values, which has a step's rows.
    kTraced,     // The same for any other value.
  };

  uint64_t owner = 0;
  int32_t slot = 0;
  Kind kind = kConstant;
  // Of a traced value: whether its lengths differ from call to call, and a bit for each axis whose
  // size does. They show as in an empty batch.
  bool open_lod = false;
  uint16_t open_axes = 0;

  bool symbolic() const { return kind >= kSymbol; }
  auto operator<=>(const Origin&) const = default;
};

// A new owner. Numbers are never reused, so a stale origin cannot be taken for a live one.
inline uint64_t NewOwner() {
  static std::atomic<uint64_t> next = 1;
  return next.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace lode::internal
