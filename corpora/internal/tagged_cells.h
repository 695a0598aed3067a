// Cutting a line of a tagged file into cells, and what a cell looks like.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "lode/corpora/internal/cells.h"
#include "lode/data/internal/fields.h"

namespace lode::internal {

// A line that is not blank.
struct TaggedLine {
  std::string_view text;
  int64_t number;
};

inline bool IsCommaOrSemicolon(char separator) { return separator == ',' || separator == ';'; }

// What separates this line's cells, in a file where `usual` does: tabs and spaces may be mixed.
char SeparatorOf(std::string_view line, char usual);

// At least one cell, as written but for the spaces around it. A space as the separator stands for
// any run of them; with the others, cells may be empty.
Fields SplitCells(std::string_view line, char separator);

// The number of cells, without blank ones at the end.
size_t Width(const Fields& cells);

// The cells that are not blank.
Fields Filled(Fields cells);

// The ten or more cells of a line of CoNLL-U. Throws `FileError` if it has not got them.
Fields ConlluCells(const TaggedLine& line, char usual_separator);

bool StartsWithHash(std::string_view line);
bool HasSpace(std::string_view cell);
bool HasLetter(std::string_view cell);
// Like "NOUN", "O" or "B-person".
bool LooksLikeTag(std::string_view cell);
// Like "York", but not like a tag, a number or punctuation.
bool LooksLikeWord(std::string_view cell);
// Whether it only holds the place of a tag.
bool IsPlaceholder(std::string_view cell);

// In CoNLL-U: the ID of a multiword range or an empty node; any ID; what the HEAD column may hold.
bool IsRangeOrEmptyNode(std::string_view cell);
bool IsId(std::string_view cell);
bool IsHead(std::string_view cell);

}  // namespace lode::internal
