// Nested offsets that cut a tensor's rows into sequences.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/origin.h"

namespace lode {
namespace internal {
struct Access;
}

// Levels of detail. Level 0 is the outermost. A sequence's length counts its direct children: the
// sequences of the next level, or rows at the last. Lengths {{2, 1}, {3, 2, 4}} are two documents,
// of two sentences and one, with 3, 2 and 4 words. A negative level counts from the innermost, so
// `Outer(-1)` is all levels but the last, and `Inner(-1)` is the last.
//
// A LoD is immutable, cheap to copy, and valid by construction. That of a step tensor is only a
// handle to pass on: anything but `levels()` throws. So it is in a function that is being compiled,
// where `Outer`, `Inner` and `Nest` work too.
class LoD {
 public:
  // No levels.
  LoD() = default;
  // Each level's lengths. Throws if one is negative, or a level's sum misses the next one's count.
  static LoD FromLengths(const std::vector<std::vector<int64_t>>& lengths);
  // Each level's offsets into the next. Throws unless they rise from 0 to the next one's count.
  static LoD FromOffsets(std::vector<std::vector<int64_t>> offsets);

  // The depth of nesting.
  int levels() const { return data_ ? static_cast<int>(data_->offsets.size()) : 0; }
  // A level's offsets, one more than it has sequences. Valid while any copy of the LoD lives.
  absl::Span<const int64_t> Offsets(int level) const;
  // A level's lengths.
  std::vector<int64_t> Lengths(int level) const;
  // The number of sequences at a level.
  int64_t sequences(int level) const { return static_cast<int64_t>(Offsets(level).size()) - 1; }
  // The number of rows that the last level covers. Throws if there are no levels.
  int64_t rows() const { return Offsets(levels() - 1).back(); }

  // The first `count` levels.
  LoD Outer(int count) const;
  // The levels from `first` on.
  LoD Inner(int first) const;
  // These levels, then those of `inner`, whose top level must have `rows()` sequences.
  LoD Nest(const LoD& inner) const;

  // Compares by value.
  bool operator==(const LoD& other) const;

 private:
  friend struct internal::Access;
  friend std::ostream& operator<<(std::ostream& out, const LoD& lod);

  struct Data {
    std::vector<std::vector<int64_t>> offsets;
    internal::Origin symbol;  // The tensor that a handle stands for.
  };

  static LoD Unchecked(std::vector<std::vector<int64_t>> offsets, internal::Origin symbol = {});
  bool is_handle() const { return data_ && data_->symbol.symbolic(); }
  bool is_traced() const { return data_ && data_->symbol.kind == internal::Origin::kTraced; }
  void RequireReadable() const;

  std::shared_ptr<const Data> data_;
};

// Prints the lengths, "[[2, 1], [3, 2, 4]]", eliding the middle of a long level.
std::ostream& operator<<(std::ostream& out, const LoD& lod);

namespace internal {

// For a message about a tensor that looks padded, or that lacks its LoD.
inline constexpr std::string_view kAboutPadding =
    "a batch of sequences is their rows, one after another, with a LoD and no padding. See "
    "WithLoD, and for a padded [batch, time, width] tensor SequenceUnpad(x, lengths)";

// The items at depth d of a LoD are the sequences of level d; at depth `levels()` they are the
// rows.

// Where each sequence of `level` starts, counted in items at `depth` > `level`.
std::vector<int64_t> OffsetsAt(const LoD& lod, int level, int depth);

// The sequence that holds child `child`, given its level's offsets.
int64_t SequenceOf(absl::Span<const int64_t> offsets, int64_t child);

// The top-level sequences of all `parts`, which are equally deep, one after another.
LoD Join(absl::Span<const LoD> parts);

// A LoD of `levels` levels and no sequences.
LoD EmptyLoD(int levels);

}  // namespace internal
}  // namespace lode
