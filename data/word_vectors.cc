#include "lode/data/word_vectors.h"

#include <cfloat>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "lode/data/internal/lines.h"
#include "lode/data/internal/unicode.h"

namespace lode {
namespace {

using internal::Fields;
using internal::ParseNumber;
using internal::Quoted;

// "#" is a word too, so it starts a comment only where no number follows.
bool IsComment(const Fields& fields) {
  return fields[0].starts_with('#') && (fields.size() == 1 || !ParseNumber(fields[1]));
}

class VectorParser {
 public:
  VectorParser(internal::Lines& lines, const WordVectorOptions& options)
      : lines_(lines), options_(options) {}

  WordVectors Parse() {
    while (lines_.Next()) {
      if (lines_.blank()) continue;
      const std::string text = lines_.text();
      const Fields fields = internal::SplitAtAny(text);
      if (IsComment(fields) || (width_ == 0 && TakeHeader(fields))) continue;
      AddRow(text, fields);
      if (words_.size() == options_.max_words) return Result();
    }
    if (rows_ == 0) lines_.Refuse("the file has no vectors");
    if (header_line_ > 0 && stated_rows_ != rows_) {
      internal::RefuseLine(header_line_, "the header promises ", stated_rows_,
                           " vectors, but the file has ", rows_);
    }
    return Result();
  }

 private:
  bool TakeHeader(const Fields& fields) {
    if (fields.size() != 2 || !internal::IsDigits(fields[0]) || !internal::IsDigits(fields[1])) {
      return false;
    }
    if (!absl::SimpleAtoi(std::string(fields[0]), &stated_rows_) ||
        !absl::SimpleAtoi(std::string(fields[1]), &width_) || width_ == 0) {
      lines_.Refuse("the header's count or width is out of range");
    }
    header_line_ = lines_.number();
    return true;
  }

  // How many fields the word takes. A lone tab ends it; otherwise the first number after it does.
  static size_t FieldsInWord(std::string_view text, const Fields& fields) {
    const std::string_view before = text.substr(0, text.find('\t'));
    const size_t tabbed = internal::SplitAtAny(before).size();
    size_t count = 1;
    while (count < fields.size() && !ParseNumber(fields[count])) ++count;
    return tabbed > count && tabbed < fields.size() ? tabbed : count;
  }

  void AddRow(std::string_view text, const Fields& fields) {
    const size_t first = FieldsInWord(text, fields);
    if (first == fields.size()) lines_.Refuse("no numbers follow the word in ", Quoted(text));
    const std::string_view word = internal::Spanning(fields[0], fields[first - 1]);
    const size_t start = values_.size();
    for (const std::string_view field : absl::MakeSpan(fields).subspan(first)) {
      const std::optional<double> value = ParseNumber(field);
      if (!value || !(std::abs(*value) <= FLT_MAX)) {
        lines_.Refuse(Quoted(field), " in the vector of ", Quoted(word), " is not a finite number");
      }
      values_.push_back(static_cast<float>(*value));
    }
    const size_t count = fields.size() - first;
    if (width_ == 0) width_ = count;
    if (count != width_) {
      lines_.Refuse(Quoted(word), " has ", count, " numbers, but the ",
                    header_line_ > 0 ? "header says " : "first vector has ", width_);
    }
    ++rows_;
    if (words_.Find(word) || (options_.keep && !options_.keep(word))) {
      values_.resize(start);
    } else {
      words_.Add(word);
    }
  }

  WordVectors Result() {
    const Tensor vectors = Tensor::From<float>(values_, {words_.size(), width_});
    return {std::move(words_), vectors};
  }

  internal::Lines& lines_;
  const WordVectorOptions& options_;
  Vocabulary words_;
  std::vector<float> values_;
  size_t width_ = 0;
  int64_t rows_ = 0;
  int64_t stated_rows_ = 0;
  int64_t header_line_ = 0;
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
