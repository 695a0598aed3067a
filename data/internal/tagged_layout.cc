#include "lode/data/internal/tagged_layout.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "lode/data/input.h"
#include "lode/data/text.h"

namespace lode::internal {
namespace {

constexpr size_t kConlluColumns = 10;

bool HasTab(std::string_view text) { return text.find('\t') != std::string_view::npos; }

// Tabs separate if there are any, so that a form may hold spaces. Empty cells are left out.
Fields SplitColumns(std::string_view text) {
  Fields fields;
  for (const std::string_view cell : SplitAtAny(text, HasTab(text) ? "\t" : kAsciiSpace)) {
    const size_t first = cell.find_first_not_of(' ');
    if (first == std::string_view::npos) continue;
    fields.push_back(cell.substr(first, cell.find_last_not_of(' ') + 1 - first));
  }
  while (fields.size() > 1 && Trimmed(fields.back()).empty()) fields.pop_back();
  return fields;
}

bool StartsWithHash(const TaggedLine& line) { return Trimmed(line.text).starts_with('#'); }

// The lines to judge a file by: those that cannot be comments, if there are any.
std::vector<TaggedLine> Evidence(absl::Span<const TaggedLine> lines) {
  std::vector<TaggedLine> sure(lines.begin(), lines.end());
  if (!std::ranges::all_of(lines, StartsWithHash)) std::erase_if(sure, StartsWithHash);
  return sure;
}

// The share of `lines` whose fields pass `test`.
template <class Test>
double Share(absl::Span<const TaggedLine> lines, const Test& test) {
  double passed = 0;
  for (const TaggedLine& line : lines) passed += test(line, SplitColumns(line.text)) ? 1 : 0;
  return passed / static_cast<double>(lines.size());
}

double ShareWithTabs(absl::Span<const TaggedLine> lines) {
  return Share(lines, [](const TaggedLine& line, const Fields&) { return HasTab(line.text); });
}

// In a tie, the one that got there first.
size_t CommonestWidth(absl::Span<const TaggedLine> lines) {
  std::map<size_t, int64_t> counts;
  size_t best = 0;
  for (const TaggedLine& line : lines) {
    const size_t width = SplitColumns(line.text).size();
    const int64_t count = ++counts[width];
    if (count > counts[best]) best = width;
  }
  return best;
}

bool IsId(std::string_view field) { return IsDigits(field) || IsRangeOrEmptyNode(field); }
bool IsHead(std::string_view field) { return IsDigits(field) || field == "_"; }

// Punctuation is a tag in some sets, but it ends sentences too, so it shows nothing.
bool HasLetter(std::string_view text) {
  return std::ranges::any_of(text, [](uint8_t c) { return absl::ascii_isalpha(c) || c >= 0xC3; });
}

// Like "NOUN", "O" or "B-person".
bool LooksLikeTag(std::string_view field) {
  const std::string_view stem = field.substr(0, field.find('-'));
  return std::ranges::any_of(stem, absl::ascii_isupper) &&
         std::ranges::none_of(stem, absl::ascii_islower);
}

// Numbered lines count even with columns missing, so that the fault is reported as such.
bool LooksLikeConllu(absl::Span<const TaggedLine> lines, const TaggedFileOptions& options) {
  const std::string_view first = SplitColumns(lines[0].text)[0];
  const bool counts_from_one = first == "1" || IsRangeOrEmptyNode(first);
  return Share(lines, [&](const TaggedLine& line, const Fields& fields) {
           if (fields.size() < 3 || !IsId(fields[0])) return false;
           if (fields.size() >= 8 && (IsHead(fields[6]) || IsHead(fields.back()))) return true;
           return counts_from_one && options.word_column == 0 &&
                  (options.require_tags || HasTab(line.text));
         }) > 0.5;
}

// For lines that have no tabs.
bool LooksLikeColumns(absl::Span<const TaggedLine> lines, const TaggedFileOptions& options) {
  const size_t width = CommonestWidth(lines);
  const double regular =
      Share(lines, [&](const TaggedLine&, const Fields& fields) { return fields.size() == width; });
  if (width == 1) {
    const bool breaks = std::ranges::any_of(lines.subspan(1), &TaggedLine::after_break);
    return regular == 1 || (breaks && regular >= 0.75) || options.require_tags;
  }
  const std::set<std::string_view> known(options.known_tags.begin(), options.known_tags.end());
  const double tagged = Share(lines, [&](const TaggedLine&, const Fields& fields) {
    const std::string_view last = fields.back();
    return known.contains(last) ? HasLetter(last) : lines.size() > 1 && LooksLikeTag(last);
  });
  if (!options.require_tags) return tagged >= 0.5 && regular >= 0.5;
  // A few lines of plain text may be equally long by chance.
  return tagged >= 0.5 || (regular > 0.5 && (width == 2 || lines.size() > width));
}

// Spaces separate, and FORM holds some. Where it ends shows only if LEMMA is blank or repeats it.
void JoinSpacedForm(Fields& fields) {
  const size_t words = fields.size() - (kConlluColumns - 2);
  const size_t in_form = fields[words] == "_" ? words - 1 : words / 2;
  const std::string_view form = Spanning(fields[1], fields[in_form]);
  const std::string_view lemma = Spanning(fields[in_form + 1], fields[words]);
  if (!IsHead(fields[fields.size() - 4])) return;
  if (lemma != "_" && Lowercase(form) != Lowercase(lemma)) return;
  fields.erase(fields.begin() + 3, fields.begin() + 1 + std::ssize(fields) - 8);
  fields[1] = form;
  fields[2] = lemma;
}

}  // namespace

TaggedFormat DetectFormat(absl::Span<const TaggedLine> lines, const TaggedFileOptions& options) {
  const std::vector<TaggedLine> sure = Evidence(lines);
  if (LooksLikeConllu(sure, options)) return TaggedFormat::kConllu;
  const double tabbed =
      Share(sure, [](const TaggedLine& line, const Fields&) { return HasTab(Trimmed(line.text)); });
  const bool columns = options.word_column > 0 || tabbed >= 0.5 || LooksLikeColumns(sure, options);
  return columns ? TaggedFormat::kColumns : TaggedFormat::kPlain;
}

bool IsRangeOrEmptyNode(std::string_view id) {
  const size_t mark = id.find_first_of("-.");
  return mark != std::string_view::npos && IsDigits(id.substr(0, mark)) &&
         IsDigits(id.substr(mark + 1));
}

Fields ConlluFields(const TaggedLine& line) {
  const bool tabs = HasTab(Trimmed(line.text));
  Fields fields = tabs ? SplitColumns(line.text) : SplitAtAny(Trimmed(line.text));
  if (!tabs && fields.size() > kConlluColumns) JoinSpacedForm(fields);
  if (fields.size() == kConlluColumns) return fields;
  // Tabs and spaces are mixed.
  const Fields words = SplitAtAny(line.text);
  const bool few_tabs = std::cmp_less(std::ranges::count(line.text, '\t'), kConlluColumns - 1);
  if (few_tabs && words.size() == kConlluColumns && IsHead(words[6])) return words;
  RefuseLine(line.number, "CoNLL-U has 10 columns, but this line has ", fields.size(),
             fields.size() < kConlluColumns ? ": a column is missing or a cell is empty"
             : tabs                         ? ""
                                            : "; where a form holds spaces, use tabs between them");
}

ColumnLayout::ColumnLayout(absl::Span<const TaggedLine> lines) {
  const std::vector<TaggedLine> sure = Evidence(lines);
  columns_ = CommonestWidth(sure);
  tabs_ = ShareWithTabs(sure) > 0.5;
  for (const TaggedLine& line : sure) {
    const Fields fields = SplitColumns(line.text);
    if (fields.size() == columns_ && HasTab(line.text) == tabs_) tags_.insert(fields.back());
  }
}

bool ColumnLayout::IsSeenTag(std::string_view field) const { return tags_.contains(field); }

// "#" and "#topic" are words too.
bool ColumnLayout::IsComment(const TaggedLine& line, const Fields& fields, bool in_sentence) const {
  if (!StartsWithHash(line)) return false;
  const bool marked = Trimmed(line.text).starts_with("# ");
  if (fields.size() != columns_) return marked || (!in_sentence && !HasTab(line.text));
  if (!marked || HasTab(line.text) || in_sentence) return false;
  const std::string_view last = fields.back();
  return !IsSeenTag(last) && !LooksLikeTag(last) && last != "#";
}

std::optional<Fields> ColumnLayout::Split(const TaggedLine& line, bool in_sentence) const {
  Fields fields = SplitColumns(line.text);
  if (IsComment(line, fields, in_sentence)) return std::nullopt;
  const bool spaced = !HasTab(line.text);
  const std::string_view last = fields.back();
  if (spaced && fields.size() > columns_) {
    // The form holds spaces, if the line ends in a tag and the form does not.
    const int64_t extra = std::ssize(fields) - static_cast<int64_t>(columns_);
    const bool tagged = HasLetter(last) && (IsSeenTag(last) || LooksLikeTag(last));
    if (columns_ == 1 ? !tagged : tagged && !IsSeenTag(fields[extra])) {
      fields[extra] = Spanning(fields[0], fields[extra]);
      fields.erase(fields.begin(), fields.begin() + extra);
    }
  }
  if (fields.size() != columns_) {
    RefuseLine(line.number, Quoted(line.text), " has ", fields.size(),
               fields.size() == 1 ? " column" : " columns", ", but most lines have ", columns_,
               fields.size() < columns_ ? ": a column is missing or a cell is empty" : "");
  }
  if (spaced && tabs_ && columns_ > 1 && !IsSeenTag(last) && !LooksLikeTag(last)) {
    RefuseLine(line.number, Quoted(line.text),
               " is ambiguous: it has no tab, and may be a form with spaces whose tag is missing");
  }
  return fields;
}

}  // namespace lode::internal
