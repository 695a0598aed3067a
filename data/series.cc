#include "lode/data/series.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "lode/data/internal/csv.h"
#include "lode/data/internal/unicode.h"
#include "lode/data/text.h"
#include "lode/data/vocabulary.h"
#include "lode/framework/log.h"

namespace lode {
namespace {

using internal::Cells;
using internal::Lines;
using internal::Quoted;

// How far down the header may stand.
constexpr int64_t kMaxTitleLines = 1000;

std::string Key(std::string_view name) { return Lowercase(Composed(internal::Trimmed(name))); }

Cells Keys(Cells cells) {
  for (std::string& cell : cells) cell = Key(cell);
  return cells;
}

// Programs write a column of whole numbers either way.
std::string WithoutPointZero(const std::string& cell) {
  const bool whole = (cell.ends_with(".0") || cell.ends_with(",0")) &&
                     internal::IsDigits(std::string_view(cell).substr(0, cell.size() - 2));
  return whole ? cell.substr(0, cell.size() - 2) : cell;
}

bool IsNumber(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  return internal::ParseNumber(cell).has_value();
}

struct Header {
  char separator = 0;
  Cells names;
  int64_t line = 0;
};

// The first line that has all the `wanted` names, under some separator.
Header FindHeader(Lines& lines, const Cells& wanted) {
  Header best;
  Cells best_lacks = wanted;
  while (lines.number() < kMaxTitleLines && lines.Next()) {
    for (const char separator : {',', ';', '\t', '|', ' '}) {
      // A title may well mention the columns, so spaces count only where nothing else separates.
      if (separator == ' ' && lines.written().find_first_of(",;\t|") != std::string::npos) continue;
      Header header = {separator, Keys(ReadCells(lines, separator, false)), lines.number()};
      const std::set<std::string> names(header.names.begin(), header.names.end());
      Cells lacks = wanted;
      std::erase_if(lacks, [&](const std::string& name) { return names.contains(name); });
      if (lacks.empty() && names.size() > 1) return header;
      if (std::pair(lacks.size(), best.names.size()) < std::pair(best_lacks.size(), names.size())) {
        best = std::move(header);
        best_lacks = lacks;
      }
    }
  }
  if (best_lacks.empty()) internal::RefuseLine(best.line, "the header has only one column");
  internal::RefuseLine(best.line, "the header has no column ", Quoted(best_lacks[0]), "; it has ",
                       Quoted(absl::StrJoin(best.names, ", ")));
}

class SeriesParser {
 public:
  SeriesParser(Lines& lines, const SeriesOptions& options)
      : lines_(lines),
        options_(options),
        header_(FindHeader(lines, WantedNames(options))),
        numbers_(header_.separator, options.decimal_mark) {
    ChooseColumns();
  }

  Series Parse() {
    while (lines_.Next()) {
      if (lines_.blank() || IsComment()) continue;
      const Cells cells = ReadCells(lines_, header_.separator, true);
      if (!cells.empty() && !RepeatsHeader(cells)) AddRow(cells);
    }
    if (groups_.size() == 0) internal::RefuseLine(header_.line, "no rows follow the header");
    numbers_.RequireUnambiguous();
    for (const Remarks& remarks : remarks_) {
      if (!remarks.any) RefuseFirst(remarks);
      LogWarning("Column " + Quoted(header_.names[remarks.column]) + " has no numbers: left out");
    }
    for (const size_t column : features_) series_.features.push_back(header_.names[column]);
    series_.groups = groups_.tokens();
    series_.values = Values();
    return std::move(series_);
  }

 private:
  // A column that has shown no number so far.
  struct Remarks {
    size_t column;
    int64_t line;  // Of its first cell.
    std::string first;
    bool any = false;  // Some cell is not empty.
  };

  static Cells WantedNames(const SeriesOptions& options) {
    Cells names = {options.group};
    if (!options.label.empty()) names.push_back(options.label);
    names.insert(names.end(), options.features.begin(), options.features.end());
    return Keys(names);
  }

  void ChooseColumns() {
    std::multimap<std::string, size_t> columns;
    for (size_t i = 0; i < header_.names.size(); ++i) columns.emplace(header_.names[i], i);
    const auto column = [&](const std::string& name) {
      if (columns.count(name) > 1) lines_.Refuse("two columns are named ", Quoted(name));
      return columns.find(name)->second;
    };
    group_ = column(Key(options_.group));
    label_ = options_.label.empty() ? group_ : column(Key(options_.label));
    Cells names = Keys(options_.features);
    for (size_t i = 0; options_.features.empty() && i < header_.names.size(); ++i) {
      if (i == group_ || i == label_) continue;
      if (!header_.names[i].empty()) {
        names.push_back(header_.names[i]);
      } else if (i > 0) {  // A first column with no name is the row numbers of pandas and R.
        unnamed_.push_back(i);
      }
    }
    if (names.empty()) lines_.Refuse("the header leaves no column for the values");
    for (const std::string& name : names) features_.push_back(column(name));
  }

  // "#7" may name a series, so a line that is shaped like a row is one.
  bool IsComment() {
    return lines_.written().starts_with('#') &&
           (lines_.written().starts_with("# ") ||
            ReadCells(lines_, header_.separator, false).size() < 2);
  }

  bool RepeatsHeader(const Cells& cells) const {
    return group_ < cells.size() && Key(cells[group_]) == header_.names[group_] &&
           Keys(cells) == header_.names;
  }

  const std::string& Cell(const Cells& cells, size_t column) const {
    if (column >= cells.size() || cells[column].empty()) {
      lines_.Refuse("the cell in column ", Quoted(header_.names[column]), " is empty or missing");
    }
    return cells[column];
  }

  void SetRemarksAside(const Cells& cells) {
    const auto is_remark = [&](size_t column) {
      return column >= cells.size() ||
             (cells[column].find_first_of("0123456789") == std::string::npos &&
              !IsNumber(cells[column]));
    };
    if (std::ranges::all_of(features_, is_remark)) return;
    for (const size_t column : features_) {
      if (is_remark(column))
        remarks_.push_back({column, lines_.number(), column < cells.size() ? cells[column] : ""});
    }
    std::erase_if(features_, is_remark);
  }

  // A number shows that the column's first cell was a fault, and no remark.
  void CheckRemarks(const Cells& cells) {
    for (Remarks& remarks : remarks_) {
      if (remarks.column >= cells.size()) break;
      if (IsNumber(cells[remarks.column])) RefuseFirst(remarks);
      remarks.any = remarks.any || !cells[remarks.column].empty();
    }
  }

  [[noreturn]] void RefuseFirst(const Remarks& remarks) const {
    internal::RefuseLine(remarks.line, "the cell in column ", Quoted(header_.names[remarks.column]),
                         remarks.first.empty() ? " is empty or missing"
                                               : " is " + Quoted(remarks.first) + ", not a number");
  }

  void AddRow(const Cells& cells) {
    if (cells.size() > header_.names.size()) {
      lines_.Refuse("the row has ", cells.size(), " cells, but the header has ",
                    header_.names.size());
    }
    for (const size_t column : unnamed_) {
      if (column < cells.size() && !cells[column].empty()) {
        lines_.Refuse("column ", column + 1, " has a value, but no name in the header");
      }
    }
    if (frames_.empty() && options_.features.empty()) SetRemarksAside(cells);
    CheckRemarks(cells);
    const size_t index = groups_.Add(WithoutPointZero(Cell(cells, group_)));
    if (index == frames_.size()) frames_.emplace_back();
    if (!options_.label.empty()) {
      const std::string label = WithoutPointZero(Cell(cells, label_));
      if (index == series_.labels.size()) series_.labels.push_back(label);
      if (label != series_.labels[index]) {
        lines_.Refuse("series ", Quoted(cells[group_]), " has the label ", Quoted(label),
                      " here, but ", Quoted(series_.labels[index]), " above");
      }
    }
    for (const size_t column : features_) {
      const double value = numbers_.Parse(lines_, Cell(cells, column), header_.names[column]);
      if (options_.dtype == DType::kFloat32 && std::abs(value) > FLT_MAX) {
        lines_.Refuse(Quoted(cells[column]), " is too large for float32");
      }
      frames_[index].push_back(value);
    }
  }

  Tensor Values() const {
    std::vector<int64_t> lengths(frames_.size());
    for (int64_t i = 0; i < groups_.size(); ++i) lengths[i] = groups_.Count(i);
    const LoD lod = LoD::FromLengths({lengths});
    const Tensor values = internal::WithFloat(options_.dtype, [&]<class T>() {
      return Tensor::Generate<T>({lod.rows(), features_.size()}, [&](absl::Span<T> all) {
        T* next = all.data();
        for (const auto& frames : frames_) next = std::ranges::copy(frames, next).out;
      });
    });
    return values.WithLoD(lod);
  }

  Lines& lines_;
  const SeriesOptions& options_;
  Header header_;
  internal::CsvNumbers numbers_;
  size_t group_ = 0;
  size_t label_ = 0;
  std::vector<size_t> features_;
  std::vector<size_t> unnamed_;
  std::vector<Remarks> remarks_;
  Vocabulary groups_;
  std::vector<std::vector<double>> frames_;  // For each series.
  Series series_;
};

}  // namespace

absl::StatusOr<Series> ReadSeries(const std::string& path, const SeriesOptions& options) {
  constexpr std::string_view kWho = "ReadSeries";
  internal::Require(!internal::Trimmed(options.group).empty(), kWho, "no group column is named");
  internal::Require(internal::IsFloat(options.dtype), kWho,
                    "the dtype must be float32 or float64, not ", options.dtype);
  const char mark = options.decimal_mark;
  internal::Require(mark == 0 || mark == '.' || mark == ',', kWho,
                    "the decimal mark must be '.' or ',', not '", mark, '\'');
  return internal::ReadLinesWith(
      path, [&](Lines& lines) { return SeriesParser(lines, options).Parse(); });
}

}  // namespace lode
