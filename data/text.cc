#include "lode/data/text.h"

#include "lode/data/internal/lines.h"
#include "lode/data/internal/unicode.h"

namespace lode {

absl::StatusOr<std::string> ReadText(const std::string& path) {
  return internal::ReadLinesWith(path, [](internal::Lines& lines) {
    std::string text;
    while (lines.Next()) text += lines.text() + '\n';
    return text;
  });
}

absl::StatusOr<std::vector<std::vector<std::string>>> ReadSentences(const std::string& path) {
  return internal::ReadLinesWith(path, [](internal::Lines& lines) {
    std::vector<std::vector<std::string>> sentences;
    while (lines.Next()) {
      if (!lines.blank()) sentences.push_back(Words(lines.text()));
    }
    return sentences;
  });
}

std::vector<std::string> Words(std::string_view text) {
  const internal::Fields words = internal::SplitWords(text);
  return {words.begin(), words.end()};
}

}  // namespace lode
