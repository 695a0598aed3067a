// Working out how a tagged file is set out, from its first lines.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "lode/corpora/tagged_file.h"
#include "lode/data/internal/lines.h"

namespace lode::internal {

using TagSet = std::set<std::string, std::less<>>;

// Columns count from 0 here.
struct TaggedLayout {
  TaggedFormat format = TaggedFormat::kPlain;
  char separator = '\t';
  size_t columns = 0;  // As most lines have.
  size_t word = 0;
  size_t tag = 0;                  // Past `columns` if it is to be added.
  std::optional<size_t> sentence;  // The column that numbers the sentences.
  bool tag_is_named = false;       // By an option or the header, so it is no guess.
  bool numbered = false;           // Lines start with a number.
  bool padded = false;             // Empty cells only line the others up.
  std::string header;              // The line that names the columns, if there is one.
  TagSet known_tags;               // Those of the options.
  TagSet seen_tags;                // The last cells of the regular lines.
};

// Whether the current line ends a sentence, and holds no word.
bool IsBreak(const Lines& lines);

// Looks ahead in `lines`, and logs what it guessed. If `eager`, a pause in the input after a
// whole sentence ends the look. Throws `FileError` for a layout that is probably not what is meant.
TaggedLayout GuessLayout(Lines& lines, const TaggedFileOptions& options, bool eager);

}  // namespace lode::internal
