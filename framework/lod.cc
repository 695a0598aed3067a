#include "lode/framework/lod.h"

#include <algorithm>
#include <numeric>
#include <ostream>
#include <utility>

#include "lode/framework/allowance.h"
#include "lode/framework/error.h"
#include "lode/framework/symbols.h"
#include "lode/framework/tracer.h"

namespace lode {

using internal::Require;
using Levels = std::vector<std::vector<int64_t>>;

LoD LoD::Unchecked(Levels offsets, internal::Origin symbol) {
  LoD lod;
  if (!offsets.empty() || symbol.symbolic()) {
    constexpr uint64_t kForLevel = 64;
    for (const std::vector<int64_t>& level : offsets)
      internal::Spend(kForLevel + level.capacity() * sizeof(int64_t), "a LoD");
    lod.data_ = std::make_shared<Data>(Data{std::move(offsets), symbol});
  }
  return lod;
}

LoD LoD::FromLengths(const Levels& lengths) {
  Levels offsets(lengths.size());
  for (size_t level = 0; level < lengths.size(); ++level) {
    offsets[level].resize(lengths[level].size() + 1);
    for (size_t i = 0; i < lengths[level].size(); ++i) {
      const int64_t length = lengths[level][i];
      Require(length >= 0, "LoD", "sequence ", i, " of level ", level, " has the negative length ",
              length, "; the least is 0");
      Require(!__builtin_add_overflow(offsets[level][i], length, &offsets[level][i + 1]), "LoD",
              "the sum of the lengths of level ", level, " overflows");
    }
  }
  return FromOffsets(std::move(offsets));
}

LoD LoD::FromOffsets(Levels offsets) {
  for (size_t level = 0; level < offsets.size(); ++level) {
    const std::vector<int64_t>& own = offsets[level];
    Require(!own.empty(), "LoD", "level ", level, " has no offsets; no sequences is written {0}");
    Require(own[0] == 0, "LoD", "the offsets of level ", level, " start at ", own[0], ", not 0");
    for (size_t i = 1; i < own.size(); ++i) {
      Require(own[i] >= own[i - 1], "LoD", "the offsets of level ", level, " decrease from ",
              own[i - 1], " to ", own[i], " at position ", i);
    }
    if (level == 0) continue;
    const int64_t expected = offsets[level - 1].back();
    Require(expected == std::ssize(own) - 1, "LoD", "level ", level - 1, " covers ", expected,
            " sequences, but level ", level, " has ", own.size() - 1);
  }
  return Unchecked(std::move(offsets));
}

void LoD::RequireReadable() const {
  internal::RequireKnown(
      !is_traced(), "LoD",
      "a compiled function takes any lengths, so they cannot be read while it is traced; pass "
      "the LoD on to DynamicRnn or WithLoD, or use SequenceLengths");
  Require(!is_handle(), "LoD",
          "the lengths of a step tensor change from step to step and cannot be read; pass its LoD "
          "on to DynamicRnn or WithLoD, or use SequenceLengths");
}

absl::Span<const int64_t> LoD::Offsets(int level) const {
  RequireReadable();
  Require(level >= -levels() && level < levels(), "LoD", "there is no level ", level,
          " in a LoD of ", levels(), " levels");
  return data_->offsets[level < 0 ? level + levels() : level];
}

std::vector<int64_t> LoD::Lengths(int level) const {
  const absl::Span<const int64_t> offsets = Offsets(level);
  std::vector<int64_t> lengths(offsets.size() - 1);
  for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = offsets[i + 1] - offsets[i];
  return lengths;
}

LoD LoD::Outer(int count) const {
  if (!is_traced()) RequireReadable();
  Require(count >= -levels() && count <= levels(), "LoD", "cannot take ", count, " of ", levels(),
          " levels");
  if (count < 0) count += levels();
  if (count == levels()) return *this;
  if (is_traced()) return internal::TraceLevels(*this, 0, count);
  return Unchecked({data_->offsets.begin(), data_->offsets.begin() + count});
}

LoD LoD::Inner(int first) const {
  if (!is_traced()) RequireReadable();
  Require(first >= -levels() && first <= levels(), "LoD", "cannot drop ", first, " of ", levels(),
          " levels");
  if (first < 0) first += levels();
  if (first == 0) return *this;
  if (is_traced()) return internal::TraceLevels(*this, first, levels());
  return Unchecked({data_->offsets.begin() + first, data_->offsets.end()});
}

LoD LoD::Nest(const LoD& inner) const {
  if (is_traced() || inner.is_traced()) return internal::TraceLevels(*this, 0, levels(), inner);
  RequireReadable();
  inner.RequireReadable();
  if (inner.levels() == 0) return *this;
  if (levels() == 0) return inner;
  Levels offsets = data_->offsets;
  offsets.insert(offsets.end(), inner.data_->offsets.begin(), inner.data_->offsets.end());
  return FromOffsets(std::move(offsets));
}

bool LoD::operator==(const LoD& other) const {
  if (data_ == other.data_) return true;
  RequireReadable();
  other.RequireReadable();
  return data_ && other.data_ && data_->offsets == other.data_->offsets;
}

std::ostream& operator<<(std::ostream& out, const LoD& lod) {
  if (lod.is_traced()) return out << "[any lengths]";
  if (lod.is_handle()) return out << "[the LoD of a step tensor]";
  constexpr int64_t kEdge = 8;
  out << '[';
  for (int level = 0; level < lod.levels(); ++level) {
    const absl::Span<const int64_t> offsets = lod.Offsets(level);
    const int64_t count = lod.sequences(level);
    out << (level > 0 ? ", [" : "[");
    for (int64_t i = 0; i < count; ++i) {
      if (i == kEdge && count > 2 * kEdge) {
        out << ", ...";
        i = count - kEdge;
      }
      out << (i > 0 ? ", " : "") << offsets[i + 1] - offsets[i];
    }
    out << ']';
  }
  return out << ']';
}

namespace internal {

std::vector<int64_t> OffsetsAt(const LoD& lod, int level, int depth) {
  const absl::Span<const int64_t> own = lod.Offsets(level);
  std::vector<int64_t> offsets(own.begin(), own.end());
  for (int below = level + 1; below < depth; ++below) {
    const absl::Span<const int64_t> next = lod.Offsets(below);
    for (int64_t& offset : offsets) offset = next[offset];
  }
  return offsets;
}

int64_t SequenceOf(absl::Span<const int64_t> offsets, int64_t child) {
  return std::upper_bound(offsets.begin(), offsets.end(), child) - offsets.begin() - 1;
}

LoD Join(absl::Span<const LoD> parts) {
  Levels levels(parts.empty() ? 0 : parts[0].levels(), {0});
  for (const LoD& part : parts) {
    for (int level = 0; level < std::ssize(levels); ++level) {
      const int64_t base = levels[level].back();
      for (const int64_t end : part.Offsets(level).subspan(1)) levels[level].push_back(base + end);
    }
  }
  return LoD::FromOffsets(std::move(levels));
}

LoD EmptyLoD(int levels) { return LoD::FromOffsets(Levels(levels, {0})); }

}  // namespace internal
}  // namespace lode
