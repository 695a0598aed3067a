#include "lode/corpora/series.h"

#include <cmath>

#include "tests/data/files.h"
#include "tests/data/forms.h"

namespace lode::testing {
namespace {

using absl::StrReplaceAll;
using Strings = std::vector<std::string>;

Series SeriesIn(const std::string& text, const SeriesOptions& options = {}) {
  return ReadSeries(FileWith(text), options).value();
}

const SeriesOptions kBySpeaker = {.group = "take", .label = "speaker"};
const std::string kSeries = "take,speaker,x,y\n1,René,0.5,-1\n2,Bo,2,3e1\n\n1,René,1.250,4\n";

TEST(Series, RefusesALineThatIsNoRowUntilItIsSkipped) {
  struct Case {
    std::string text;
    int64_t line;
    std::vector<double> values = {3, 4};
    SeriesOptions options = {};
  };
  const std::string days = "date,kwh\n2024-01-01,3\n2024-01-02,4\n";
  const std::string months = "month,kwh\nJan,3\nFeb,4\n";
  for (auto [text, line, values, options] : std::vector<Case>{
           {days + "Total,7\n", 4},
           {days + "Summe,7\n\n", 4},
           {days + ",7\n", 4},
           {days + "\nSource: town station\n", 5},
           {days + "Updated 2024-01-03,\n", 4},
           {"date,kwh\n2024-01-01,3\n2024-01-02,4\nSubtotal,7\n2024-02-01,5\n", 4, {3, 4, 5}},
           {months + "Grand Total:,7\n", 4},
           {months + "Source: town station\n", 4},
           {months + "Notes:\n", 4},
           {months + "Total,7\nApr,5\n", 4, {3, 4, 5}},
           {days + "2 rows selected\n", 4},
           {months + "TOTAL,7\n", 4, {3, 4}, {.group = "month"}},
           {"year,kwh\n1,3\n2,4\nTotal,7\n", 4, {3, 4}, {.features = {"kwh"}}},
           {"year,kwh\n1,3\n2,4\nTotal,7\n", 4, {1, 3, 2, 4}},
           {"time,temp\ns,degC\n0,3.5\n10,3.75\n", 2, {0, 3.5, 10, 3.75}},
           {"Hilltop\n1.5 2\n3 4\n5 6\n", 1, {1.5, 2, 3, 4, 5, 6}}}) {
    SCOPED_TRACE(text);
    for (const Missing missing : {Missing::kRefuse, Missing::kNan}) {
      options.missing = missing;
      options.skip_lines = {};
      EXPECT_REFUSED(ReadSeries(FileWith(text), options), internal::Text("input:", line, ':'),
                     "skip_lines");
      options.skip_lines = {line};
      EXPECT_TRUE(Holds(SeriesIn(text, options).values, values, 0));
    }
  }
  EXPECT_TRUE(Holds(SeriesIn(days + "Total,7\n\n", {.skip_lines = {-1}}).values, {3, 4}, 0));
  EXPECT_REFUSED(ReadSeries(FileWith(months + "Total,7\nAverage,3.5\n"), {.skip_lines = {4}}),
                 "input:5:");
  // Names that are rows after all.
  EXPECT_EQ(SeriesIn("kind,take,x\ngood,1,1\naverage,2,3\n", {.group = "take", .label = "kind"})
                .values.size(),
            2);
  EXPECT_EQ(SeriesIn("id,x\n3fa2,1\n71c0,2\nb7c1,3\n").values.size(), 3);
  EXPECT_EQ(SeriesIn("town,x\nNew York,1\nNew York,\n", {.missing = Missing::kNan}).values.size(),
            2);
  EXPECT_EQ(SeriesIn("firm,x\n3M,1\n7up,2\nAcme,3\n", {.missing_marks = {"Acme"}}).values.size(),
            3);
  // Here the totals are a series like any other.
  EXPECT_TRUE(
      Holds(SeriesIn("area,kwh\nEast,1\nTotal,2\nEast,3\nTotal,4\n", {.group = "area"}).values,
            {1, 3, 2, 4}, 0));
}

TEST(Series, KeepsTheTimeOfAFrameThatHasNoValues) {
  const SeriesOptions fill = {.missing = Missing::kFillForward};
  const std::string lone = "level\n1.5\n\"\"\n2.5\n\"\"\n";
  EXPECT_TRUE(Holds(SeriesIn(lone, fill).values, {1.5, 1.5, 2.5, 2.5}, 0));
  EXPECT_TRUE(Holds(SeriesIn(lone, fill).mask, {1, 0, 1, 0}, 0));
  EXPECT_REFUSED(ReadSeries(FileWith(lone)), "input:3:", "missing option", "skip_lines");
  EXPECT_TRUE(Holds(SeriesIn("x,y\n,\n1,2\n,\n3,4\n", fill).mask, {0, 0, 1, 1, 0, 0, 1, 1}, 0));
  EXPECT_TRUE(Holds(SeriesIn("x\ty\n1\t2\n\t\n3\t4\n", fill).mask, {1, 1, 0, 0, 1, 1}, 0));
  // A spreadsheet's blank rows: at the end, or among rows that have names.
  EXPECT_TRUE(Holds(SeriesIn("x,y\n1,2\n,\n,\n").values, {1, 2}, 0));
  EXPECT_TRUE(Holds(SeriesIn("day,y\nMon,2\n,\nTue,3\n").values, {2, 3}, 0));
  EXPECT_LOGS(SeriesIn("level\n1.5\n\n2.5\n", fill), "input:3:", "write NA");
}

TEST(Series, TakesOtherMarksForAGap) {
  const std::string text = "year,jan\n1,***\n2,-999\n3,4\n4,tbd\n";
  EXPECT_REFUSED(ReadSeries(FileWith(text), {.missing = Missing::kNan}), "tbd", "missing_marks");
  EXPECT_TRUE(
      Holds(SeriesIn(text, {.missing = Missing::kNan, .missing_marks = {"-999", "tbd"}}).mask,
            {1, 0, 1, 0, 1, 1, 1, 0}, 0));
  EXPECT_LOGS(SeriesIn(",x\n0.5,1\n0.75,2\n"), "column 1 is left out");
}

TEST(Series, ReadsEveryFormAlike) {
  const auto with = [](const char* from, const char* to) {
    return StrReplaceAll(kSeries, {{from, to}});
  };
  const std::string quoted =
      '"' + StrReplaceAll(kSeries, {{",", "\",\""}, {"\n", "\"\n\""}}) + "\"\n";
  for (const std::string& text :
       {kSeries, with(",", ";"), with(",", "\t"), with(",", "  "), with(",", " , "), with(",", "|"),
        StrReplaceAll(kSeries, {{",", ";"}, {".", ","}}), quoted,
        StrReplaceAll(quoted, {{".", ","}}), with("take,speaker,x", "Take,SPEAKER,X"),
        "Each take and speaker, \"1999\n,,,\n" + kSeries, "sep=,\n" + kSeries, with("\n", ",,\n"),
        with("\n2,", "\n2.0,"),
        StrReplaceAll(kSeries, {{",y", ",y,remarks"}, {"3e1", "3e1,checked by 2"}}),
        "# made up\n" + kSeries + "# the end, at last\n", with("\n\n", "\ntake,speaker,x,y\n"),
        ',' + StrReplaceAll(kSeries, {{"\n1", "\n7,1"}, {"\n2", "\n8,2"}})}) {
    for (const auto& [name, bytes] : SavedForms(text)) {
      SCOPED_TRACE(internal::Text(name, " of\n", text));
      const Series series = ReadSeries(FileWith(bytes), kBySpeaker).value();
      EXPECT_TRUE(Holds(series.values, {0.5, -1, 1.25, 4, 2, 30}, 0));
      EXPECT_EQ(series.values.lod(), LoD::FromLengths({{2, 1}}));
      EXPECT_EQ(series.groups, (Strings{"1", "2"}));
      EXPECT_EQ(series.labels, (Strings{"René", "Bo"}));
      EXPECT_EQ(series.features, (Strings{"x", "y"}));
    }
  }
}

TEST(Series, TakesChosenColumnsAndQuotedText) {
  const Series series =
      ReadSeries(FileWith("id,note,a,b\n\"x,\"\"y\"\"\nz\",5\" tall,0.1,2\n"),
                 {.group = "ID", .features = {"b", "A"}, .dtype = DType::kFloat64})
          .value();
  EXPECT_EQ(series.groups, Strings{"x,\"y\"\nz"});
  EXPECT_EQ(series.values.ToVector<double>(), (std::vector<double>{2, 0.1}));
}

TEST(Series, DoesNotGuessAtADecimalMark) {
  const std::string path = FileWith("id,x\n1,\"1,234\"\n");
  EXPECT_REFUSED(ReadSeries(path, {.group = "id"}), "input:2: ", "ambiguous", "decimal_mark");
  EXPECT_TRUE(
      Holds(ReadSeries(path, {.group = "id", .decimal_mark = ','}).value().values, {1.234}));
  EXPECT_REFUSED(ReadSeries(FileWith("id;x\n1;0,5\n1;1.234\n"), {.group = "id"}),
                 "input:3: ", "line 2");
}

TEST(Series, NamesTheLineAndTheCause) {
  const auto broken = [](const char* from, const char* to) {
    return ReadSeries(FileWith(StrReplaceAll(kSeries, {{from, to}})), kBySpeaker);
  };
  EXPECT_REFUSED(broken("speaker", "who"), "input:1: ", "no column \"speaker\"", "take, who, x");
  EXPECT_REFUSED(broken(",y", ",X"), "input:1: ", "two columns", "\"x\"");
  EXPECT_REFUSED(broken("0.5", ""), "input:2: ", "\"x\"", "empty");
  EXPECT_REFUSED(broken("0.5", "n/a"), "input:2: ", "\"x\"", "\"n/a\"");
  EXPECT_REFUSED(broken(",y", ",y,z"), "input:2: ", "\"z\"", "empty");
  EXPECT_REFUSED(broken(",3e1", ""), "input:3: ", "\"y\"", "missing");
  EXPECT_REFUSED(broken("Bo", ""), "input:3: ", "\"speaker\"", "empty");
  EXPECT_REFUSED(broken("0.5", "0,5"), "input:2: ", "5 cells", "has 4");
  EXPECT_REFUSED(broken("3e1", "NaN"), "input:3: ", "\"NaN\"", "\"y\"");
  EXPECT_REFUSED(broken("3e1", "3e50"), "input:3: ", "float32");
  EXPECT_REFUSED(broken("2,Bo", "1,Bo"), "input:3: ", "\"Bo\"", "René");
  EXPECT_REFUSED(broken("Bo", "\"Bo"), "input:3: ", "quote");
  EXPECT_REFUSED(broken(",x", ","), "input:2: ", "column 3", "no name");
  EXPECT_REFUSED(ReadSeries(FileWith("take,speaker,x\n"), kBySpeaker), "input:1: ", "no rows");
  EXPECT_REFUSED(broken("3e1", "oops"), "input:3: ", "\"oops\"", "features");
  EXPECT_REFUSED(broken("0.5", "$1"), "input:2: ", "\"$1\"");
  EXPECT_REFUSED(ReadSeries(FileWith("a,b\nx,y\n")), "no column", "numbers");
}

TEST(Series, LeavesOutDatesTimesAndText) {
  for (const std::string cell : {"2020-01-02", "01/02/2020", "02.01.2020", "2020-01-02 10:30:00",
                                 "2020-01-02T10:30Z", "10:30", "2 Jan 2020", "2020Q1", "A12"}) {
    Series series;
    EXPECT_LOGS(series = SeriesIn("site,when,temp\na," + cell + ",3.5\na," + cell + ",4\n",
                                  {.group = "site"}),
                "\"when\" is left out", cell);
    EXPECT_EQ(series.features, Strings{"temp"});
    EXPECT_TRUE(Holds(series.values, {3.5, 4}, 0));
  }
  EXPECT_EQ(SeriesIn("note,x,empty\nwet,1,\n42,2,\ndry,3,\n").features, Strings{"x"});
}

TEST(Series, NeedsNoGroupColumn) {
  for (const std::string text :
       {"temp,wind\n3.5,2\n4,3\n", "Oslo in 2020\n\ntemp;wind\n3,5;2\n4;3\n",
        "Report,,\n,,\ntemp,wind,\n3.5,2,\n4,3,\n", "# a, b\ntemp wind\n3.5 2\n4 3\n",
        ",temp,wind\n0,3.5,2\n1,4,3\n", "day\ttemp\twind\n1 May\t3.5\t2\n2 May\t4\t3\n"}) {
    for (const auto& [name, bytes] : SavedForms(text)) {
      SCOPED_TRACE(internal::Text(name, " of\n", text));
      const Series series = SeriesIn(bytes);
      EXPECT_EQ(series.features, (Strings{"temp", "wind"}));
      EXPECT_TRUE(Holds(series.values, {3.5, 2, 4, 3}, 0));
      EXPECT_EQ(series.values.lod(), LoD::FromLengths({{2}}));
    }
  }
  EXPECT_TRUE(Holds(SeriesIn("air temp\n3.5\n4\n", {.features = {"air temp"}}).values, {3.5, 4}));
  EXPECT_TRUE(Holds(SeriesIn("temp\n3,5\n4,5\n", {.decimal_mark = ','}).values, {3.5, 4.5}));
  EXPECT_REFUSED(ReadSeries(FileWith("temp\n3,5\n4,5\n")), "input:1: ", "\"temp\"");

  const Series runs = SeriesIn("act,x\nsit,1\nsit,2\nrun,3\nsit,4\n", {.label = "act"});
  EXPECT_EQ(runs.labels, (Strings{"sit", "run", "sit"}));
  EXPECT_EQ(runs.values.lod(), LoD::FromLengths({{2, 1, 1}}));
}

TEST(Series, NeedsNoHeader) {
  for (const std::string text : {"1,2.5\n3,4\n", "1;2,5\n3;4\n", " 1  2.5\n 3  4\n"}) {
    Series series;
    EXPECT_LOGS(series = SeriesIn(text), "no header");
    EXPECT_EQ(series.features, (Strings{"column1", "column2"}));
    EXPECT_TRUE(Holds(series.values, {1, 2.5, 3, 4}, 0));
    EXPECT_TRUE(SameBits(SeriesIn(text, {.features = series.features}).values, series.values));
  }
  EXPECT_EQ(SeriesIn("a,2020-01-01,1\nb,2020-01-02,2\n", {.group = "column1"}).groups,
            (Strings{"a", "b"}));
  EXPECT_TRUE(
      Holds(SeriesIn("1,\n2,\n3,4\n", {.missing = Missing::kNan}).mask, {1, 0, 1, 0, 1, 1}));
  EXPECT_TRUE(Holds(SeriesIn("7\n8\n").values, {7, 8}));
  EXPECT_EQ(SeriesIn("1999,2000\n1,2\n", {.header = true}).features, (Strings{"1999", "2000"}));
  EXPECT_EQ(SeriesIn("a,NA\na,1\n", {.missing = Missing::kNan, .header = false}).values.dim(0), 2);
  EXPECT_REFUSED(ReadSeries(FileWith("1,2\n"), {.group = "id"}), "no header", "column1, column2");
}

TEST(Series, WarnsOfRowNamesAndOfIntegersThatFloat32Changes) {
  const std::string text = "rownames,site,stamp,temp\n1,a,1700000001,3.5\n2,a,1700000031,4\n";
  Series series;
  EXPECT_LOGS(series = SeriesIn(text, {.group = "site"}), "\"rownames\" is left out",
              "input:2: float32 changes 1700000001 in column \"stamp\" to 1700000000");
  EXPECT_EQ(series.features, (Strings{"stamp", "temp"}));
  EXPECT_LOGS(series = SeriesIn(text, {.features = {"stamp"}, .dtype = DType::kFloat64}));
  EXPECT_TRUE(Holds(series.values, {1700000001, 1700000031}, 0));
  EXPECT_LOGS(SeriesIn("x,y\n0.1,1e30\n16777216,2\n"));
}

TEST(Series, MissingValuesAreAnOption) {
  for (const std::string mark : {"NA", "", "n/a", "NaN", "null", "?", "#N/A", "-"}) {
    const std::string text =
        "site,temp,wind\na,3.5,2\nb," + mark + ",7\na," + mark + ",3\na,4,\nb,1\n";
    EXPECT_REFUSED(ReadSeries(FileWith(text), {.group = "site"}), "input:3: ", "\"temp\"",
                   "missing option");
    const Series gaps = SeriesIn(text, {.group = "site", .missing = Missing::kNan});
    EXPECT_TRUE(Holds(gaps.values, {3.5, 2, NAN, 3, 4, NAN, NAN, 7, 1, NAN}, 0));
    EXPECT_TRUE(Holds(gaps.mask, {1, 1, 0, 1, 1, 0, 0, 1, 1, 0}, 0));
    EXPECT_EQ(gaps.mask.lod(), gaps.values.lod());
    Series filled;
    EXPECT_LOGS(filled = SeriesIn(text, {.group = "site", .missing = Missing::kFillForward}),
                "stay NaN");
    EXPECT_TRUE(Holds(filled.values, {3.5, 2, 3.5, 3, 4, 3, NAN, 7, 1, 7}, 0));
    EXPECT_TRUE(SameBits(filled.mask, gaps.mask));
  }
  EXPECT_REFUSED(ReadSeries(FileWith("a b\n1 2\n3\n4 5\n"), {.missing = Missing::kNan}),
                 "input:3: ");
}

TEST(Series, ARowMayStartWithAHash) {
  Series series;
  EXPECT_LOGS(
      series = SeriesIn("id,x\n# 1,3.5\n# made in Oslo, by hand\n#2,4\n# 1,5\n", {.group = "id"}),
      "input:2: ", "read as a row");
  EXPECT_EQ(series.groups, (Strings{"# 1", "#2"}));
  EXPECT_TRUE(Holds(series.values, {3.5, 5, 4}, 0));
  EXPECT_REFUSED(ReadSeries(FileWith("x,y\n1,2\n# 3,4\n")), "input:3: ", "\"# 3\"");
}

}  // namespace
}  // namespace lode::testing
