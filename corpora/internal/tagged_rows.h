// Reading a word and its tag from each line of a file whose layout is known.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lode/corpora/internal/tagged_cells.h"
#include "lode/corpora/internal/tagged_layout.h"

namespace lode::internal {

struct TaggedRow {
  std::string word;
  std::string tag;  // Empty if tags are not required.
  bool starts_sentence = false;
  // The part of the line that a new tag replaces, and how many separators it then needs first.
  std::string_view slot;
  size_t added = 0;
  char separator = '\t';
};

// Takes the lines of CoNLL-U or of a column file, in order.
class RowReader {
 public:
  RowReader(const TaggedLayout& layout, const TaggedFileOptions& options);

  // Nothing for a line that holds no word. Throws `FileError` for a broken one, and for one that is
  // to be tagged but has something else than a tag where its tag would go.
  std::optional<TaggedRow> Read(const TaggedLine& line);
  // Takes note of a blank line.
  void Break() { in_sentence_ = false; }

 private:
  std::optional<TaggedRow> ReadConllu(const TaggedLine& line);
  std::optional<TaggedRow> ReadColumns(const TaggedLine& line);
  bool IsComment(const TaggedLine& line, const Fields& cells, char separator) const;
  void FitSpaced(const TaggedLine& line, Fields& cells) const;
  void FitSeparated(const TaggedLine& line, Fields& cells) const;
  [[noreturn]] void RefuseWidth(const TaggedLine& line, const Fields& cells) const;
  TaggedRow RowOf(const TaggedLine& line, const Fields& cells, char separator) const;
  bool IsTag(std::string_view cell) const;
  bool MayReplace(const std::string& cell, char separator) const;

  const TaggedLayout& layout_;
  bool require_tags_;
  bool empty_words_;
  bool tags_look_like_words_;  // Some known ones do.
  bool in_sentence_ = false;
  int64_t word_id_ = 0;
  std::string sentence_id_;
};

}  // namespace lode::internal
