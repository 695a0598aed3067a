#include "lode/corpora/internal/tagged_rows.h"

#include <algorithm>

#include "lode/data/internal/unicode.h"
#include "lode/data/text.h"

namespace lode::internal {
namespace {

constexpr size_t kUpos = 3;

// Quotes may be part of a word. They are not if the file quotes every cell, or if a spreadsheet
// would have had to add them.
std::string Unquoted(std::string_view cell, bool surely) {
  const std::string_view bare = Bare(cell);
  const bool quoted =
      bare.size() < cell.size() && (surely || bare.find_first_of("\",;") != std::string_view::npos);
  return quoted ? Composed(WithoutQuotes(cell)) : Composed(cell);
}

}  // namespace

RowReader::RowReader(const TaggedLayout& layout, const TaggedFileOptions& options)
    : layout_(layout),
      require_tags_(options.require_tags),
      empty_words_(options.empty_words),
      tags_look_like_words_(std::ranges::any_of(options.known_tags, LooksLikeWord)) {}

std::optional<TaggedRow> RowReader::Read(const TaggedLine& line) {
  // A spreadsheet saves a blank line as a row of empty cells.
  const std::string empty_cells = {layout_.separator, '"', ' '};
  const bool blank = line.text.find_first_not_of(empty_cells) == std::string_view::npos &&
                     layout_.columns > 1 &&
                     std::ranges::all_of(SplitCells(line.text, layout_.separator),
                                         [](auto cell) { return Trimmed(Bare(cell)).empty(); });
  if (blank || Trimmed(line.text) == layout_.header) {
    Break();
    return std::nullopt;
  }
  return layout_.format == TaggedFormat::kConllu ? ReadConllu(line) : ReadColumns(line);
}

// The IDs say where sentences start, so a stray blank line or a missing one does no harm.
std::optional<TaggedRow> RowReader::ReadConllu(const TaggedLine& line) {
  if (StartsWithHash(line.text)) return std::nullopt;
  const Fields cells = ConlluCells(line, layout_.separator);
  const std::string_view id = Bare(cells[0]);
  if (IsRangeOrEmptyNode(id)) return std::nullopt;
  if (id == "1") word_id_ = 0;
  if (id != std::to_string(++word_id_)) {
    RefuseLine(line.number, "the ID is ", Quoted(id), ", but word ", word_id_,
               " comes next. If the file is not CoNLL-U, set --format");
  }
  TaggedRow row = RowOf(line, cells, SeparatorOf(line.text, layout_.separator));
  if (row.tag == "_" && layout_.tag == kUpos) {
    RefuseLine(line.number, Quoted(row.word),
               " has no tag: UPOS is \"_\". For another column, set --tag_column");
  }
  row.starts_sentence = word_id_ == 1;
  return row;
}

std::optional<TaggedRow> RowReader::ReadColumns(const TaggedLine& line) {
  const char separator = SeparatorOf(line.text, layout_.separator);
  Fields cells = SplitCells(line.text, separator);
  if (IsComment(line, cells, separator)) return std::nullopt;
  if (separator == ' ') {
    FitSpaced(line, cells);
  } else {
    FitSeparated(line, cells);
  }
  TaggedRow row = RowOf(line, cells, cells.size() == 1 ? layout_.separator : separator);
  row.starts_sentence = !std::exchange(in_sentence_, true);
  if (layout_.sentence && *layout_.sentence < cells.size()) {
    const std::string_view id = Trimmed(Bare(cells[*layout_.sentence]));
    if (!id.empty() && std::exchange(sentence_id_, id) != id) row.starts_sentence = true;
  }
  return row;
}

bool RowReader::IsTag(std::string_view cell) const {
  return layout_.seen_tags.contains(Bare(cell)) || layout_.known_tags.contains(Bare(cell)) ||
         LooksLikeTag(Bare(cell));
}

// "#" and "#topic" are words too.
bool RowReader::IsComment(const TaggedLine& line, const Fields& cells, char separator) const {
  if (!StartsWithHash(line.text)) return false;
  if (layout_.numbered) return true;
  const bool marked = Trimmed(line.text).starts_with("# ");
  const size_t width = Width(cells);
  const std::string_view tag = cells[std::min(layout_.columns, width) - 1];
  if (separator != ' ') {
    if (width >= layout_.columns && IsTag(tag)) return false;
    const bool fits = width == layout_.columns && !HasSpace(tag);
    return !fits && (HasSpace(cells[0]) || (cells[0] == "#" && width > 1 && !in_sentence_));
  }
  if (width != layout_.columns) return marked || !in_sentence_;
  return marked && !in_sentence_ && !IsTag(tag) && tag != "#";
}

void RowReader::FitSpaced(const TaggedLine& line, Fields& cells) const {
  cells.resize(Width(cells));
  const std::string_view last = cells.back();
  if (cells.size() > layout_.columns) {
    // The form holds spaces, if the line ends in a tag and the form does not.
    const int64_t extra = std::ssize(cells) - static_cast<int64_t>(layout_.columns);
    const bool tagged = HasLetter(last) && IsTag(last);
    if (layout_.columns == 1 ? !tagged : tagged && !layout_.seen_tags.contains(cells[extra])) {
      cells[extra] = Spanning(cells[0], cells[extra]);
      cells.erase(cells.begin(), cells.begin() + extra);
    }
  }
  const bool untagged = !require_tags_ && cells.size() == 1 && layout_.separator == '\t';
  if (cells.size() != layout_.columns && !untagged) RefuseWidth(line, cells);
  if (layout_.separator == '\t' && cells.size() > 1 && !IsTag(last)) {
    RefuseLine(line.number, Quoted(line.text),
               " is ambiguous: it has no tab, and may be a form with spaces whose tag is missing");
  }
}

void RowReader::FitSeparated(const TaggedLine& line, Fields& cells) const {
  const size_t width = Width(cells);
  if (IsCommaOrSemicolon(layout_.separator)) {
    if (width <= layout_.columns ||
        (!layout_.header.empty() &&
         width <= SplitCells(layout_.header, layout_.separator).size())) {
      return;
    }
    RefuseLine(line.number, Quoted(line.text), " has ", width, " columns, but most lines have ",
               layout_.columns, ": a cell that holds '", layout_.separator, "' needs quotes");
  }
  if (layout_.padded || width > layout_.columns) {
    if (Fields filled = Filled(cells); filled.size() == layout_.columns) {
      cells = std::move(filled);
      return;
    }
  }
  // More cells do not matter, unless they may have pushed the tag aside.
  if (width > layout_.columns && layout_.tag < layout_.columns && !layout_.tag_is_named &&
      !IsTag(cells[layout_.tag])) {
    RefuseWidth(line, cells);
  }
}

void RowReader::RefuseWidth(const TaggedLine& line, const Fields& cells) const {
  const size_t width = Width(cells);
  RefuseLine(line.number, Quoted(line.text), " has ", width, width == 1 ? " column" : " columns",
             ", but most lines have ", layout_.columns,
             width < layout_.columns ? ": a column is missing or a cell is empty" : "",
             ". If the layout was misjudged, set --format or --tag_column");
}

bool RowReader::MayReplace(const std::string& cell, char separator) const {
  if (IsPlaceholder(cell) || layout_.known_tags.contains(cell)) return true;
  if (HasSpace(cell)) return false;
  if (layout_.tag_is_named) return true;
  if (layout_.tag >= layout_.columns) return false;
  // Between spaces, a word may be the end of a form whose tag is missing.
  return !LooksLikeWord(cell) || layout_.known_tags.empty() ||
         (tags_look_like_words_ && separator != ' ');
}

TaggedRow RowReader::RowOf(const TaggedLine& line, const Fields& cells, char separator) const {
  const size_t word = layout_.word;
  const size_t tag = layout_.tag;
  if (word >= cells.size()) {
    RefuseLine(line.number, "there is no column ", word + 1, "; set --word_column");
  }
  if (tag == word) {
    RefuseLine(line.number, "column ", tag + 1, " cannot be both word and tag; set --word_column");
  }
  const std::string_view last = cells[Width(cells) - 1];
  const bool quotes = IsCommaOrSemicolon(separator) || (Width(cells) > 1 && Bare(last) != last);
  TaggedRow row = {.word = Unquoted(cells[word], quotes), .separator = separator};
  if (row.word.empty() && !empty_words_) {
    RefuseLine(line.number, "the word is missing: column ", word + 1,
               " is empty. To read it as an empty word, set --empty_words");
  }

  const bool has_cell = tag < cells.size();
  row.slot = has_cell ? cells[tag] : cells.back().substr(cells.back().size());
  // A column that lies beyond the file's own is the next one.
  if (!has_cell)
    row.added = std::max(std::min(tag, layout_.columns), cells.size()) + 1 - cells.size();
  std::string old = Unquoted(Trimmed(row.slot), quotes);
  if (require_tags_) {
    if (old.empty()) {
      RefuseLine(line.number, Quoted(row.word), " has no tag: column ", tag + 1, " is ",
                 has_cell ? "empty" : "missing", ". For another column, set --tag_column");
    }
    row.tag = std::move(old);
  } else if (!MayReplace(old, separator)) {
    RefuseLine(line.number, Quoted(old), " in column ", tag + 1,
               " is not a tag, and would be lost. Set --tag_column to the column to fill, or "
               "--format=plain for a sentence a line");
  }
  return row;
}

}  // namespace lode::internal
