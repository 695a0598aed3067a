#include "lode/data/tagged_file.h"

#include <algorithm>
#include <utility>

#include "lode/data/internal/lines.h"
#include "lode/data/internal/tagged_layout.h"
#include "lode/data/text.h"

namespace lode {

using internal::Fields;
using internal::Quoted;
using internal::RefuseLine;
using internal::Require;
using internal::TaggedLine;

class TaggedFile::Builder {
 public:
  explicit Builder(const TaggedFileOptions& options) : options_(options) {}

  TaggedFile Build(internal::Lines& source) {
    const std::vector<TaggedLine> lines = KeepText(source);
    if (!lines.empty()) {
      const bool detect = options_.format == TaggedFormat::kDetect;
      file_.format_ = detect ? DetectFormat(lines, options_) : options_.format;
      if (detect && AreAllComments(lines)) source.Refuse("the file has only comments");
      if (file_.format_ == TaggedFormat::kConllu) ReadConllu(lines);
      if (file_.format_ == TaggedFormat::kColumns) ReadColumns(lines);
      if (file_.format_ == TaggedFormat::kPlain) ReadPlain(lines);
    }
    if (file_.sentences_.empty()) source.Refuse("the file has no sentences");
    return std::move(file_);
  }

 private:
  // The lines refer to the file's own copy of the text.
  std::vector<TaggedLine> KeepText(internal::Lines& source) {
    std::vector<TaggedLine> lines;
    std::vector<Slot> places;
    bool after_break = true;
    while (source.Next()) {
      const std::string_view text = source.written();
      if (source.blank() || internal::Trimmed(text).starts_with("-DOCSTART-")) {
        after_break = true;
      } else {
        lines.push_back({{}, source.number(), std::exchange(after_break, false)});
        places.push_back({file_.text_.size() + (text.data() - source.whole().data()), text.size()});
      }
      file_.text_ += source.whole();
    }
    for (size_t i = 0; i < lines.size(); ++i) {
      lines[i].text = std::string_view(file_.text_).substr(places[i].begin, places[i].size);
    }
    return lines;
  }

  // Plain text may start with "#", but CoNLL-U's comments with nothing under them are no text.
  bool AreAllComments(absl::Span<const TaggedLine> lines) const {
    bool keyed = options_.require_tags;
    for (const TaggedLine& line : lines) {
      if (!line.text.starts_with("# ")) return false;
      keyed = keyed || line.text.find(" = ") != std::string_view::npos;
    }
    return keyed;
  }

  // The IDs say where sentences start, so a stray blank line or a missing one does no harm.
  void ReadConllu(absl::Span<const TaggedLine> lines) {
    int64_t previous = 0;
    for (const TaggedLine& line : lines) {
      if (internal::Trimmed(line.text).starts_with('#')) continue;
      const Fields fields = ConlluFields(line);
      if (internal::IsRangeOrEmptyNode(fields[0])) continue;
      if (fields[0] == "1") previous = 0;
      if (fields[0] != std::to_string(++previous)) {
        RefuseLine(line.number, "the ID is ", Quoted(fields[0]), ", but word ", previous,
                   " comes next");
      }
      AddWord(line, fields, Column(options_.word_column, 2), Column(options_.tag_column, 4),
              previous == 1);
    }
  }

  void ReadColumns(absl::Span<const TaggedLine> lines) {
    const internal::ColumnLayout layout(lines);
    const size_t word = Column(options_.word_column, 1);
    const size_t tag = Column(options_.tag_column, std::max(layout.columns(), word + 2));
    bool in_sentence = false;
    for (const TaggedLine& line : lines) {
      in_sentence = in_sentence && !line.after_break;
      if (const std::optional<Fields> fields = layout.Split(line, in_sentence)) {
        AddWord(line, *fields, word, tag, !std::exchange(in_sentence, true));
      }
    }
  }

  void ReadPlain(absl::Span<const TaggedLine> lines) {
    if (options_.require_tags) {
      RefuseLine(lines[0].number, "this is plain text with no tags, not CoNLL-U or columns");
    }
    std::string columns;
    for (const TaggedLine& line : lines) {
      TaggedSentence& sentence = file_.sentences_.emplace_back();
      for (const std::string_view word : internal::SplitWords(line.text)) {
        sentence.words.push_back(Composed(word));
        sentence.lines.push_back(line.number);
        columns += word;
        file_.slots_.push_back({columns.size(), 0});
        columns += '\n';
      }
      columns += '\n';
    }
    file_.text_ = std::move(columns);
  }

  // From 0.
  static size_t Column(size_t chosen, size_t usual) { return (chosen > 0 ? chosen : usual) - 1; }

  void AddWord(const TaggedLine& line, const Fields& fields, size_t word, size_t tag,
               bool starts_sentence) {
    if (word >= fields.size()) RefuseLine(line.number, "there is no column ", word + 1);
    if (tag == word) RefuseLine(line.number, "column ", tag + 1, " cannot be both word and tag");
    const bool has_column = tag < fields.size();
    const std::string_view old =
        has_column ? internal::Trimmed(fields[tag]) : fields.back().substr(fields.back().size());
    TaggedSentence& sentence =
        starts_sentence ? file_.sentences_.emplace_back() : file_.sentences_.back();
    sentence.words.push_back(Composed(fields[word]));
    sentence.lines.push_back(line.number);
    const std::string_view slot = has_column ? fields[tag] : old;
    file_.slots_.push_back({static_cast<size_t>(slot.data() - file_.text_.data()), slot.size()});
    if (!options_.require_tags) return;
    if (old.empty() || (old == "_" && file_.format_ == TaggedFormat::kConllu)) {
      RefuseLine(line.number, Quoted(fields[word]), " has no tag: column ", tag + 1, " is ",
                 has_column ? "blank" : "missing");
    }
    sentence.tags.push_back(Composed(old));
  }

  const TaggedFileOptions& options_;
  TaggedFile file_;
};

absl::StatusOr<TaggedFile> TaggedFile::Read(const std::string& path,
                                            const TaggedFileOptions& options) {
  Require(options.word_column >= 0 && options.tag_column >= 0, "TaggedFile::Read",
          "columns count from 1, but word_column is ", options.word_column, " and tag_column ",
          options.tag_column);
  return internal::ReadLinesWith(
      path, [&](internal::Lines& lines) { return Builder(options).Build(lines); });
}

std::string TaggedFile::WithTags(const std::vector<std::vector<std::string>>& tags) const {
  constexpr std::string_view kWho = "TaggedFile::WithTags";
  Require(tags.size() == sentences_.size(), kWho, "the file has ", sentences_.size(),
          " sentences, but there are tags for ", tags.size());
  std::string text;
  size_t copied = 0;
  auto slot = slots_.begin();
  for (size_t i = 0; i < tags.size(); ++i) {
    Require(std::ssize(tags[i]) == sentences_[i].size(), kWho, "sentence ", i, " has ",
            sentences_[i].size(), " words, but ", tags[i].size(), " tags");
    for (const std::string& tag : tags[i]) {
      Require(!tag.empty() && tag.find_first_of("\t\r\n") == std::string::npos, kWho,
              "a tag of sentence ", i, " is empty, or holds a tab or a line end");
      text.append(text_, copied, slot->begin - copied);
      if (slot->size == 0) text += '\t';
      text += tag;
      copied = slot->begin + slot->size;
      ++slot;
    }
  }
  return text.append(text_, copied);
}

}  // namespace lode
