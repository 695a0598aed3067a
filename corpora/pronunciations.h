// Pronouncing dictionaries in the manner of CMUdict.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lode {

// A headword and each way to say it, as phones, in the file's order.
struct DictionaryEntry {
  std::string word;
  std::vector<std::vector<std::string>> pronunciations;
};

// Reads lines such as "read R EH D" and "read(2) R IY D", a variant of it. ";;;" and a "#" that
// stands alone start comments. The result has each headword once, sorted by its bytes.
absl::StatusOr<std::vector<DictionaryEntry>> ReadPronunciations(const std::string& path);

}  // namespace lode
