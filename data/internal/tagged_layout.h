// Working out how a tagged file is set out, and cutting its lines into columns.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string_view>

#include "absl/types/span.h"
#include "lode/data/internal/unicode.h"
#include "lode/data/tagged_file.h"

namespace lode::internal {

// A line that is not blank.
struct TaggedLine {
  std::string_view text;
  int64_t number;
  bool after_break;  // It is the first, or follows a blank line or "-DOCSTART-".
};

// Which format the lines are in.
TaggedFormat DetectFormat(absl::Span<const TaggedLine> lines, const TaggedFileOptions& options);

// Whether `id` is the ID of a multiword range or an empty node in CoNLL-U.
bool IsRangeOrEmptyNode(std::string_view id);

// The ten fields of a line of CoNLL-U. Throws `FileError` if it has not got them.
Fields ConlluFields(const TaggedLine& line);

// What most lines of a column file look like, which settles how to read the odd ones.
class ColumnLayout {
 public:
  explicit ColumnLayout(absl::Span<const TaggedLine> lines);

  size_t columns() const { return columns_; }

  // A line's `columns()` fields, or nothing for a comment. Throws `FileError` if it is neither.
  std::optional<Fields> Split(const TaggedLine& line, bool in_sentence) const;

 private:
  bool IsComment(const TaggedLine& line, const Fields& fields, bool in_sentence) const;
  bool IsSeenTag(std::string_view field) const;

  size_t columns_;
  bool tabs_;                        // Nearly every line has one.
  std::set<std::string_view> tags_;  // The last fields of the regular lines.
};

}  // namespace lode::internal
