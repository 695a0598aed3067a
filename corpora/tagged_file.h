// Sentences with a tag for each word: CoNLL-U, column files, and plain text that is to be tagged.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lode {

// One sentence, never empty. In CoNLL-U, multiword ranges and empty nodes are not words.
struct TaggedSentence {
  std::vector<std::string> words;
  std::vector<std::string> tags;  // One for each word; none if tags were not required.
  std::vector<int64_t> lines;     // Where each word stands in its file, from 1.

  // The number of words.
  int64_t size() const { return std::ssize(words); }
};

// How a file sets out its sentences.
enum class TaggedFormat : uint8_t {
  kDetect,   // Recognised from the content.
  kConllu,   // Ten columns; the word is FORM and the tag UPOS.
  kColumns,  // A word a line, with its tag last; blank lines between sentences.
  kPlain,    // A sentence a line, with spaces between the words and no tags.
};

// What `TaggedFile::Read` expects. Messages spell these as flags: `--tag_column`.
struct TaggedFileOptions {
  // False for a file that is to be tagged: its own tags may be absent, and are not read.
  bool require_tags = true;
  TaggedFormat format = TaggedFormat::kDetect;
  // Other columns than the format's own, counted from 1: 5 is XPOS in CoNLL-U.
  int word_column = 0;
  int tag_column = 0;
  // Tags that the file may hold, such as a model's. They help to tell a column of tags from text.
  std::vector<std::string> known_tags = {};
  // A longer sentence is cut, with a warning: at its full stops, and never inside a span if that
  // can be helped. 0 is no limit.
  int64_t max_words = 0;
  // Whether a line may have a tag and no word. Its word is then the empty one.
  bool empty_words = false;
};

// A file's sentences, and enough of its text to write it again with other tags.
class TaggedFile {
 public:
  // Reads a file, or standard input for "-". It has at least one sentence. The layout is logged.
  static absl::StatusOr<TaggedFile> Read(const std::string& path,
                                         const TaggedFileOptions& options = {});
  // Hands `use` the same file in parts, whose `WithTags` join to the whole one's. A part is a few
  // thousand words, or the sentences that have arrived when a pipe pauses, and may have none. With
  // `max_words` set, memory does not grow with the file. What `use` throws passes through.
  static absl::Status ReadInParts(const std::string& path, const TaggedFileOptions& options,
                                  const std::function<void(const TaggedFile& part)>& use);

  const std::vector<TaggedSentence>& sentences() const { return sentences_; }
  // What the file was read as.
  TaggedFormat format() const { return format_; }

  // The file as UTF-8 with `tags` in its tag column, which is added if it had none. All else stays
  // as it was. Plain text becomes two columns. Throws unless each word gets one tag, which is not
  // empty and holds no tab or line end.
  std::string WithTags(const std::vector<std::vector<std::string>>& tags) const;

 private:
  class Builder;

  // The bytes of `text_` that a word's tag replaces, and the separators that must come before it.
  struct Slot {
    size_t begin;
    size_t size;
    size_t added;
    char separator;
  };

  std::vector<TaggedSentence> sentences_;
  TaggedFormat format_ = TaggedFormat::kDetect;
  std::string text_;
  std::vector<Slot> slots_;
};

}  // namespace lode
