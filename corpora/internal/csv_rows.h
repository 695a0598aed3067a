// Which of the lines below a CSV header are rows of its table.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "lode/corpora/internal/csv_header.h"

namespace lode::internal {

struct CsvRow {
  Cells cells;  // None if it has no values at all.
  int64_t line = 0;
};

// Throws a `FileError` that names the way to leave the line out.
[[noreturn]] void RefuseRow(int64_t line, const std::string& why);

// Passes over comments, blank lines and repeats of the header.
class CsvRows {
 public:
  // `named` says whether each row must have a group or a label.
  CsvRows(Lines& lines, const CsvHeader& header, bool named)
      : lines_(lines), header_(header), named_(named || header.names[0].empty()) {}

  std::optional<CsvRow> Next();
  // The first blank line between two rows of a lone column, where it could stand for a gap; or 0.
  int64_t doubtful_line() const { return doubtful_line_; }

 private:
  void ReadOn();

  Lines& lines_;
  const CsvHeader& header_;
  const bool named_;
  std::deque<CsvRow> ready_;
  bool started_ = false;
  int64_t doubtful_line_ = 0;
};

// Refuses a footer or a total by its first cell, which would otherwise pass if its column is not
// read as numbers.
class StrayRows {
 public:
  // `ids` says whether the first column is the group or the label, which may be anything.
  explicit StrayRows(bool ids) : ids_(ids), dated_(!ids) {}

  void Check(const CsvRow& row);
  void CheckLast() const;

 private:
  const bool ids_;
  std::string above_;  // The first cell of the row above.
  int64_t rows_ = 0;
  bool dated_;              // Each first cell so far starts with a digit.
  int64_t totals_ = 0;      // The rows so far that are named like a total.
  int64_t total_line_ = 0;  // That of the latest row, if it may be the total.
};

}  // namespace lode::internal
