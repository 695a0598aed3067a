#include "lode/corpora/tagged_file.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_replace.h"
#include "lode/corpora/internal/tagged_rows.h"
#include "lode/data/internal/unicode.h"
#include "lode/data/text.h"

namespace lode {

using internal::Lines;
using internal::Require;

namespace {

// A part holds about this much, which is a few batches.
constexpr size_t kPartWords = 4000;
constexpr size_t kPartBytes = 1 << 18;

bool EndsSentence(std::string_view word) {
  return word == "." || word == "!" || word == "?" || word == "\u3002" || word == "\u0964";
}

// Like "I-person", "E_person" or "person-I".
bool IsInsideSpan(std::string_view tag) {
  const internal::Fields parts = internal::SplitAtAny(tag, "-_");
  const auto inner = [](std::string_view part) {
    return part == "I" || part == "M" || part == "E" || part == "L";
  };
  return !parts.empty() && (inner(parts.front()) || inner(parts.back()));
}

void RequireValid(std::string_view who, const TaggedFileOptions& options) {
  Require(options.word_column >= 0 && options.tag_column >= 0, who,
          "columns count from 1, but word_column is ", options.word_column, " and tag_column ",
          options.tag_column);
  Require(options.max_words >= 0, who, "max_words ", options.max_words, " is negative");
}

}  // namespace

// Gathers words into sentences, and sentences into parts.
class TaggedFile::Builder {
 public:
  Builder(Lines& lines, const TaggedFileOptions& options, bool in_parts)
      : lines_(lines),
        options_(options),
        in_parts_(in_parts),
        layout_(GuessLayout(lines, options, in_parts)),
        rows_(layout_, options) {}

  void Run(absl::FunctionRef<void(TaggedFile)> use) {
    const bool plain = layout_.format == TaggedFormat::kPlain;
    while (plain ? lines_.NextPiece() : lines_.Next()) {
      const bool is_break = !in_line_ && IsBreak(lines_);
      if (plain) {
        TakePlain(is_break);
      } else {
        TakeRow(is_break);
      }
      if (!in_parts_) continue;
      const bool paused = !lines_.Ready(0);
      if (paused && is_break) EndSentence();
      if (paused || part_.slots_.size() >= kPartWords || part_.text_.size() >= kPartBytes) {
        if (TaggedFile part = TakePart(); !part.text_.empty()) use(std::move(part));
      }
    }
    if (in_line_) part_.text_ += '\n';
    EndSentence();
    if (!any_words_) lines_.Refuse("the file has no sentences");
    if (options_.require_tags && !any_tags_) {
      lines_.Refuse("the file has no tags: column ", layout_.tag + 1,
                    " is \"_\" throughout. For another column, set --tag_column");
    }
    if (!part_.text_.empty()) use(TakePart());
  }

 private:
  // A word whose sentence has not ended yet.
  struct Word {
    std::string word;
    std::string tag;
    int64_t line;
    size_t line_begin;  // In the part's text.
    Slot slot;
  };

  void TakePlain(bool is_break) {
    if (is_break) return;
    if (options_.require_tags) {
      lines_.Refuse("this is plain text with no tags. If it has columns, set --format=columns");
    }
    for (const std::string_view word : internal::SplitWords(lines_.written())) {
      const size_t begin = part_.text_.size();
      part_.text_.append(word) += '\n';
      Add({Composed(word), "", lines_.number(), begin, {begin + word.size(), 0, 1, '\t'}});
    }
    in_line_ = lines_.goes_on();
    if (in_line_) return;
    part_.text_ += '\n';
    EndSentence();
  }

  void TakeRow(bool is_break) {
    const size_t begin = part_.text_.size();
    part_.text_ += lines_.whole();
    if (is_break) {
      rows_.Break();
      if (layout_.format == TaggedFormat::kColumns) EndSentence();
    } else if (auto row = rows_.Read({lines_.written(), lines_.number()})) {
      if (row->starts_sentence) EndSentence();
      const size_t offset = row->slot.data() - lines_.whole().data();
      Add({std::move(row->word),
           std::move(row->tag),
           lines_.number(),
           begin,
           {begin + offset, row->slot.size(), row->added, row->separator}});
    }
  }

  void Add(Word word) {
    any_words_ = true;
    any_tags_ = any_tags_ || word.tag != "_" || layout_.format != TaggedFormat::kConllu;
    open_.push_back(std::move(word));
    if (options_.max_words == 0 || std::ssize(open_) <= options_.max_words) return;
    if (!std::exchange(warned_, true)) {
      lines_.input().Warn(open_[0].line, "this sentence has more than ", options_.max_words,
                          " words, so it and any others like it are cut. Are the breaks between "
                          "sentences missing? If not, set --max_words");
    }
    too_long_ = true;
    CutAtFullStops();
    if (std::ssize(open_) <= options_.max_words) return;
    size_t count = options_.max_words;
    while (count > 0 && IsInsideSpan(open_[count].tag)) --count;
    Close(count > 0 ? count : options_.max_words);
  }

  void CutAtFullStops() {
    for (size_t count = 1; count < open_.size(); ++count) {
      const Word& next = open_[count];
      if (EndsSentence(open_[count - 1].word) && !EndsSentence(next.word) &&
          !IsInsideSpan(next.tag)) {
        Close(std::exchange(count, 0));
      }
    }
  }

  void EndSentence() {
    if (std::exchange(too_long_, false)) CutAtFullStops();
    if (!open_.empty()) Close(open_.size());
  }

  // Makes a sentence of the first open words.
  void Close(size_t count) {
    TaggedSentence& sentence = part_.sentences_.emplace_back();
    for (Word& word : absl::MakeSpan(open_).first(count)) {
      sentence.words.push_back(std::move(word.word));
      if (options_.require_tags) sentence.tags.push_back(std::move(word.tag));
      sentence.lines.push_back(word.line);
      part_.slots_.push_back(word.slot);
    }
    open_.erase(open_.begin(), open_.begin() + static_cast<int64_t>(count));
  }

  // All up to the line of the first open word.
  TaggedFile TakePart() {
    const size_t end = open_.empty() ? part_.text_.size() : open_[0].line_begin;
    if (end == 0) return {};
    TaggedFile part = std::exchange(part_, {});
    part.format_ = layout_.format;
    part_.text_ = part.text_.substr(end);
    part.text_.resize(end);
    for (Word& word : open_) {
      word.line_begin -= end;
      word.slot.begin -= end;
    }
    return part;
  }

  Lines& lines_;
  const TaggedFileOptions& options_;
  bool in_parts_;
  internal::TaggedLayout layout_;
  internal::RowReader rows_;
  TaggedFile part_;
  std::vector<Word> open_;
  bool in_line_ = false;   // A long line of plain text has begun.
  bool too_long_ = false;  // The open words are the rest of a sentence that was cut.
  bool warned_ = false;
  bool any_words_ = false;
  bool any_tags_ = false;
};

absl::StatusOr<TaggedFile> TaggedFile::Read(const std::string& path,
                                            const TaggedFileOptions& options) {
  RequireValid("TaggedFile::Read", options);
  return internal::ReadLinesWith(path, [&](Lines& lines) {
    TaggedFile file;
    Builder(lines, options, false).Run([&](TaggedFile whole) { file = std::move(whole); });
    return file;
  });
}

absl::Status TaggedFile::ReadInParts(const std::string& path, const TaggedFileOptions& options,
                                     const std::function<void(const TaggedFile&)>& use) {
  RequireValid("TaggedFile::ReadInParts", options);
  // What `use` throws is no fault of the file's, so it is carried past the guard.
  struct Thrown {
    std::exception_ptr error;
  };
  const internal::Location source = internal::Location::File(path);
  try {
    return internal::Guard(source.name, [&] {
      internal::Input input(source);
      Lines lines(input);
      Builder(lines, options, true).Run([&](const TaggedFile& part) {
        try {
          use(part);
        } catch (...) {
          throw Thrown{std::current_exception()};
        }
      });
    });
  } catch (const Thrown& thrown) {
    std::rethrow_exception(thrown.error);
  }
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
      text.append(text_, copied, slot->begin - copied).append(slot->added, slot->separator);
      const std::string_view old = std::string_view(text_).substr(slot->begin, slot->size);
      const bool quoted = internal::Bare(old) != old ||
                          (internal::IsCommaOrSemicolon(slot->separator) &&
                           tag.find_first_of({slot->separator, '"'}) != std::string::npos);
      text += quoted ? '"' + absl::StrReplaceAll(tag, {{"\"", "\"\""}}) + '"' : tag;
      copied = slot->begin + slot->size;
      ++slot;
    }
  }
  return text.append(text_, copied);
}

}  // namespace lode
