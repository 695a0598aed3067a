// Which tags may follow which.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"

namespace lode {

// The transitions that a CRF may not take. Give the same rules to its loss and to its decoder.
class TagRules {
 public:
  // Stands for the start of a sequence as `from`, and for its end as `to`.
  static constexpr int64_t kEdge = -1;

  // Allows everything, among any number of tags.
  TagRules() = default;
  // Allows everything so far, among this many.
  explicit TagRules(int64_t tags);

  // For tags named "O", "B-X" and "I-X", by id: I-X must follow B-X or I-X. Throws for other names.
  // Here and below, the letter may come last instead: "X-B".
  static TagRules Bio(absl::Span<const std::string> names);
  // With "E-X" and "S-X" too: a span is S-X, or B-X, any number of I-X, and E-X. "L-X", "U-X" and
  // "M-X" are read as E-X, S-X and I-X.
  static TagRules Bioes(absl::Span<const std::string> names);

  // The number of tags; 0 if it is any.
  int64_t tags() const { return tags_; }
  // These throw if a tag is out of range.
  void Forbid(int64_t from, int64_t to);
  bool Allows(int64_t from, int64_t to) const;

 private:
  size_t Index(int64_t from, int64_t to) const;

  int64_t tags_ = 0;
  std::vector<bool> forbidden_;
};

// The two ways of marking spans that `TagRules` knows.
enum class SpanScheme : uint8_t { kBio, kBioes };

// The scheme that these tags belong to, if all of them are span tags.
std::optional<SpanScheme> SpanSchemeOf(absl::Span<const std::string> names);

namespace internal {

// "B-person" and "person-B" have the role 'B' and the type "person". A role is one of "BIOES".
struct SpanTag {
  char role = 'O';
  std::string_view type;
  size_t role_at = 0;  // Where the name spells the role.

  // Whether its span may go on after it, and whether it carries on a span.
  bool open() const { return role == 'B' || role == 'I'; }
  bool inner() const { return role == 'I' || role == 'E'; }
  bool Continues(const SpanTag& before) const {
    return inner() && before.open() && type == before.type;
  }
};

std::optional<SpanTag> ParseSpanTag(std::string_view name);

}  // namespace internal
}  // namespace lode
