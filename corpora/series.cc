#include "lode/corpora/series.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "lode/corpora/internal/csv_rows.h"
#include "lode/data/internal/fields.h"
#include "lode/data/vocabulary.h"

namespace lode {
namespace {

using internal::Cells;
using internal::ColumnKey;
using internal::CsvRow;
using internal::Lines;
using internal::Quoted;
using internal::RefuseRow;
using internal::Text;

// Programs write a column of whole numbers either way.
std::string WithoutPointZero(const std::string& cell) {
  const bool whole = (cell.ends_with(".0") || cell.ends_with(",0")) &&
                     internal::IsDigits(std::string_view(cell).substr(0, cell.size() - 2));
  return whole ? cell.substr(0, cell.size() - 2) : cell;
}

// What R and pandas call their row numbers.
bool NamesRows(const std::string& name) {
  return name == "rownames" || name == "rowname" || name == "row.names" || name == "row_names" ||
         name == "unnamed: 0" || name == "...1";
}

Cells WantedNames(const SeriesOptions& options) {
  Cells names;
  for (const std::string& name : {options.group, options.label}) {
    if (!name.empty()) names.push_back(ColumnKey(name));
  }
  for (const std::string& name : options.features) names.push_back(ColumnKey(name));
  return names;
}

class SeriesParser {
 public:
  SeriesParser(Lines& lines, const SeriesOptions& options)
      : lines_(lines),
        options_(options),
        header_(ReadCsvHeader(lines, WantedNames(options), options.header, options.decimal_mark)),
        numbers_(header_.separator, options.decimal_mark) {
    for (size_t i = 0; i < header_.names.size(); ++i) columns_.emplace(header_.names[i], i);
    if (!options.group.empty()) group_ = Column(options.group);
    if (!options.label.empty()) label_ = Column(options.label);
    for (const std::string& name : options.features) features_.push_back({Column(name)});
  }

  Series Parse() {
    if (header_.line == 0 && !options_.header) {
      Warn(0,
           "there is no header, so the columns are called column1, column2 and so on; the "
           "header option overrules that");
    }
    if (features_.empty()) ChooseFeatures();
    AddRows();
    numbers_.RequireUnambiguous();
    for (const Feature& feature : features_)
      series_.features.push_back(header_.names[feature.column]);
    series_.groups = groups_.tokens();
    if (options_.missing != Missing::kRefuse) {
      series_.mask = Gathered([](double value) { return std::isnan(value) ? 0 : 1; });
    }
    if (options_.missing == Missing::kFillForward) FillForward();
    series_.values = Gathered(std::identity());
    return std::move(series_);
  }

 private:
  // Each warning is given once.
  struct Feature {
    size_t column;
    bool rounded = false;
    bool gaps = false;
  };

  template <class... Parts>
  void Warn(int64_t line, const Parts&... parts) const {
    lines_.input().Warn(line, parts...);
  }

  [[noreturn]] void RefuseNoRows() const {
    internal::RefuseLine(header_.line, "no rows follow the header");
  }

  std::string Name(size_t column) const { return Quoted(header_.names[column]); }

  size_t Column(const std::string& name) const {
    const std::string key = ColumnKey(name);
    if (columns_.count(key) > 1) {
      internal::RefuseLine(header_.line, "two columns are named ", Quoted(key));
    }
    return columns_.find(key)->second;
  }

  internal::CsvRows Rows() const { return {lines_, header_, group_ || label_}; }

  bool IsGap(const std::string& cell) const { return internal::IsMissing(cell) || IsMarked(cell); }
  bool IsMarked(const std::string& cell) const {
    return std::ranges::count(options_.missing_marks, cell) > 0;
  }

  // Those columns that are not mostly text. The odd cell in one is then a fault, not a reason to
  // drop the column.
  void ChooseFeatures() {
    struct Tally {
      int64_t cells = 0;
      int64_t numbers = 0;
      int64_t texts = 0;
      std::string example;
      bool counts_rows = true;
    };
    std::vector<Tally> tallies(header_.names.size());
    lines_.LookAhead([&] {
      internal::CsvRows rows = Rows();
      while (const std::optional<CsvRow> row = rows.Next()) {
        for (size_t i = 0; i < std::min(row->cells.size(), tallies.size()); ++i) {
          const std::string& cell = row->cells[i];
          ++tallies[i].cells;
          if (IsGap(cell)) continue;
          if (header_.names[i].empty()) {
            if (i > 0) lines_.Refuse("column ", i + 1, " has a value, but no name in the header");
            tallies[i].counts_rows &= internal::IsDigits(cell);
          }
          if (internal::IsMeantAsNumber(cell)) {
            ++tallies[i].numbers;
          } else if (tallies[i].texts++ == 0) {
            tallies[i].example = cell;
          }
        }
      }
    });
    if (tallies[0].cells == 0) RefuseNoRows();
    for (size_t i = 0; i < tallies.size(); ++i) {
      const Tally& tally = tallies[i];
      if (i == group_ || i == label_) continue;
      if (header_.names[i].empty()) {
        if (!tally.counts_rows) Warn(0, "column ", i + 1, " is left out: it has no name");
      } else if (NamesRows(header_.names[i])) {
        Warn(0, "column ", Name(i), " is left out: it names the rows");
      } else if (tally.texts > tally.numbers) {
        Warn(0, "column ", Name(i), " is left out: it holds no numbers but text such as ",
             Quoted(tally.example));
      } else if (tally.numbers == 0 && tally.cells > 0) {
        Warn(0, "column ", Name(i), " is left out: it has no values");
      } else {
        features_.push_back({Column(header_.names[i])});
      }
    }
    if (features_.empty()) internal::RefuseLine(header_.line, "no column is left that has numbers");
  }

  std::string Id(const Cells& cells, size_t column) const {
    if (column >= cells.size() || cells[column].empty()) {
      RefuseRow(lines_.number(), Text("the cell in column ", Name(column), " is empty or missing"));
    }
    return WithoutPointZero(cells[column]);
  }

  void AddRows() {
    internal::CsvRows rows = Rows();
    internal::StrayRows strays(group_ == 0 || label_ == 0);
    while (const std::optional<CsvRow> row = rows.Next()) {
      // One that has both a group and a label is surely a row.
      if (!(group_ && label_) && !row->cells.empty() && !IsMarked(row->cells[0]))
        strays.Check(*row);
      AddRow(*row);
    }
    if (frames_.empty()) RefuseNoRows();
    strays.CheckLast();
    if (const int64_t line = rows.doubtful_line(); line > 0) {
      Warn(line, "blank lines are left out; if one stands for a gap, write NA in it");
    }
  }

  void AddRow(const CsvRow& row) {
    const Cells& cells = row.cells;
    if (lines_.written().starts_with("# ") && !std::exchange(hashed_, true)) {
      Warn(lines_.number(),
           "a line that starts with \"# \" but has a row's cells is read as a row");
    }
    const std::string label = label_ ? Id(cells, *label_) : "";
    const bool goes_on = !frames_.empty() && (!label_ || label == series_.labels.back());
    const size_t index = groups_.Add(group_ ? Id(cells, *group_)
                                            : std::to_string(frames_.size() + (goes_on ? 0 : 1)));
    if (index == frames_.size()) {
      frames_.emplace_back();
      if (label_) series_.labels.push_back(label);
    }
    if (label_ && label != series_.labels[index]) {
      lines_.Refuse("series ", Quoted(groups_.tokens()[index]), " has the label ", Quoted(label),
                    " here, but ", Quoted(series_.labels[index]), " above");
    }
    for (Feature& feature : features_) frames_[index].push_back(Value(row, feature));
  }

  double Value(const CsvRow& row, Feature& feature) {
    const size_t column = feature.column;
    const std::string cell = column < row.cells.size() ? row.cells[column] : "";
    if (IsGap(cell)) {
      if (cell.empty() && header_.separator == ' ') {
        RefuseRow(row.line,
                  "a cell is missing, and spaces do not show which; write NA in its place");
      }
      if (options_.missing == Missing::kRefuse) {
        RefuseRow(
            row.line,
            Text("the cell in column ", Name(column), " is ", cell.empty() ? "empty" : Quoted(cell),
                 "; to read missing values, set the missing option to kNan or kFillForward"));
      }
      if (!std::exchange(feature.gaps, true)) {
        Warn(row.line, "column ", Name(column), " has missing values, from here on");
      }
      return NAN;
    }
    const double value = numbers_.Parse(lines_, cell, header_.names[column]);
    if (options_.dtype != DType::kFloat32) return value;
    if (std::abs(value) > FLT_MAX) lines_.Refuse(Quoted(cell), " is too large for float32");
    const double stored = static_cast<float>(value);
    if (std::abs(stored - value) >= 1 && cell.find_first_of("eE") == std::string::npos &&
        !std::exchange(feature.rounded, true)) {
      Warn(lines_.number(), "float32 changes ", cell, " in column ", Name(column), " to ",
           absl::StrFormat("%.0f", stored), "; set dtype to float64, or leave it out of features");
    }
    return value;
  }

  void FillForward() {
    const size_t width = features_.size();
    bool unfilled = false;
    for (std::vector<double>& frames : frames_) {
      for (size_t i = 0; i < frames.size(); ++i) {
        if (i >= width && std::isnan(frames[i])) frames[i] = frames[i - width];
        unfilled = unfilled || std::isnan(frames[i]);
      }
    }
    if (unfilled) Warn(0, "values that are missing at the start of a series stay NaN");
  }

  template <class Convert>
  Tensor Gathered(const Convert& convert) const {
    std::vector<int64_t> lengths(frames_.size());
    for (int64_t i = 0; i < groups_.size(); ++i) lengths[i] = groups_.Count(i);
    const LoD lod = LoD::FromLengths({lengths});
    const Tensor values = internal::WithFloat(options_.dtype, [&]<class T>() {
      return Tensor::Generate<T>({lod.rows(), features_.size()}, [&](absl::Span<T> all) {
        T* next = all.data();
        for (const auto& frames : frames_) next = std::ranges::transform(frames, next, convert).out;
      });
    });
    return values.WithLoD(lod);
  }

  Lines& lines_;
  const SeriesOptions& options_;
  internal::CsvHeader header_;
  internal::CsvNumbers numbers_;
  std::multimap<std::string, size_t> columns_;
  std::optional<size_t> group_;
  std::optional<size_t> label_;
  std::vector<Feature> features_;
  bool hashed_ = false;  // A row has started with "# ".
  Vocabulary groups_;
  std::vector<std::vector<double>> frames_;  // For each series; NaN where a value is missing.
  Series series_;
};

}  // namespace

absl::StatusOr<Series> ReadSeries(const std::string& path, const SeriesOptions& options) {
  constexpr std::string_view kWho = "ReadSeries";
  internal::Require(internal::IsFloat(options.dtype), kWho,
                    "the dtype must be float32 or float64, not ", options.dtype);
  const char mark = options.decimal_mark;
  internal::Require(mark == 0 || mark == '.' || mark == ',', kWho,
                    "the decimal mark must be '.' or ',', not '", mark, '\'');
  internal::Require(std::ranges::count(options.skip_lines, 0) == 0, kWho,
                    "skip_lines has a 0, but lines count from 1");
  return internal::ReadLinesWith(path, [&](Lines& lines) {
    lines.Omit(options.skip_lines);
    return SeriesParser(lines, options).Parse();
  });
}

}  // namespace lode
