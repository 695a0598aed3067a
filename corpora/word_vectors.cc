#include "lode/corpora/word_vectors.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "lode/data/internal/lines.h"
#include "lode/data/internal/unicode.h"
#include "lode/data/text.h"

namespace lode {
namespace {

using internal::Fields;
using internal::ParseNumber;
using internal::Quoted;
using internal::SplitAtAny;

// The first lines settle the width, and whether the file is text.
constexpr size_t kSampleLines = 20;
constexpr size_t kSampleBytes = 1 << 20;
constexpr size_t kMaxBinaryWordBytes = 1 << 16;

// "#" is a word too, so it starts a comment only where no number follows.
bool IsComment(const Fields& fields) {
  return fields[0].starts_with('#') && (fields.size() == 1 || !ParseNumber(fields[1]));
}

// How many numbers end a line, after a word. A lone tab ends the word.
size_t NumbersIn(std::string_view line, const Fields& fields) {
  const size_t tabbed = SplitAtAny(line.substr(0, line.find('\t'))).size();
  const size_t least = tabbed > 0 && tabbed < fields.size() ? tabbed : 1;
  size_t first = fields.size();
  while (first > least && ParseNumber(fields[first - 1])) --first;
  return fields.size() - first;
}

// "7" and "2.0" may end a name. "-0.3" and "0.25" are one value too many.
bool MayEndAWord(std::string_view field) {
  return !field.starts_with('-') && !field.starts_with("0.");
}

bool IsText(std::string_view bytes) {
  const auto is_control = [](uint8_t byte) { return byte < '\t' || (byte > '\r' && byte < ' '); };
  return std::ranges::none_of(bytes, is_control) && !internal::FaultInText(bytes);
}

class VectorParser {
 public:
  VectorParser(internal::Lines& lines, const WordVectorOptions& options)
      : lines_(lines), options_(options) {}

  WordVectors Parse() {
    TakeHeader();
    const bool binary = SampleIsBinary();
    while (words_.size() < options_.max_words && (binary ? TakeBinary() : TakeLine())) continue;
    if (rows_ == 0) lines_.Refuse("the file has no vectors");
    if (header_line_ > 0 && words_.size() < options_.max_words && stated_rows_ != rows_) {
      internal::RefuseLine(header_line_, "the header promises ", stated_rows_,
                           " vectors, but the file has ", rows_);
    }
    if (left_out_ > 0) {
      lines_.input().Warn(first_left_out_,
                          "words that are blank or not UTF-8 are left out: ", left_out_,
                          " in all, from here on");
    }
    const Tensor vectors = Tensor::From<float>(values_, {words_.size(), width_});
    return {std::move(words_), vectors};
  }

 private:
  void TakeHeader() {
    lines_.LookAhead([&] {
      do {
        if (!lines_.NextUnchecked()) return;
      } while (lines_.blank() || IsComment(SplitAtAny(lines_.written())));
      const Fields fields = SplitAtAny(lines_.written());
      if (fields.size() != 2 || !std::ranges::all_of(fields, internal::IsDigits)) return;
      if (!absl::SimpleAtoi(std::string(fields[0]), &stated_rows_) ||
          !absl::SimpleAtoi(std::string(fields[1]), &width_) || width_ == 0) {
        lines_.Refuse("the header's count or width is out of range");
      }
      header_line_ = lines_.number();
    });
    while (lines_.number() < header_line_) lines_.NextUnchecked();
  }

  // Also sets the width, if no header did, to the one that most lines have.
  bool SampleIsBinary() {
    const std::string_view sample = lines_.Ahead(kSampleBytes);
    Fields rows = SplitAtAny(sample, "\r\n");
    if (sample.size() == kSampleBytes && !rows.empty()) rows.pop_back();
    std::vector<size_t> widths;
    for (size_t i = 0; i < std::min(rows.size(), kSampleLines); ++i) {
      if (const size_t width = NumbersIn(rows[i], SplitAtAny(rows[i]))) widths.push_back(width);
    }
    if (header_line_ == 0) width_ = internal::Commonest(widths);
    width_is_seen_ = std::ranges::count(widths, width_) > 0;
    return header_line_ > 0 && !width_is_seen_ && !IsText(sample);
  }

  bool TakeLine() {
    if (!lines_.NextUnchecked()) return false;
    const std::string_view line = lines_.written();
    const Fields fields = SplitAtAny(line);
    if (lines_.blank()) return true;
    size_t count = NumbersIn(line, fields);
    if (count != width_ && IsComment(fields)) return true;
    if (count == 0) RefuseWithoutNumbers(fields);
    if (width_ == 0) width_ = count;
    if (count + 1 == width_ && fields.size() == width_ && line[0] == ' ' &&
        ParseNumber(fields[0])) {
      Add("", lines_.number());  // The word was a space.
      return true;
    }
    const size_t first = fields.size() - std::min(count, width_);
    if (count > width_ && width_is_seen_ && MayEndAWord(fields[first - 1])) count = width_;
    const std::string_view word = internal::Spanning(fields[0], fields[fields.size() - count - 1]);
    if (count != width_) {
      lines_.Refuse(Quoted(word), " has ", count, " numbers, but the ",
                    header_line_ > 0 ? "header says " : "usual vector has ", width_);
    }
    row_.clear();
    for (const std::string_view field : absl::MakeSpan(fields).subspan(first)) {
      const double value = *ParseNumber(field);
      if (!(std::abs(value) <= FLT_MAX)) {
        lines_.Refuse(Quoted(field), " in the vector of ", Quoted(word), " is not a finite number");
      }
      row_.push_back(static_cast<float>(value));
    }
    Add(word, lines_.number());
    return true;
  }

  [[noreturn]] void RefuseWithoutNumbers(const Fields& fields) const {
    if (fields.size() > 1 && ParseNumber(fields[1])) {
      lines_.Refuse(Quoted(fields.back()), " in the vector of ", Quoted(fields[0]),
                    " is not a number");
    }
    lines_.Refuse("no numbers follow the word in ", Quoted(lines_.written()));
  }

  // A word, a space and float32 values. word2vec puts a line end after them, and gensim does not.
  bool TakeBinary() {
    const auto refuse = [&](const auto&... parts) {
      internal::Refuse("binary vector ", rows_ + 1, ": ", parts...);
    };
    while (lines_.Ahead(1) == "\n") lines_.Skip(1);
    if (lines_.Ahead(1).empty()) return false;
    if (width_ > internal::kMaxLineBytes / sizeof(float)) {
      refuse("it is longer than the limit of ", internal::kMaxLineBytes, " bytes");
    }
    const size_t bytes = width_ * sizeof(float);
    const std::string_view record = lines_.Ahead(kMaxBinaryWordBytes + bytes);
    const std::string_view word = record.substr(0, record.find(' '));
    if (word.size() + 1 + bytes > record.size()) refuse("the file is cut short or damaged");
    row_.resize(width_);
    std::memcpy(row_.data(), word.data() + word.size() + 1, bytes);
    if (!std::ranges::all_of(row_, [](float value) { return std::isfinite(value); })) {
      refuse("a number of ", Quoted(word), " is not finite");
    }
    Add(word, header_line_ + rows_ + 1);
    lines_.Skip(word.size() + 1 + bytes);
    return true;
  }

  // word2vec cuts long words at a byte, which may be inside a character.
  void Add(std::string_view written, int64_t line) {
    ++rows_;
    if (written.empty() || internal::FaultInText(written)) {
      if (left_out_++ == 0) first_left_out_ = line;
      return;
    }
    const std::string word = Composed(written);
    if (words_.Find(word) || (options_.keep && !options_.keep(word))) return;
    words_.Add(word);
    values_.insert(values_.end(), row_.begin(), row_.end());
  }

  internal::Lines& lines_;
  const WordVectorOptions& options_;
  Vocabulary words_;
  std::vector<float> values_;
  std::vector<float> row_;
  size_t width_ = 0;
  bool width_is_seen_ = false;  // Some line of the sample has just that many numbers.
  int64_t rows_ = 0;
  int64_t stated_rows_ = 0;
  int64_t header_line_ = 0;
  int64_t left_out_ = 0;
  int64_t first_left_out_ = 0;
};

}  // namespace

absl::StatusOr<WordVectors> ReadWordVectors(const std::string& path,
                                            const WordVectorOptions& options) {
  internal::Require(options.max_words > 0, "ReadWordVectors", "max_words ", options.max_words,
                    " is not positive");
  return internal::ReadLinesWith(
      path, [&](internal::Lines& lines) { return VectorParser(lines, options).Parse(); });
}

}  // namespace lode
