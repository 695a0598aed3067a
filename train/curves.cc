#include "lode/train/curves.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "lode/data/file.h"
#include "lode/data/internal/unicode.h"
#include "lode/framework/error.h"

namespace lode {
namespace {

using absl::StrAppendFormat;

// One chart, and the margins around its plot.
constexpr int kWidth = 440;
constexpr int kHeight = 280;
constexpr int kLeft = 72;
constexpr int kRight = 24;
constexpr int kTop = 40;
constexpr int kBottom = 52;

// `name` without what XML cannot hold.
std::string Printable(const std::string& name) {
  const bool valid = !internal::FaultInText(name);
  std::string text = absl::StrReplaceAll(name, {{"\uFFFE", "?"}, {"\uFFFF", "?"}});
  for (char& c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20) c = ' ';
    if (byte >= 0x80 && !valid) c = '?';
  }
  return text;
}

std::string XmlText(const std::string& name) {
  return absl::StrReplaceAll(Printable(name), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

std::string CsvText(const std::string& name) {
  std::string text = Printable(name);
  const size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos && text.find_first_of("=+-@") == first) text.insert(0, "'");
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

bool Drawable(double value) { return std::abs(value) < 1e300; }

// A range that holds some values, with ticks at round numbers.
struct Axis {
  Axis(const std::vector<double>& values, bool whole_steps) {
    double least = values.empty() ? 0 : std::ranges::min(values);
    double most = values.empty() ? 1 : std::ranges::max(values);
    if (most - least <= 1e-5 * std::abs(most) + 1e-300) {
      const double margin = std::abs(most) < 1e-290 ? 1 : std::abs(most) / 10;
      least -= margin;
      most += margin;
    }
    const double rough = std::max((most - least) / 5, whole_steps ? 1.0 : 0.0);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    first = std::floor(least / step);
    steps = std::max(static_cast<int>(std::ceil(most / step) - first), 1);
  }

  double Tick(int i) const { return (first + i) * step; }
  double Share(double value) const { return (value / step - first) / steps; }

  double step;
  double first;
  int steps;
};

std::string Chart(const std::string& x_name, const std::string& y_name,
                  const std::vector<double>& xs, const std::vector<double>& ys) {
  const Axis x(xs,
               std::ranges::all_of(xs, [](double value) { return value == std::floor(value); }));
  const Axis y(ys, false);
  const auto across = [&](double value) {
    return kLeft + x.Share(value) * (kWidth - kLeft - kRight);
  };
  const auto down = [&](double value) {
    return kHeight - kBottom - y.Share(value) * (kHeight - kTop - kBottom);
  };
  std::string svg;
  const auto text = [&](double at_x, double at_y, const char* style, const std::string& content) {
    StrAppendFormat(&svg, "<text x='%.1f' y='%.1f' %s>%s</text>\n", at_x, at_y, style, content);
  };
  text(kLeft, kTop - 16, "font-size='14' font-weight='bold'", XmlText(y_name));
  text((kLeft + kWidth - kRight) / 2.0, kHeight - 14, "text-anchor='middle'", XmlText(x_name));
  for (int i = 0; i <= y.steps; ++i) {
    const double level = down(y.Tick(i));
    StrAppendFormat(&svg, "<path d='M%d %.1fH%d' stroke='#ddd'/>\n", kLeft, level, kWidth - kRight);
    text(kLeft - 8, level + 4, "text-anchor='end'", absl::StrFormat("%.7g", y.Tick(i)));
  }
  for (int i = 0; i <= x.steps; ++i) {
    text(across(x.Tick(i)), kHeight - kBottom + 18, "text-anchor='middle'",
         absl::StrFormat("%.7g", x.Tick(i)));
  }
  std::string points;
  for (size_t i = 0; i < xs.size(); ++i) {
    StrAppendFormat(&points, "%.1f,%.1f ", across(xs[i]), down(ys[i]));
    if (xs.size() > 50) continue;
    StrAppendFormat(&svg, "<circle cx='%.1f' cy='%.1f' r='3' fill='#1f66b0'/>\n", across(xs[i]),
                    down(ys[i]));
  }
  return svg + "<polyline fill='none' stroke='#1f66b0' stroke-width='2' points='" + points +
         "'/>\n";
}

}  // namespace

LearningCurves::LearningCurves(std::vector<std::string> columns) : columns_(std::move(columns)) {
  internal::Require(columns_.size() >= 2, "LearningCurves", "needs at least two columns");
}

void LearningCurves::Add(std::vector<double> row) {
  internal::Require(row.size() == columns_.size(), "LearningCurves", "the row has ", row.size(),
                    " numbers for ", columns_.size(), " columns");
  rows_.push_back(std::move(row));
}

std::string LearningCurves::Csv() const {
  std::string csv = absl::StrJoin(
      columns_, ",", [](std::string* out, const std::string& name) { *out += CsvText(name); });
  for (const std::vector<double>& row : rows_) {
    csv += '\n' + absl::StrJoin(row, ",", [](std::string* out, double value) {
             if (!std::isnan(value)) StrAppendFormat(out, "%.9g", value);
           });
  }
  return csv + '\n';
}

std::string LearningCurves::Svg() const {
  const int charts = static_cast<int>(columns_.size()) - 1;
  std::string svg = absl::StrFormat(
      "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' "
      "font-size='12' fill='#333'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
      std::min(charts, 2) * kWidth, (charts + 1) / 2 * kHeight);
  for (int i = 0; i < charts; ++i) {
    std::vector<double> xs;
    std::vector<double> ys;
    for (const std::vector<double>& row : rows_) {
      if (!Drawable(row[0]) || !Drawable(row[i + 1])) continue;
      xs.push_back(row[0]);
      ys.push_back(row[i + 1]);
    }
    StrAppendFormat(&svg, "<g transform='translate(%d %d)'>\n%s</g>\n", i % 2 * kWidth,
                    i / 2 * kHeight, Chart(columns_[0], columns_[i + 1], xs, ys));
  }
  return svg + "</svg>\n";
}

absl::Status LearningCurves::Save(const std::string& folder) const {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    return absl::FailedPreconditionError(folder + ": cannot make the folder: " + error.message());
  }
  const absl::Status status = WriteFile(folder + "/metrics.csv", Csv());
  return status.ok() ? WriteFile(folder + "/curves.svg", Svg()) : status;
}

}  // namespace lode
