#include "lode/corpora/internal/tagged_cells.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "lode/data/internal/input.h"
#include "lode/data/internal/unicode.h"
#include "lode/data/text.h"

namespace lode::internal {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kConlluColumns = 10;
constexpr size_t kHead = 6;

std::string_view Stem(std::string_view cell) { return cell.substr(0, cell.find_first_of("-_:")); }

// Spaces separate, and FORM holds some. Where it ends shows only if LEMMA is blank or repeats it.
void JoinSpacedForm(Fields& cells) {
  const size_t words = cells.size() - (kConlluColumns - 2);
  const size_t in_form = cells[words] == "_" ? words - 1 : words / 2;
  const std::string_view form = Spanning(cells[1], cells[in_form]);
  const std::string_view lemma = Spanning(cells[in_form + 1], cells[words]);
  if (!IsHead(cells[cells.size() - 4])) return;
  if (lemma != "_" && Lowercase(form) != Lowercase(lemma)) return;
  cells.erase(cells.begin() + 3, cells.begin() + 1 + std::ssize(cells) - 8);
  cells[1] = form;
  cells[2] = lemma;
}

}  // namespace

char SeparatorOf(std::string_view line, char usual) {
  if (IsCommaOrSemicolon(usual)) return usual;
  return (usual == '\t' ? line : Trimmed(line)).find('\t') != kNone ? '\t' : ' ';
}

Fields SplitCells(std::string_view line, char separator) {
  if (separator == ' ') return SplitAtAny(line);
  Fields cells;
  cells.reserve(kConlluColumns);
  // Between tabs, a quote is usually a word.
  CellCutter cutter(line, separator, /*quotes=*/separator != '\t');
  while (!cutter.done()) cells.push_back(cutter.Next());
  return cells;
}

size_t Width(const Fields& cells) {
  size_t width = cells.size();
  while (width > 1 && Trimmed(cells[width - 1]).empty()) --width;
  return width;
}

Fields Filled(Fields cells) {
  cells.resize(Width(cells));
  std::erase_if(cells, [](std::string_view cell) { return cell.find_first_not_of(' ') == kNone; });
  return cells;
}

Fields ConlluCells(const TaggedLine& line, char usual_separator) {
  const auto fits = [](const Fields& ten) {
    return ten.size() == kConlluColumns && IsHead(ten[kHead]);
  };
  const char separator = SeparatorOf(Trimmed(line.text), usual_separator);
  Fields cells = SplitCells(line.text, separator);
  if (separator == ' ') {
    cells.resize(Width(cells));
    if (cells.size() > kConlluColumns) JoinSpacedForm(cells);
    if (cells.size() == kConlluColumns) return cells;
  } else if (cells.size() < kConlluColumns) {
    if (Fields words = SplitAtAny(line.text); fits(words)) return words;  // Tabs and spaces mix.
  } else {
    if (Fields filled = Filled(cells); fits(filled)) return filled;  // More tabs may line them up.
    // A tab at the end must not hide a missing column.
    if (Width(cells) >= kConlluColumns || IsHead(cells[kHead])) return cells;
  }
  RefuseLine(line.number, "CoNLL-U has 10 columns, but this line has ", Width(cells),
             Width(cells) < kConlluColumns ? ": a column is missing"
                                           : "; where a form holds spaces, use tabs between them",
             ". If the file is not CoNLL-U, set --format");
}

bool StartsWithHash(std::string_view line) { return Trimmed(line).starts_with('#'); }

bool HasSpace(std::string_view cell) { return Trimmed(cell).find(' ') != kNone; }

bool HasLetter(std::string_view cell) {
  return std::ranges::any_of(cell, [](uint8_t c) { return absl::ascii_isalpha(c) || c >= 0xC3; });
}

bool LooksLikeTag(std::string_view cell) {
  return std::ranges::any_of(Stem(cell), absl::ascii_isupper) &&
         std::ranges::none_of(Stem(cell), absl::ascii_islower) && !HasSpace(cell);
}

bool LooksLikeWord(std::string_view cell) { return HasLetter(Stem(cell)) && !LooksLikeTag(cell); }

bool IsPlaceholder(std::string_view cell) {
  return Trimmed(cell).empty() || cell == "_" || cell == "-" || cell == "?";
}

bool IsRangeOrEmptyNode(std::string_view cell) {
  const size_t mark = cell.find_first_of("-.");
  return mark != kNone && IsDigits(cell.substr(0, mark)) && IsDigits(cell.substr(mark + 1));
}

bool IsId(std::string_view cell) { return IsDigits(cell) || IsRangeOrEmptyNode(cell); }

bool IsHead(std::string_view cell) { return IsDigits(cell) || cell == "_" || cell.empty(); }

}  // namespace lode::internal
