#include "lode/corpora/internal/csv_header.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "lode/data/internal/unicode.h"
#include "lode/data/text.h"

namespace lode::internal {
namespace {

// How far down the header may stand.
constexpr int64_t kMaxTitleLines = 1000;

Cells Keys(Cells cells) {
  cells.resize(Width(cells));
  for (std::string& cell : cells) cell = ColumnKey(cell);
  return cells;
}

const std::string* FirstAbsent(const Cells& wanted, const Cells& names) {
  for (const std::string& name : wanted) {
    if (std::ranges::find(names, name) == names.end()) return &name;
  }
  return nullptr;
}

CsvHeader FindByNames(Lines& lines, const Cells& wanted) {
  while (lines.number() < kMaxTitleLines && lines.Next()) {
    for (const char separator : {',', ';', '\t', '|', ' '}) {
      // A title may well mention the columns, so spaces count only where nothing else separates.
      if (separator == ' ' && lines.written().find_first_of(",;\t|") != std::string::npos) continue;
      const Cells names = Keys(ReadCells(lines, separator, false));
      if (names.size() > 1 && !FirstAbsent(wanted, names))
        return {separator, names, lines.number()};
    }
  }
  return {};
}

struct RowOutline {
  int64_t line;
  size_t cells;
  size_t width;  // Without empty cells at the end.
  bool holds_values;
};

// The first lines, but for comments and empty rows.
std::vector<RowOutline> SampleRows(Lines& lines, char separator, char decimal_mark) {
  std::vector<RowOutline> rows;
  lines.LookAhead([&] {
    while (lines.number() < kMaxTitleLines && lines.Next()) {
      const Cells cells = ReadCells(lines, separator, false);
      if (Width(cells) == 0 || IsComment(cells, separator, cells.size())) continue;
      const bool holds_values =
          std::ranges::any_of(cells, IsNumber) || std::ranges::all_of(cells, IsMissing);
      RowOutline row = {lines.number(), cells.size(), Width(cells), holds_values};
      if (separator == decimal_mark && IsNumber(lines.text())) row.cells = row.width = 1;
      if (separator == ' ') row.cells = row.width;
      rows.push_back(row);
    }
  });
  return rows;
}

// Commas and spaces stand inside cells too, so they are tried last; then again for a table whose
// other columns are mostly empty. A lone column needs none.
char FindSeparator(Lines& lines, char decimal_mark) {
  for (const auto count : {&RowOutline::width, &RowOutline::cells}) {
    for (const char separator : {'\t', ';', '|', ',', ' '}) {
      const std::vector<RowOutline> rows = SampleRows(lines, separator, decimal_mark);
      const auto is_split = [&](const RowOutline& row) { return row.*count > 1; };
      if (2 * std::ranges::count_if(rows, is_split) > std::ssize(rows)) return separator;
    }
  }
  return '\t';
}

CsvHeader FindByShape(Lines& lines, std::optional<bool> present, char decimal_mark) {
  CsvHeader header = {FindSeparator(lines, decimal_mark)};
  const std::vector<RowOutline> rows = SampleRows(lines, header.separator, decimal_mark);
  if (rows.empty()) RefuseLine(1, "the file has no rows");
  std::vector<size_t> widths(rows.size());
  std::ranges::transform(rows, widths.begin(), &RowOutline::width);
  const size_t usual = Commonest(widths);
  size_t widest = usual - 1;
  for (const RowOutline& row : rows) {
    if (row.width < usual) continue;
    if (present == false || (row.holds_values && (!present || header.line > 0))) break;
    if (row.width > widest) header.line = row.line;
    widest = std::max(widest, row.width);
  }
  for (size_t i = 0; header.line == 0 && i < std::max(usual, rows[0].cells); ++i) {
    header.names.push_back(Text("column", i + 1));
  }
  return header;
}

}  // namespace

std::string ColumnKey(std::string_view name) { return Lowercase(Composed(Trimmed(name))); }

CsvHeader ReadCsvHeader(Lines& lines, const Cells& wanted, std::optional<bool> present,
                        char decimal_mark) {
  CsvHeader header;
  if (!wanted.empty() && present != false) {
    lines.LookAhead([&] { header = FindByNames(lines, wanted); });
  }
  if (header.line == 0) header = FindByShape(lines, present, decimal_mark);
  while (lines.number() < header.line) lines.Next();
  if (header.names.empty()) header.names = Keys(ReadCells(lines, header.separator, false));
  if (const std::string* name = FirstAbsent(wanted, header.names)) {
    RefuseLine(std::max<int64_t>(header.line, 1),
               header.line > 0 ? "the header" : "the file has no header, and so", " has no column ",
               Quoted(*name), "; it has ", Quoted(absl::StrJoin(header.names, ", ")));
  }
  return header;
}

}  // namespace lode::internal
