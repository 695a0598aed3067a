#include "lode/corpora/pronunciations.h"

#include <algorithm>
#include <map>

#include "lode/data/internal/lines.h"
#include "lode/data/internal/unicode.h"

namespace lode {
namespace {

std::string_view Headword(std::string_view word) {
  const size_t open = word.rfind('(');
  const bool variant = open != std::string_view::npos && open > 0 && word.ends_with(')') &&
                       internal::IsDigits(word.substr(open + 1, word.size() - open - 2));
  return variant ? word.substr(0, open) : word;
}

std::vector<DictionaryEntry> Parse(internal::Lines& lines) {
  std::map<std::string, std::vector<std::vector<std::string>>> words;
  while (lines.Next()) {
    const std::string text = lines.text();
    internal::Fields fields = internal::SplitWords(text);
    fields.erase(std::ranges::find(fields, "#"), fields.end());
    if (fields.empty() || fields[0].starts_with(";;;")) continue;
    if (fields.size() == 1) lines.Refuse(internal::Quoted(fields[0]), " has no phones");
    words[std::string(Headword(fields[0]))].emplace_back(fields.begin() + 1, fields.end());
  }
  if (words.empty()) lines.Refuse("the file has only comments");
  std::vector<DictionaryEntry> entries;
  entries.reserve(words.size());
  for (auto& [word, pronunciations] : words) entries.push_back({word, std::move(pronunciations)});
  return entries;
}

}  // namespace

absl::StatusOr<std::vector<DictionaryEntry>> ReadPronunciations(const std::string& path) {
  return internal::ReadLinesWith(path, Parse);
}

}  // namespace lode
