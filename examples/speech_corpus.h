// The recordings and transcripts of a folder.
#pragma once

#include <string>
#include <vector>

namespace lode::speech {

struct Utterance {
  std::string path;
  std::vector<std::string> words;  // As `SpokenWords` gives them.
  std::string source;              // The file and line that named it.
};

// The words of a transcript, without the punctuation around them. A hyphen or a dash parts two
// words.
std::vector<std::string> SpokenWords(const std::string& transcript);

// The `split`, "train" or "test", of a folder in either layout. Throws with the file and the line.
//
// - As CMU's AN4: etc/*_train.fileids names files under wav/, and etc/*_train.transcription has a
//   line for each.
// - A list, train.tsv or train.txt: on each line a path, from the folder unless it is absolute, and
//   then the words. A path that has spaces needs a tab after it.
std::vector<Utterance> ReadCorpus(const std::string& folder, const std::string& split);

}  // namespace lode::speech
