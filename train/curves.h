// A run's figures, as a table and as a picture.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace lode {

// Rows of numbers under named columns. The first column, such as the epoch, is the others' x axis.
// Names stay text: neither a spreadsheet nor a browser acts on them.
class LearningCurves {
 public:
  // Throws if there are fewer than two.
  explicit LearningCurves(std::vector<std::string> columns);

  // Appends a number for each column. NaN stands for none.
  void Add(std::vector<double> row);

  // The table, and a chart for each column after the first.
  std::string Csv() const;
  std::string Svg() const;
  // Writes both, as metrics.csv and curves.svg, making the folder if need be.
  absl::Status Save(const std::string& folder) const;

 private:
  std::vector<std::string> columns_;
  std::vector<std::vector<double>> rows_;
};

}  // namespace lode
