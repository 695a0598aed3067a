#include "lode/corpora/internal/csv_rows.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "lode/data/internal/fields.h"

namespace lode::internal {
namespace {

bool IsValue(const std::string& cell) { return IsMissing(cell) || IsNumber(cell); }

bool NamesTotal(const std::string& cell) {
  return std::ranges::any_of(SplitAtAny(cell, " :"), [](std::string_view word) {
    const std::string key = ColumnKey(word);
    return key == "total" || key == "totals" || key == "sum" || key == "mean" || key == "average";
  });
}

}  // namespace

void RefuseRow(int64_t line, const std::string& why) {
  RefuseLine(line, why, "; if the line is no row, add ", line, " to the option skip_lines");
}

std::optional<CsvRow> CsvRows::Next() {
  if (ready_.empty()) ReadOn();
  if (ready_.empty()) return std::nullopt;
  CsvRow row = std::move(ready_.front());
  ready_.pop_front();
  return row;
}

// A program writes a frame that has no values as a row of empty cells. But among rows that have
// names or dates, or at the end, such a row is only what a spreadsheet leaves.
void CsvRows::ReadOn() {
  const size_t columns = header_.names.size();
  int64_t blank = 0;
  bool lone = false;  // Whether the last empty row was `""`, which no spreadsheet leaves.
  while (lines_.Next()) {
    if (lines_.whole().find_first_not_of(" \r\n") == std::string_view::npos)
      blank = lines_.number();
    if (lines_.written().starts_with('#') &&
        IsComment(ReadCells(lines_, header_.separator, false), header_.separator, columns)) {
      continue;
    }
    Cells cells = ReadCells(lines_, header_.separator, true);
    const size_t width = Width(cells);
    if (width > columns) {
      RefuseRow(lines_.number(), Text("the row has ", width, " cells, but the ",
                                      header_.line > 0 ? "header has " : "others have ", columns));
    }
    if (width == 0) {
      // Tabs between empty cells look blank.
      if (lines_.blank() && (cells.size() != columns || columns == 1 || header_.separator == ' '))
        continue;
      ready_.push_back({{}, lines_.number()});
      lone = cells.size() == 1;
    } else if (!std::ranges::equal(absl::MakeSpan(cells).first(width), header_.names, {},
                                   ColumnKey)) {
      if (!ready_.empty() && (named_ || !std::ranges::all_of(cells, IsValue))) ready_.clear();
      if (std::exchange(started_, true) && columns == 1 && doubtful_line_ == 0)
        doubtful_line_ = blank;
      return ready_.push_back({std::move(cells), lines_.number()});
    }
  }
  if (!lone || columns > 1) ready_.clear();
}

void StrayRows::Check(const CsvRow& row) {
  const std::string& first = row.cells[0];
  const std::string word = first.substr(0, first.find(' '));
  const auto newly = [&](char mark) {
    return absl::StrContains(first, mark) && !absl::StrContains(above_, mark);
  };
  const bool is_remark = Width(row.cells) == 1 && (newly(' ') || newly(':') || word.ends_with(':'));
  const bool is_undated = dated_ && rows_ > 1 && std::ranges::none_of(word, absl::ascii_isdigit);
  if (rows_ > 0 && !IsMissing(first) && (is_remark || is_undated)) {
    RefuseRow(row.line, Quoted(first) + " is unlike the cells above it");
  }
  const std::string& name = *std::ranges::find_if_not(row.cells, &std::string::empty);
  const bool named_total = NamesTotal(name);
  if (named_total) ++totals_;
  // A series may well be called "Total", but then it has more than the last row.
  if (named_total && totals_ <= rows_ && !ids_) {
    RefuseRow(row.line, Quoted(name) + " seems to be a total");
  }
  const bool is_total = first.empty() ? dated_ && !IsNumber(above_) : named_total && totals_ == 1;
  total_line_ = rows_++ > 0 && is_total ? row.line : 0;
  dated_ = dated_ && !first.empty() && absl::ascii_isdigit(first[0]);
  above_ = first;
}

void StrayRows::CheckLast() const {
  if (total_line_ > 0) RefuseRow(total_line_, "the last row seems to be a total");
}

}  // namespace lode::internal
