// The cells and numbers of a CSV file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lode/data/internal/lines.h"

namespace lode::internal {

using Cells = std::vector<std::string>;

inline constexpr size_t kMaxColumns = 1'000'000;

// The cells of the current line, unquoted and trimmed. If a quote is
// left open it reads on when `may_continue` is set, and otherwise gives no cells. A space as the
// `separator` stands for any run of spaces.
Cells ReadCells(Lines& lines, char separator, bool may_continue);

// The number of cells, without empty ones at the end.
size_t Width(const Cells& cells);

// Whether these are a comment's cells, in a table of so many columns. "#7" and "# 7" may name a
// series, so a line that is shaped like a row is one.
bool IsComment(const Cells& cells, char separator, size_t columns);

// Whether a cell is empty, or says that it has no value: "NA", "null", "?", "***".
bool IsMissing(const std::string& cell);
// Whether it is a number with either decimal mark.
bool IsNumber(const std::string& cell);
// The same but for grouped digits, brackets, a currency or a percent sign. Dates and times are not.
bool IsMeantAsNumber(const std::string& cell);

// Reads a file's numbers, which must all have the same decimal mark and no digit grouping.
class CsvNumbers {
 public:
  // `mark` is 0 if the numbers themselves are to show it.
  CsvNumbers(char separator, char mark) : separator_(separator), mark_(mark), settled_(mark != 0) {}

  double Parse(const Lines& lines, std::string cell, std::string_view column);

  // Refuses the file if each mark in it could as well have grouped thousands.
  void RequireUnambiguous() const;

 private:
  char separator_;
  char mark_;
  bool settled_;
  std::string first_marked_;
  int64_t first_line_ = 0;
};

}  // namespace lode::internal
