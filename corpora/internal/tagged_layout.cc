#include "lode/corpora/internal/tagged_layout.h"

#include <algorithm>
#include <deque>
#include <map>
#include <vector>

#include "lode/corpora/internal/tagged_cells.h"
#include "lode/data/internal/unicode.h"
#include "lode/data/text.h"

namespace lode::internal {
namespace {

constexpr size_t kSampleLines = 5000;
constexpr size_t kSampleBytes = 1 << 20;
constexpr int kPauseMilliseconds = 100;

struct SampledRow {
  TaggedLine line;
  Fields cells = {};  // Without their quotes.

  std::string_view at(size_t column) const { return column < cells.size() ? cells[column] : ""; }
  std::string_view last() const { return Trimmed(cells[Width(cells) - 1]); }
};

// A file's first lines. Those that may be comments count only if there are no others.
struct Sample {
  std::deque<std::string> texts;
  std::vector<SampledRow> sure;
  std::vector<SampledRow> hashed;
  bool has_break = false;  // After a line that is sure.
};

// The last column whose name, in any case and singular or plural, is one of `names`.
std::optional<size_t> Named(const SampledRow& header, const Fields& names) {
  for (size_t i = header.cells.size(); i-- > 0;) {
    const std::string cell = Lowercase(header.cells[i]);
    for (const std::string_view name : names) {
      if (cell == name || cell == Text(name, 's')) return i;
    }
  }
  return std::nullopt;
}

class Guesser {
 public:
  Guesser(const Sample& sample, const TaggedFileOptions& options)
      : options_(options),
        has_break_(sample.has_break),
        rows_(sample.sure.empty() ? sample.hashed : sample.sure) {
    layout_.known_tags = {options.known_tags.begin(), options.known_tags.end()};
    ChooseSeparator();
    TakeHeader();
    Measure();
    layout_.format = options.format == TaggedFormat::kDetect ? Detect() : options.format;
  }

  TaggedFormat format() const { return layout_.format; }

  // A column that looks like tags, when the one that was taken for them does not: remarks, say.
  std::optional<size_t> LikelierTags() const {
    if (format() != TaggedFormat::kColumns || layout_.tag_is_named) return std::nullopt;
    const size_t end = std::min(layout_.tag + 1, layout_.columns);
    for (size_t column = end; column-- > layout_.word + 1;) {
      if (!Most([&](const SampledRow& row) { return MayBeTag(row.at(column)); })) continue;
      return column == layout_.tag ? std::nullopt : std::optional(column);
    }
    return std::nullopt;
  }

  TaggedLayout Finish() {
    if (format() == TaggedFormat::kPlain) return {};
    if (format() == TaggedFormat::kColumns) {
      ChooseColumns();
    } else {
      layout_.word = Chosen(options_.word_column).value_or(1);
      layout_.tag = Chosen(options_.tag_column).value_or(3);
      layout_.columns = std::max<size_t>(layout_.columns, 10);
      layout_.tag_is_named = options_.tag_column > 0;
      if (!layout_.tag_is_named) RefuseOtherTagSet();
    }
    return layout_;
  }

 private:
  static std::optional<size_t> Chosen(int column) {
    return column > 0 ? std::optional<size_t>(column - 1) : std::nullopt;
  }

  template <class Test>
  bool Most(const Test& test) const {
    return 2 * std::ranges::count_if(rows_, test) > std::ssize(rows_);
  }

  template <class Test>
  bool All(const Test& test) const {
    return std::ranges::all_of(rows_, test);
  }

  bool IsKnown(std::string_view cell) const { return layout_.known_tags.contains(cell); }
  bool MayBeTag(std::string_view cell) const { return IsKnown(cell) || LooksLikeTag(cell); }

  // "NASA" looks like a tag too. Where the tags are known, one of another set must also recur.
  bool EndsInTag(const SampledRow& row) const {
    const std::string_view last = row.last();
    if (IsKnown(last)) return true;
    return LooksLikeTag(last) && (layout_.known_tags.empty() || endings_.at(last) > 1);
  }

  void Split(char separator) {
    layout_.separator = separator;
    endings_.clear();
    for (SampledRow& row : rows_) {
      row.cells = SplitCells(row.line.text, SeparatorOf(row.line.text, separator));
      std::ranges::transform(row.cells, row.cells.begin(), Bare);
      ++endings_[row.last()];
    }
  }

  void ChooseSeparator() {
    const auto has_tab = [](const SampledRow& row) {
      return SeparatorOf(row.line.text, ' ') == '\t';
    };
    if (2 * std::ranges::count_if(rows_, has_tab) >= std::ssize(rows_)) return Split('\t');
    for (const char separator : {',', ';'}) {
      Split(separator);
      const bool named = Named(rows_[0], {"word", "token"}).has_value();
      const bool expected = options_.require_tags || options_.word_column > 0;
      const auto separates = [&](const SampledRow& row) {
        if (row.cells.size() == 1 || named) return row.cells.size() > 1;
        return !HasSpace(row.at(0)) && (EndsInTag(row) || (expected && !HasSpace(row.line.text)));
      };
      if (Most(separates)) return;
    }
    Split(' ');
  }

  // The first line is a header if it has the usual names, or if it alone ends in a word.
  void TakeHeader() {
    const SampledRow first = rows_[0];
    const auto repeats = [&](const SampledRow& row) { return row.cells == first.cells; };
    const int64_t copies = std::ranges::count_if(rows_, repeats);
    if (Width(first.cells) < 2 || copies == std::ssize(rows_)) return;
    if (endings_.at(first.last()) > copies) return;
    const std::optional<size_t> word = Named(first, {"word", "token", "form", "text"});
    const std::optional<size_t> tag = Named(first, {"tag", "label", "ner", "ner_tag"});
    const bool named =
        word && (tag || Named(first, {"id", "pos", "upos", "xpos", "lemma", "chunk"}));
    // One letter, or a hyphen, is more likely a tag that was typed in the wrong case.
    const std::string_view name = first.last();
    const bool odd = LooksLikeWord(name) && !IsKnown(name) && name.size() > 1 &&
                     name.find('-') == std::string::npos;
    const bool alone =
        std::ssize(rows_) > 2 * copies && Width(first.cells) == Width(rows_.back().cells) &&
        All([&](const SampledRow& row) { return repeats(row) || !LooksLikeWord(row.last()); });
    if (!named && !(odd && alone)) return;
    layout_.header = Trimmed(first.line.text);
    layout_.sentence = Named(first, {"sentence", "sentence #", "sentence_id", "sent_id"});
    named_word_ = word;
    named_tag_ = tag;
    std::erase_if(rows_, repeats);
  }

  // Every line has as many cells that are not empty, but not in the same places, or indented.
  bool TabsArePadding() const {
    const Fields& first = rows_[0].cells;
    const size_t filled = Filled(first).size();
    return layout_.separator == '\t' && layout_.header.empty() && filled > 0 &&
           All([&](const SampledRow& row) { return Filled(row.cells).size() == filled; }) &&
           !All([&](const SampledRow& row) {
             return Width(row.cells) == Width(first) && !row.at(0).empty();
           });
  }

  void Measure() {
    layout_.padded = TabsArePadding();
    std::vector<size_t> widths;
    for (SampledRow& row : rows_) {
      if (layout_.padded) row.cells = Filled(row.cells);
      widths.push_back(Width(row.cells));
    }
    layout_.columns = Commonest(widths);
    layout_.numbered = Most([](const SampledRow& row) { return IsId(row.at(0)); });
  }

  bool IsRegular(const SampledRow& row) const { return Width(row.cells) == layout_.columns; }

  TaggedFormat Detect() const {
    const auto is_conllu = [](const SampledRow& row) {
      return row.cells.size() >= 8 && IsId(row.at(0)) && (IsHead(row.at(6)) || IsHead(row.last()));
    };
    if (Most(is_conllu)) return TaggedFormat::kConllu;
    const bool columns =
        layout_.separator != ' ' || options_.word_column > 0 || SpacesMakeColumns();
    return columns ? TaggedFormat::kColumns : TaggedFormat::kPlain;
  }

  bool SpacesMakeColumns() const {
    const size_t width = layout_.columns;
    const auto regular = [&](const SampledRow& row) { return IsRegular(row); };
    if (width == 1) {
      const int64_t odd = std::ssize(rows_) - std::ranges::count_if(rows_, regular);
      return odd == 0 || (has_break_ && 4 * odd <= std::ssize(rows_)) || options_.require_tags;
    }
    if (options_.require_tags && Most(regular) && (width == 2 || rows_.size() > width)) return true;
    // Sentences may be equally long by chance, and end in an acronym or in punctuation that is a
    // tag. So words before the tag are forgiven only in a table whose tags recur.
    return Most([&](const SampledRow& row) {
      if (!IsRegular(row) || !(row.last() == "_" || (EndsInTag(row) && HasLetter(row.last())))) {
        return false;
      }
      const auto middle = absl::MakeSpan(row.cells).subspan(1, width - 2);
      if (std::ranges::none_of(middle, LooksLikeWord)) {
        return rows_.size() > 1 || IsKnown(row.last());
      }
      return rows_.size() >= width && (IsKnown(row.last()) || endings_.at(row.last()) > 1);
    });
  }

  void ChooseColumns() {
    const size_t last = layout_.columns - 1;
    if (last == 0) layout_.separator = '\t';
    for (const SampledRow& row : rows_) {
      if (IsRegular(row) && SeparatorOf(row.line.text, layout_.separator) == layout_.separator) {
        layout_.seen_tags.emplace(row.last());
      }
    }
    const bool counted = layout_.numbered && last > (options_.require_tags ? 1 : 0) &&
                         !Most([&](const SampledRow& row) { return MayBeTag(row.at(1)); });
    const std::optional<size_t> word =
        options_.word_column > 0 ? Chosen(options_.word_column) : named_word_;
    const std::optional<size_t> tag =
        options_.tag_column > 0 ? Chosen(options_.tag_column) : named_tag_;
    layout_.word = word.value_or(counted ? 1 : 0);
    layout_.tag = tag.value_or(std::max(last, layout_.word + 1));
    layout_.tag_is_named = tag.has_value();
    layout_.numbered = layout_.numbered && layout_.word > 0;
    if (options_.format == TaggedFormat::kDetect) RefuseSentences();
    if (tag) return;
    if (!word) RefuseOtherOrders();
    if (!options_.require_tags && layout_.tag == last && !LastColumnIsReplaced()) ++layout_.tag;
  }

  // A model of XPOS would be scored on UPOS, or would write over it.
  void RefuseOtherTagSet() const {
    const auto known_in = [&](size_t column) {
      return Most([&](const SampledRow& row) { return IsKnown(row.at(column)); });
    };
    if (known_in(3)) return;
    for (size_t column = 4; column < 10; ++column) {
      if (!known_in(column) || Most([&](const SampledRow& row) { return row.at(column) == "_"; }))
        continue;
      RefuseLine(rows_[0].line.number, "the known tags are those of column ", column + 1,
                 ", not of UPOS. Set --tag_column=", column + 1, ", or --tag_column=4 for UPOS");
    }
  }

  void RefuseSentences() const {
    const auto holds_text = [&](const SampledRow& row) {
      if (SplitAtAny(row.at(layout_.word)).size() > 2) return true;
      const std::string_view tag = row.at(layout_.tag);
      return HasSpace(tag) && !IsKnown(tag) &&
             (!options_.require_tags || endings_.at(row.last()) == 1);
    };
    if (!Most(holds_text)) return;
    RefuseLine(rows_[0].line.number,
               "the cells hold text, not one word and its tag. Set --format=plain to read a "
               "sentence from each line, or --format=columns to read a word");
  }

  void RefuseOtherOrders() const {
    if (layout_.columns < 2 || Most([&](const SampledRow& row) { return MayBeTag(row.last()); }))
      return;
    if (layout_.numbered && options_.require_tags && options_.format == TaggedFormat::kDetect) {
      RefuseLine(rows_[0].line.number, "CoNLL-U has 10 columns, but this line has ",
                 Width(rows_[0].cells), ". For other columns, set --word_column and --tag_column");
    }
    std::set<std::string_view> firsts;
    for (const SampledRow& row : rows_) firsts.insert(row.at(0));
    if (firsts.size() <= endings_.size() && Most([&](const SampledRow& row) {
          return MayBeTag(row.at(0)) && !IsPlaceholder(row.last());
        })) {
      RefuseLine(rows_[0].line.number,
                 "the tags seem to come before the words. Set --word_column=", layout_.columns,
                 " --tag_column=1 if so, and --word_column=1 if not");
    }
  }

  bool LastColumnIsReplaced() const {
    const auto cell = [&](const SampledRow& row) { return Trimmed(row.at(layout_.columns - 1)); };
    if (layout_.known_tags.empty()) {
      return !Most([&](const SampledRow& row) { return HasSpace(cell(row)); });
    }
    // Tags of another set stay if an empty column follows them.
    return Most([&](const SampledRow& row) {
             return IsKnown(cell(row)) || IsPlaceholder(cell(row));
           }) ||
           Most([&](const SampledRow& row) {
             return EndsInTag(row) && row.cells.size() == layout_.columns;
           });
  }

  const TaggedFileOptions& options_;
  bool has_break_;
  std::vector<SampledRow> rows_;
  std::map<std::string_view, int64_t> endings_;  // How many rows end in each cell.
  std::optional<size_t> named_word_;
  std::optional<size_t> named_tag_;
  TaggedLayout layout_;
};

// Plain text may start with "#", but CoNLL-U's comments with nothing under them are no text.
bool HasOnlyComments(const Sample& sample, const TaggedFileOptions& options) {
  bool keyed = options.require_tags;
  for (const SampledRow& row : sample.hashed) {
    if (!row.line.text.starts_with("# ")) return false;
    keyed = keyed || row.line.text.find(" = ") != std::string_view::npos;
  }
  return keyed && sample.sure.empty() && options.format == TaggedFormat::kDetect;
}

void TakeSample(Lines& lines, const TaggedFileOptions& options, bool eager, Sample& sample) {
  for (size_t bytes = 0; sample.sure.size() < kSampleLines; bytes += lines.whole().size()) {
    if (bytes >= kSampleBytes && !sample.texts.empty()) return;
    if (eager && !sample.sure.empty() && !lines.Ready(kPauseMilliseconds) &&
        (sample.has_break || Guesser(sample, options).format() == TaggedFormat::kPlain)) {
      return;
    }
    const bool is_rest = lines.goes_on();
    if (!lines.NextPiece()) {
      if (sample.texts.empty()) lines.Refuse("the file has no sentences");
      if (HasOnlyComments(sample, options)) lines.Refuse("the file has only comments");
      return;
    }
    if (is_rest) continue;
    if (IsBreak(lines)) {
      sample.has_break = !sample.sure.empty();
    } else {
      const std::string& text = sample.texts.emplace_back(lines.written());
      (StartsWithHash(text) ? sample.hashed : sample.sure).push_back({{text, lines.number()}});
    }
  }
}

std::string Described(const TaggedLayout& layout) {
  if (layout.format == TaggedFormat::kPlain) return "plain text, a sentence a line";
  return Text(layout.format == TaggedFormat::kConllu ? "CoNLL-U" : "columns",
              layout.header.empty() ? "" : " under the header " + Quoted(layout.header),
              ", with words in column ", layout.word + 1, " and tags in ",
              layout.tag < layout.columns ? "column " : "a new column ", layout.tag + 1);
}

}  // namespace

bool IsBreak(const Lines& lines) {
  // Excel takes the separator from a first line such as "sep=;".
  const std::string_view line = Bare(lines.written());
  const bool is_hint = lines.number() == 1 && line.size() == 5 && line.starts_with("sep=");
  return lines.blank() || is_hint || Trimmed(line).starts_with("-DOCSTART-");
}

TaggedLayout GuessLayout(Lines& lines, const TaggedFileOptions& options, bool eager) {
  if (options.format == TaggedFormat::kPlain) return {};
  Sample sample;
  lines.LookAhead([&] { TakeSample(lines, options, eager, sample); });
  Guesser guesser(sample, options);
  TaggedLayout layout = guesser.Finish();
  LogInfo(Text(lines.input().name(), ": read as ", Described(layout)));
  if (const std::optional<size_t> column = guesser.LikelierTags()) {
    lines.input().Warn(0, "if the tags are those of column ", *column + 1, ", set --tag_column");
  }
  return layout;
}

}  // namespace lode::internal
