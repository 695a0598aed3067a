// Text files and Unicode.
//
// Every reader of text takes UTF-8, or UTF-16 with a byte-order mark, with any kind of line end and
// packed by gzip or not, and gives UTF-8 with composed accents (NFC). Its errors name the file, the
// line and the cause, and a file with nothing in it is an error.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lode {

// A file's text, with "\n" after each line.
absl::StatusOr<std::string> ReadText(const std::string& path);

// The lines that are not blank, each cut as by `Words`.
absl::StatusOr<std::vector<std::vector<std::string>>> ReadSentences(const std::string& path);

// The pieces between runs of ASCII white space. Other spaces, such as the no-break one, stay
// inside a word, unless they are the only kind in the text.
std::vector<std::string> Words(std::string_view text);

// The code points, each as a string. This and the two below throw `Error` for bad UTF-8.
std::vector<std::string> Characters(std::string_view text);

// Each letter's lower case, in any script and whatever the locale.
std::string Lowercase(std::string_view text);

// The same text with composed accents (NFC), for text that did not come through a reader.
std::string Composed(std::string_view text);

}  // namespace lode
