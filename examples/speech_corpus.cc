#include "examples/speech_corpus.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lode/lode.h"
#include "lode/train/program.h"

namespace lode::speech {
namespace {

using std::filesystem::path;

struct Line {
  std::string text;
  std::string source;
};

// Those that are not blank, without the space around them.
std::vector<Line> LinesOf(const path& file) {
  std::vector<Line> lines;
  int64_t number = 0;
  for (const absl::string_view line : absl::StrSplit(OrExit(ReadText(file)), '\n')) {
    ++number;
    const std::string text(absl::StripAsciiWhitespace(line));
    if (!text.empty()) lines.push_back({text, absl::StrCat(file.string(), ":", number)});
  }
  return lines;
}

utf8proc_category_t CategoryOf(const std::string& character) {
  utf8proc_int32_t code = 0;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(character.data()), std::ssize(character),
                   &code);
  return utf8proc_category(code);
}

// Unicode counts a few signs as punctuation that are read aloud.
bool IsSilent(const std::string& character) {
  const utf8proc_category_t category = CategoryOf(character);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO &&
         !absl::StrContains("%&@#", character);
}

std::vector<Utterance> ReadList(const path& list) {
  std::vector<Utterance> corpus;
  const std::vector<Line> lines = LinesOf(list);
  corpus.reserve(lines.size());
  for (const auto& [text, source] : lines) {
    const size_t tab = text.find('\t');
    std::string file = tab != std::string::npos ? text.substr(0, tab) : Words(text)[0];
    const std::string said = text.substr(file.size());
    if (absl::StrContains(absl::StripAsciiWhitespace(said), '\t')) {
      throw Error(source + ": there are more than two columns; give a path and a transcript");
    }
    absl::StripAsciiWhitespace(&file);
    // A spreadsheet may quote each cell.
    if (file.size() > 1 && file.starts_with('"') && file.ends_with('"')) {
      file = file.substr(1, file.size() - 2);
    }
    corpus.push_back({list.parent_path() / file, SpokenWords(said), source});
    if (std::error_code unknown; !std::filesystem::exists(corpus.back().path, unknown)) {
      throw Error(absl::StrCat(source, ": there is no file ", corpus.back().path,
                               "; each line must be a path, a tab and the words, with no header"));
    }
  }
  return corpus;
}

// A transcript is "<s> YES </s> (name)", where all but the words may be missing.
std::vector<Utterance> ReadSphinx(const path& folder, const path& names) {
  const path transcripts = path(names).replace_extension(".transcription");
  const std::vector<Line> files = LinesOf(names);
  const std::vector<Line> lines = LinesOf(transcripts);
  if (files.size() != lines.size()) {
    throw Error(absl::StrCat(names.string(), " names ", files.size(), " recordings, but ",
                             transcripts.string(), " has ", lines.size(), " transcripts"));
  }
  std::vector<Utterance> corpus(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    std::vector<std::string> words = Words(lines[i].text);
    if (!words.empty() && words.back().starts_with('(')) {
      if (words.back() != '(' + path(files[i].text).filename().string() + ')') {
        throw Error(absl::StrCat(lines[i].source, ": the transcript is of ", words.back(), ", but ",
                                 files[i].source, " names ", files[i].text));
      }
      words.pop_back();
    }
    std::erase_if(words, [](const std::string& word) { return word.starts_with('<'); });
    corpus[i] = {folder / "wav" / (files[i].text + ".wav"), SpokenWords(absl::StrJoin(words, " ")),
                 files[i].source};
  }
  return corpus;
}

}  // namespace

std::vector<std::string> SpokenWords(const std::string& transcript) {
  std::string spaced;
  for (const std::string& character : Characters(transcript)) {
    if (CategoryOf(character) == UTF8PROC_CATEGORY_PD || character == "\u2026") {
      spaced += ' ';
    } else {
      spaced += character == "\u2019" ? "'" : character;
    }
  }
  std::vector<std::string> words;
  for (const std::string& written : Words(spaced)) {
    std::vector<std::string> characters = Characters(written);
    while (!characters.empty() && IsSilent(characters.back())) characters.pop_back();
    characters.erase(characters.begin(), std::ranges::find_if_not(characters, IsSilent));
    if (!characters.empty()) words.push_back(absl::StrJoin(characters, ""));
  }
  return words;
}

std::vector<Utterance> ReadCorpus(const std::string& folder, const std::string& split) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(path(folder) / "etc", absent)) {
    if (entry.path().string().ends_with('_' + split + ".fileids")) {
      return ReadSphinx(folder, entry.path());
    }
  }
  for (const char* ending : {".tsv", ".txt"}) {
    const path list = path(folder) / (split + ending);
    if (std::filesystem::exists(list, absent)) return ReadList(list);
  }
  throw Error(absl::StrCat(folder, " has no ", split, ".tsv, ", split, ".txt or etc/*_", split,
                           ".fileids"));
}

}  // namespace lode::speech
