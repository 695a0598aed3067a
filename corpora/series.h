// Numeric series from CSV files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lode/framework/tensor.h"

namespace lode {

// What `ReadSeries` does where a value is empty, or is a mark such as "NA", "null" or "?".
enum class Missing : uint8_t {
  kRefuse,
  kNan,
  kFillForward,  // It repeats the one before it in its series, and is NaN if there is none.
};

// Which columns `ReadSeries` takes. Names match in any letter case. A file with no header has the
// columns "column1", "column2" and so on.
struct SeriesOptions {
  // The column that says which series a row belongs to. Without one, the file is one series, or one
  // for each run of rows with the same label; they are called "1", "2" and so on.
  std::string group = {};
  // A column that has one value for each series; none by default.
  std::string label = {};
  // The numeric columns, in the order wanted. By default all the others; dates, times, text and row
  // names are left out with a warning. Passing the training file's `Series::features` makes sure
  // that a second file lines up with it.
  std::vector<std::string> features = {};
  DType dtype = DType::kFloat32;
  // '.' or ','. By default the file shows which; it is refused if all its numbers are like "1,234".
  char decimal_mark = 0;
  Missing missing = Missing::kRefuse;
  // Whether a line names the columns. By default the file shows it.
  std::optional<bool> header = {};
  // Lines that are no part of the table, such as units, a total or a footer. They count from 1, and
  // -1 is the last that is not blank.
  std::vector<int64_t> skip_lines = {};
  // Further cells that stand for a missing value, such as "-999".
  std::vector<std::string> missing_marks = {};
};

// The series of a file, in the order of their first rows. A group or label "12.0" is read as "12".
struct Series {
  Tensor values;                      // [rows, features], with a sequence for each series.
  std::vector<std::string> groups;    // One for each series.
  std::vector<std::string> labels;    // One for each series, if a label column was named.
  std::vector<std::string> features;  // The columns' names, in lower case.
  // Like `values`: 1 where the file has a value, and 0 where not. Undefined for `Missing::kRefuse`.
  Tensor mask = {};
};

// Reads a table with a frame in each row. A series keeps the order of its rows, which need not be
// adjacent. Commas, semicolons, tabs, bars or spaces separate the cells. The header is the first
// line that has the named columns, or else the widest above the numbers, so a title may precede it.
absl::StatusOr<Series> ReadSeries(const std::string& path, const SeriesOptions& options = {});

}  // namespace lode
