#include "lode/data/internal/csv.h"

#include <algorithm>
#include <cmath>

#include "lode/data/internal/unicode.h"

namespace lode::internal {
namespace {

class CellSplitter {
 public:
  CellSplitter(const Lines& lines, char separator) : lines_(lines), separator_(separator) {}

  // True if the line ends the row.
  bool Take(std::string_view line) {
    for (const char c : line) TakeCharacter(c);
    if (state_ != State::kQuoted) return true;
    cell_ += '\n';
    return false;
  }

  Cells Finish() {
    EndCell();
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
    return std::move(cells_);
  }

 private:
  enum class State : uint8_t { kStart, kBare, kQuoted, kAfterQuote };

  void TakeCharacter(char c) {
    if (state_ == State::kQuoted) {
      if (c == '"') {
        state_ = State::kAfterQuote;
      } else {
        cell_ += c;
      }
    } else if (c == '"' && state_ != State::kBare) {
      if (state_ == State::kAfterQuote) cell_ += c;
      state_ = State::kQuoted;
    } else if (c == ' ' && state_ == State::kStart) {
      return;
    } else if (c == separator_) {
      EndCell();
    } else {
      cell_ += c;
      state_ = State::kBare;
    }
  }

  void EndCell() {
    if (cells_.size() == kMaxColumns) {
      lines_.Refuse("the row has more cells than the limit of ", kMaxColumns);
    }
    cells_.emplace_back(Trimmed(cell_));
    cell_.clear();
    state_ = State::kStart;
  }

  const Lines& lines_;
  char separator_;
  State state_ = State::kStart;
  std::string cell_;
  Cells cells_;
};

// Like "1,234" or "-12.500".
bool CouldGroupThousands(std::string_view cell, size_t mark) {
  const size_t first = cell.find_first_of("0123456789");
  return first < mark && mark - first <= 3 && cell[first] != '0' && cell.size() == mark + 4 &&
         IsDigits(cell.substr(mark + 1));
}

}  // namespace

Cells ReadCells(Lines& lines, char separator, bool may_continue) {
  const int64_t first = lines.number();
  CellSplitter splitter(lines, separator);
  size_t size = 0;
  while (!splitter.Take(lines.text())) {
    if (!may_continue) return {};
    size += lines.whole().size();
    if (size > kMaxLineBytes || !lines.Next()) RefuseLine(first, "a quote is never closed");
  }
  return splitter.Finish();
}

double CsvNumbers::Parse(const Lines& lines, std::string cell, std::string_view column) {
  const size_t at = cell.find_first_of(".,");
  const char mark = at == std::string::npos ? '\0' : cell[at];
  if (mark != 0) cell[at] = '.';
  const std::optional<double> value = ParseNumber(cell);
  if (mark != 0) cell[at] = mark;
  if (!value || !std::isfinite(*value)) {
    lines.Refuse(Quoted(cell), " in column ", Quoted(column), " is not a plain, finite number");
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
