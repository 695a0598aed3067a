// Numeric series from CSV files.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lode/framework/tensor.h"

namespace lode {

// Which columns `ReadSeries` takes. Names match in any letter case.
struct SeriesOptions {
  // The column that says which series a row belongs to. It must be given.
  std::string group = {};
  // A column that has one value for each series; none by default.
  std::string label = {};
  // The numeric columns, in the order wanted; by default all the others but those of remarks,
  // which have no number in any row. Passing the training file's `Series::features` makes sure that
  // a second file lines up with it.
  std::vector<std::string> features = {};
  DType dtype = DType::kFloat32;
  // '.' or ','. By default the file shows which; it is refused if all its numbers are like "1,234".
  char decimal_mark = 0;
};

// The series of a file, in the order of their first rows. A group or label "12.0" is read as "12".
struct Series {
  Tensor values;                      // [rows, features], with a sequence for each series.
  std::vector<std::string> groups;    // One for each series.
  std::vector<std::string> labels;    // One for each series, if a label column was named.
  std::vector<std::string> features;  // The columns' names, in lower case.
};

// Reads a table with a header and a frame in each row. A series keeps the order of its rows, which
// need not be adjacent. Commas, semicolons, tabs, bars or spaces separate the cells. The header is
// the first line that has the named columns, so a title may stand above it.
absl::StatusOr<Series> ReadSeries(const std::string& path, const SeriesOptions& options);

}  // namespace lode
