#include "lode/data/tagged_file.h"
#include "absl/strings/str_join.h"
#include "lode/data/text.h"
#include "tests/data/files.h"
#include "tests/data/forms.h"

namespace lode::testing {
namespace {

using absl::StrReplaceAll;

const std::string kConllu =
    "# sent_id = 1\n"
    "# text = Café du # 東京\n"
    "1\tCafé\tcafé\tNOUN\tNN\t_\t0\troot\t_\t_\n"
    "2-3\tdu\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "2\tde\tde\tADP\tIN\t_\t1\tcase\t_\t_\n"
    "3\tle\tle\tDET\tDT\t_\t1\tdet\t_\t_\n"
    "3.1\test\têtre\tAUX\tVB\t_\t_\t_\t1:cop\t_\n"
    "4\t#\t#\tSYM\tNN\t_\t1\tdep\t_\t_\n"
    "\n"
    "1\tNew York\tNew York\tPROPN\tNP\t_\t0\troot\t_\t_\n"
    "2\t東京😀\t_\tPROPN\tNP\t_\t1\tdep\t_\tSpaceAfter=No\n"
    "\n";
const std::string kColumns =
    "Café\tNOUN\nde\tADP\nle\tDET\n#\tSYM\n\nNew York\tPROPN\n東京😀\tPROPN\n\n";
const std::string kRead = "Café/NOUN|de/ADP|le/DET|#/SYM\nNew York/PROPN|東京😀/PROPN\n";

// The sentences, or the error.
std::string Read(const std::string& bytes, const TaggedFileOptions& options = {}) {
  const absl::StatusOr<TaggedFile> file = TaggedFile::Read(FileWith(bytes), options);
  if (!file.ok()) return file.status().ToString();
  std::string text;
  for (TaggedSentence sentence : file->sentences()) {
    for (size_t i = 0; i < sentence.tags.size(); ++i) sentence.words[i] += '/' + sentence.tags[i];
    text += absl::StrJoin(sentence.words, "|") + '\n';
  }
  return text;
}

std::string Untagged(const std::string& bytes) { return Read(bytes, {.require_tags = false}); }

absl::Status StatusOf(const std::string& bytes, const TaggedFileOptions& options = {}) {
  return TaggedFile::Read(FileWith(bytes), options).status();
}

// The file with every word tagged "T".
std::string Retagged(const std::string& bytes) {
  const TaggedFile file = TaggedFile::Read(FileWith(bytes), {.require_tags = false}).value();
  std::vector<std::vector<std::string>> tags;
  for (const TaggedSentence& sentence : file.sentences()) tags.emplace_back(sentence.size(), "T");
  return file.WithTags(tags);
}

TEST(TaggedFile, ReadsEveryFormAlike) {
  for (const std::string& clean : {kConllu, kColumns}) {
    for (const std::string& text :
         {clean, StrReplaceAll(clean, {{"\t", " "}}), StrReplaceAll(clean, {{"\t", "   "}}),
          StrReplaceAll(clean, {{"\t", " \t"}}), StrReplaceAll(clean, {{"\n", "\t\n"}}),
          "# A corpus\n# of two\n\n" + clean + "# the end\n", "-DOCSTART- -X- O O\n\n" + clean,
          StrReplaceAll(clean, {{"\n\n", "\n-DOCSTART-\tO\n"}})}) {
      for (const auto& [name, bytes] : SavedForms(text)) {
        EXPECT_EQ(Read(bytes), kRead) << name << " of\n" << text;
      }
    }
    EXPECT_EQ(Read(clean + "\xEF\xBB\xBF" + clean), kRead + kRead);
  }
}

TEST(TaggedFile, ConlluIdsOutweighBlankLines) {
  EXPECT_EQ(Read(StrReplaceAll(kConllu, {{"\n", "\n\n"}})), kRead);
  EXPECT_EQ(Read(StrReplaceAll(kConllu, {{"\n\n", "\n"}})), kRead);
}

TEST(TaggedFile, TellsAHashWordFromAComment) {
  EXPECT_EQ(Read("# newdoc\n# SYM\n#tag X\na DET\n\n# id = 2\n#\tSYM\n"),
            "#/SYM|#tag/X|a/DET\n#/SYM\n");
  EXPECT_EQ(Read("#\tSYM\n"), "#/SYM\n");
  EXPECT_EQ(Untagged("# is a sign\n#1 fan\n"), "#|is|a|sign\n#1|fan\n");
}

TEST(TaggedFile, TakesTheLastColumnOrTheChosenOne) {
  const std::string text = "1996 CD B-NP O\nEU NNP I-NP B-ORG\n";
  EXPECT_EQ(Read(text), "1996/O|EU/B-ORG\n");
  EXPECT_EQ(Read(text, {.tag_column = 2}), "1996/CD|EU/NNP\n");
  EXPECT_EQ(Read(kConllu, {.tag_column = 5}).substr(0, 14), "Café/NN|de/IN");
  EXPECT_EQ(Read("1\ta\tO\n2\tb\tB-X\n", {.word_column = 2}), "a/O|b/B-X\n");
  EXPECT_EQ(Read("a\tdet\nb noun\nc\tnoun\n"), "a/det|b/noun|c/noun\n");
}

TEST(TaggedFile, RecognisesWhatIsToBeTagged) {
  for (const auto& [name, bytes] : SavedForms("le café est\n\nun deux trois\n")) {
    EXPECT_EQ(Untagged(bytes), "le|café|est\nun|deux|trois\n") << name;
  }
  EXPECT_EQ(Untagged("1 of the ten words in this line is numeric\n"),
            "1|of|the|ten|words|in|this|line|is|numeric\n");
  EXPECT_EQ(Untagged("a\nNew York\nb\n\nc\nd\n"), "a|New York|b\nc|d\n");
  EXPECT_EQ(Untagged("the DET\ncat NOUN\n"), "the|cat\n");
  EXPECT_EQ(Read("the det\ncat n\n", {.require_tags = false, .known_tags = {"det", "n"}}),
            "the|cat\n");
  EXPECT_EQ(Read("Go .\nStop .\n", {.require_tags = false, .known_tags = {"."}}), "Go|.\nStop|.\n");
  EXPECT_EQ(Read("A B\nC D\n", {.require_tags = false, .format = TaggedFormat::kPlain}),
            "A|B\nC|D\n");
}

TEST(TaggedFile, WritesBackNothingButTheTags) {
  const std::string expected = StrReplaceAll(
      kConllu, {{"NOUN", "T"}, {"ADP", "T"}, {"DET", "T"}, {"SYM", "T"}, {"PROPN", "T"}});
  const auto expected_forms = SavedForms(expected);
  for (const auto& [name, bytes] : SavedForms(kConllu)) {
    if (!name.starts_with("UTF-16")) {
      EXPECT_EQ(Retagged(bytes), expected_forms.at(name)) << name;
    }
  }
  EXPECT_EQ(Retagged(Utf16(kConllu, true)), expected);
  EXPECT_EQ(Retagged(StrReplaceAll(expected, {{"\tT\t", "\t_\t"}})), expected);
  EXPECT_EQ(Retagged("-DOCSTART- O\n\nEU NNP B-ORG\r\nis VBZ O"),
            "-DOCSTART- O\n\nEU NNP T\r\nis VBZ T");
  EXPECT_EQ(Retagged("a\nb\n\nc\n"), "a\tT\nb\tT\n\nc\tT\n");
  EXPECT_EQ(Retagged("a b\nc d e\n"), "a\tT\nb\tT\n\nc\tT\nd\tT\ne\tT\n\n");

  const TaggedFile file = TaggedFile::Read(FileWith("\na\tX\n")).value();
  EXPECT_EQ(file.sentences()[0].lines, std::vector<int64_t>{2});
  EXPECT_ERROR(file.WithTags({}), "1 sentences");
  EXPECT_ERROR(file.WithTags({{"A", "B"}}), "sentence 0", "2 tags");
  EXPECT_ERROR(file.WithTags({{"A\nB"}}), "line end");
}

TEST(TaggedFile, NamesTheLineAndTheCause) {
  const auto broken = [](const std::string& text, const char* from, const char* to) {
    return StatusOf(StrReplaceAll(text, {{from, to}}));
  };
  EXPECT_REFUSED(broken(kConllu, "\tNOUN", ""), "input:3: ", "10 columns", "has 9");
  EXPECT_REFUSED(broken(kConllu, "ADP", ""), "input:5: ", "empty");
  EXPECT_REFUSED(broken(kConllu, "\tPROPN\tNP\t_\t0", "\tNP\t_\t0"), "input:10: ", "has 9");
  EXPECT_REFUSED(broken(kConllu, "ADP", "_"), "input:5: ", "no tag");
  EXPECT_REFUSED(broken(kConllu, "4\t#", "7\t#"), "input:8: ", "\"7\"", "word 4");
  EXPECT_REFUSED(broken(kConllu, "\tle\tle", "\tl\xE9\tle"), "input:6: ", "UTF-8", "0xe9");
  EXPECT_REFUSED(StatusOf("1\ta\ta\n2\tb\tb\n"), "input:1: ", "10 columns");
  EXPECT_REFUSED(StatusOf("1 a b c X _ _ 0 root _ _\n"), "input:1: ", "use tabs");
  EXPECT_REFUSED(broken(kColumns, "\tNOUN", ""), "input:1: ", "missing");
  EXPECT_REFUSED(broken(kColumns, "de\t", "\t"), "input:2: ", "empty");
  EXPECT_REFUSED(broken(kColumns, "ADP", ""), "input:2: ", "empty");
  EXPECT_REFUSED(broken(kColumns, "\tSYM", ""), "input:4: ", "missing");
  EXPECT_REFUSED(broken(kColumns, "York\tPROPN", "York"), "input:6: ", "ambiguous");
  EXPECT_REFUSED(StatusOf("a DET\nb NOUN\nc NOUN DET\n"), "input:3: ", "3 columns");
  EXPECT_REFUSED(StatusOf("a\nb\n"), "input:1: ", "no tag");
  EXPECT_REFUSED(StatusOf("the cat sat .\nit did .\n"), "input:1: ", "plain text");
  EXPECT_REFUSED(StatusOf("the cat sat .\n"), "input:1: ", "plain text");
  EXPECT_REFUSED(StatusOf(kColumns, {.tag_column = 3}), "input:1: ", "column 3");
  EXPECT_REFUSED(StatusOf(""), "input:1: ", "empty");
  EXPECT_REFUSED(StatusOf("\xEF\xBB\xBF \r\n"), "input:1: ", "empty");
  EXPECT_REFUSED(StatusOf("# sent_id = 1\n", {.require_tags = false}), "only comments");
  EXPECT_REFUSED(StatusOf("-DOCSTART- O\n"), "no sentences");
}

}  // namespace
}  // namespace lode::testing
