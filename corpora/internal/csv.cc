#include "lode/corpora/internal/csv.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/types/span.h"
#include "lode/corpora/internal/cells.h"
#include "lode/data/internal/unicode.h"

namespace lode::internal {
namespace {

// Like "1,234" or "-12.500".
bool CouldGroupThousands(std::string_view cell, size_t mark) {
  const size_t first = cell.find_first_of("0123456789");
  return first < mark && mark - first <= 3 && cell[first] != '0' && cell.size() == mark + 4 &&
         IsDigits(cell.substr(mark + 1));
}

}  // namespace

Cells ReadCells(Lines& lines, char separator, bool may_continue) {
  const int64_t first = lines.number();
  size_t size = 0;
  // `open`, and the following lines up to the one that closes its quote.
  const auto read_on = [&](std::string open) {
    while (true) {
      size += lines.whole().size();
      if (size > kMaxLineBytes || !lines.Next()) RefuseLine(first, "a quote is never closed");
      const std::string line = lines.text();
      open.append("\n").append(line);
      if (ClosesQuote(line)) return open;
    }
  };

  Cells cells;
  std::string text = lines.text();
  for (CellCutter cutter(text, separator, /*quotes=*/true); !cutter.done();) {
    if (cutter.QuoteIsOpen()) {
      if (!may_continue) return {};
      text = read_on(std::string(cutter.rest()));
      cutter = CellCutter(text, separator, /*quotes=*/true);
    }
    if (cells.size() == kMaxColumns) {
      lines.Refuse("the row has more cells than the limit of ", kMaxColumns);
    }
    cells.emplace_back(Trimmed(WithoutQuotes(cutter.Next())));
  }
  return cells;
}

size_t Width(const Cells& cells) {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) --width;
  return width;
}

bool IsComment(const Cells& cells, char separator, size_t columns) {
  if (cells.empty()) return true;  // Its quote is never closed.
  if (!cells[0].starts_with('#')) return false;
  if (Width(cells) < 2) return true;
  if (cells[0] != "#" && !cells[0].starts_with("# ")) return false;
  if (cells.size() < columns || Width(cells) > columns) return true;
  const auto rest = absl::MakeSpan(cells).first(Width(cells)).subspan(1);
  const auto is_value = [](const std::string& cell) { return IsNumber(cell) || IsMissing(cell); };
  return separator == ' ' ? !std::ranges::all_of(rest, is_value)
                          : std::ranges::none_of(rest, is_value);
}

bool IsMissing(const std::string& cell) {
  constexpr auto kMarks = std::to_array<const char*>(
      {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "\\n", "none", "missing",
       "?", ".", "..", "-", "--", "\u2013", "\u2014"});
  return std::ranges::count(kMarks, absl::AsciiStrToLower(cell)) > 0 ||
         cell.find_first_not_of('*') == std::string::npos;
}

bool IsNumber(const std::string& cell) {
  std::string pointed = cell;
  std::ranges::replace(pointed, ',', '.');
  return ParseNumber(pointed).has_value();
}

bool IsMeantAsNumber(const std::string& cell) {
  if (IsNumber(cell)) return true;
  std::string plain = cell;
  for (const char* mark :
       {",", " ", "'", "(", ")", "%", "$", "\u20AC", "\u00A3", "\u00A5", "\u00A0", "\u202F"}) {
    absl::StrReplaceAll({{mark, ""}}, &plain);
  }
  return ParseNumber(plain).has_value();
}

double CsvNumbers::Parse(const Lines& lines, std::string cell, std::string_view column) {
  const size_t at = cell.find_first_of(".,");
  const char mark = at == std::string::npos ? '\0' : cell[at];
  if (mark != 0) cell[at] = '.';
  const std::optional<double> value = ParseNumber(cell);
  if (mark != 0) cell[at] = mark;
  if (!value || !std::isfinite(*value)) {
    lines.Refuse(
        Quoted(cell), " in column ", Quoted(column),
        " is not a plain, finite number. Mend it; or set the option missing_marks if it is a gap, "
        "skip_lines if its line is no row, or features to leave its column out");
  }
  if (mark == 0) return *value;
  if (mark_ == 0) {
    mark_ = mark;
    first_marked_ = cell;
    first_line_ = lines.number();
  }
  if (mark != mark_) {
    lines.Refuse(
        Quoted(cell), " in column ", Quoted(column), " has '", mark, "', but the decimal mark is '",
        mark_, '\'',
        first_line_ > 0 ? Text(", as in ", Quoted(first_marked_), " on line ", first_line_) : "");
  }
  const char usual = separator_ == ';' ? ',' : '.';
  settled_ = settled_ || mark == usual || !CouldGroupThousands(cell, at);
  return *value;
}

void CsvNumbers::RequireUnambiguous() const {
  if (mark_ == 0 || settled_) return;
  RefuseLine(first_line_, Quoted(first_marked_), " is ambiguous: the '", mark_,
             "' could mark decimals or thousands; remove it, or set the decimal_mark option");
}

}  // namespace lode::internal
