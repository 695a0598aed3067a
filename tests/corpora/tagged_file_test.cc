#include "lode/corpora/tagged_file.h"

#include <unistd.h>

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
std::string SentencesIn(const std::string& bytes, const TaggedFileOptions& options = {}) {
  const absl::StatusOr<TaggedFile> file = TaggedFile::Read(FileWith(bytes), options);
  if (!file.ok()) return file.status().ToString();
  std::string text;
  for (TaggedSentence sentence : file->sentences()) {
    for (size_t i = 0; i < sentence.tags.size(); ++i) sentence.words[i] += '/' + sentence.tags[i];
    text += absl::StrJoin(sentence.words, "|") + '\n';
  }
  return text;
}

std::string Untagged(const std::string& bytes) {
  return SentencesIn(bytes, {.require_tags = false});
}

absl::Status StatusOf(const std::string& bytes, const TaggedFileOptions& options = {}) {
  return TaggedFile::Read(FileWith(bytes), options).status();
}

std::string AllT(const TaggedFile& file) {
  std::vector<std::vector<std::string>> tags;
  for (const TaggedSentence& sentence : file.sentences()) tags.emplace_back(sentence.size(), "T");
  return file.WithTags(tags);
}

// The file with every word tagged "T", or the error. Reading it in parts must give the same.
std::string Retagged(const std::string& bytes, TaggedFileOptions options = {}) {
  options.require_tags = false;
  const absl::StatusOr<TaggedFile> file = TaggedFile::Read(FileWith(bytes), options);
  std::string joined;
  EXPECT_EQ(TaggedFile::ReadInParts(FileWith(bytes), options,
                                    [&](const TaggedFile& part) { joined += AllT(part); }),
            file.status());
  if (!file.ok()) return file.status().ToString();
  EXPECT_TRUE(joined == AllT(*file));
  return joined;
}

const TaggedFileOptions kModel = {.known_tags = {"DET", "NOUN", "X", "."}};

TEST(TaggedFile, PassesOverExcelsLineThatNamesTheSeparator) {
  for (const std::string separator : {",", ";", "\t"}) {
    const std::string text =
        StrReplaceAll("sep=,\nword,tag\nThe,DET\nferry,NOUN\n", {{",", separator}});
    EXPECT_EQ(SentencesIn(text), "The/DET|ferry/NOUN\n");
    EXPECT_EQ(
        TaggedFile::Read(FileWith(text), {.require_tags = false})->WithTags({{"DET", "NOUN"}}),
        text);
  }
}

TEST(TaggedFile, ReadsAnEmptyWordWhenAsked) {
  const std::string text = "so\tO\ngood\tO\n\tO\n\nOslo\tB-LOC\nwins\tO\n";
  EXPECT_REFUSED(TaggedFile::Read(FileWith(text)), "input:3:", "--empty_words");
  EXPECT_EQ(SentencesIn(text, {.empty_words = true}), "so/O|good/O|/O\nOslo/B-LOC|wins/O\n");
}

TEST(TaggedFile, DoesNotTakeAModelOfXposForOneOfUpos) {
  TaggedFileOptions options = {.known_tags = {"NN", "IN", "DT", "NP", "SYM"}};
  EXPECT_REFUSED(TaggedFile::Read(FileWith(kConllu), options), "--tag_column=5");
  options.tag_column = 4;
  EXPECT_EQ(SentencesIn(kConllu, options), kRead);
}

TEST(TaggedFile, ReadsEveryFormAlike) {
  for (const std::string& clean : {kConllu, kColumns}) {
    for (const std::string& text :
         {clean, StrReplaceAll(clean, {{"\t", " "}}), StrReplaceAll(clean, {{"\t", "   "}}),
          StrReplaceAll(clean, {{"\t", " \t"}}), StrReplaceAll(clean, {{"\n", "\t\n"}}),
          "# A corpus\n# of two\n\n" + clean + "# the end\n", "-DOCSTART- -X- O O\n\n" + clean,
          StrReplaceAll(clean, {{"\n\n", "\n-DOCSTART-\tO\n"}})}) {
      for (const auto& [name, bytes] : SavedForms(text)) {
        EXPECT_EQ(SentencesIn(bytes), kRead) << name << " of\n" << text;
      }
    }
    EXPECT_EQ(SentencesIn(clean + "\xEF\xBB\xBF" + clean), kRead + kRead);
  }
}

TEST(TaggedFile, ConlluIdsOutweighBlankLines) {
  EXPECT_EQ(SentencesIn(StrReplaceAll(kConllu, {{"\n", "\n\n"}})), kRead);
  EXPECT_EQ(SentencesIn(StrReplaceAll(kConllu, {{"\n\n", "\n"}})), kRead);
}

TEST(TaggedFile, TellsAHashWordFromAComment) {
  EXPECT_EQ(SentencesIn("# newdoc\n# SYM\n#tag X\na DET\n\n# id = 2\n#\tSYM\n"),
            "#/SYM|#tag/X|a/DET\n#/SYM\n");
  EXPECT_EQ(SentencesIn("#\tSYM\n"), "#/SYM\n");
  EXPECT_EQ(Untagged("# is a sign\n#1 fan\n"), "#|is|a|sign\n#1|fan\n");
}

TEST(TaggedFile, TakesTheLastColumnOrTheChosenOne) {
  const std::string text = "1996 CD B-NP O\nEU NNP I-NP B-ORG\n";
  EXPECT_EQ(SentencesIn(text), "1996/O|EU/B-ORG\n");
  EXPECT_EQ(SentencesIn(text, {.tag_column = 2}), "1996/CD|EU/NNP\n");
  EXPECT_EQ(SentencesIn(kConllu, {.tag_column = 5}).substr(0, 14), "Café/NN|de/IN");
  EXPECT_EQ(SentencesIn("1\ta\tO\n2\tb\tB-X\n", {.word_column = 2}), "a/O|b/B-X\n");
  EXPECT_EQ(SentencesIn("a\tdet\nb noun\nc\tnoun\n"), "a/det|b/noun|c/noun\n");
}

TEST(TaggedFile, RecognisesWhatIsToBeTagged) {
  for (const auto& [name, bytes] : SavedForms("le café est\n\nun deux trois\n")) {
    EXPECT_EQ(Untagged(bytes), "le|café|est\nun|deux|trois\n") << name;
  }
  EXPECT_EQ(Untagged("1 of the ten words in this line is numeric\n"),
            "1|of|the|ten|words|in|this|line|is|numeric\n");
  EXPECT_EQ(Untagged("a\nNew York\nb\n\nc\nd\n"), "a|New York|b\nc|d\n");
  EXPECT_EQ(Untagged("the DET\ncat NOUN\n"), "the|cat\n");
  EXPECT_EQ(SentencesIn("the det\ncat n\n", {.require_tags = false, .known_tags = {"det", "n"}}),
            "the|cat\n");
  EXPECT_EQ(SentencesIn("Go .\nStop .\n", {.require_tags = false, .known_tags = {"."}}),
            "Go|.\nStop|.\n");
  EXPECT_EQ(SentencesIn("A B\nC D\n", {.require_tags = false, .format = TaggedFormat::kPlain}),
            "A|B\nC|D\n");
}

TEST(TaggedFile, WritesBackNothingButTheTags) {
  const std::string expected = StrReplaceAll(
      kConllu, {{"NOUN", "T"}, {"ADP", "T"}, {"DET", "T"}, {"SYM", "T"}, {"PROPN", "T"}});
  const auto expected_forms = SavedForms(expected);
  for (const auto& [name, bytes] : SavedForms(kConllu)) {
    if (!name.starts_with("UTF-16") && name != "gzip") {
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

TEST(TaggedFile, PlainTextLosesNoWord) {
  for (const std::string text :
       {"She works at NASA\nHe left the BBC\n", "He works for X\n", "So do I\nNor am I\n",
        "Visit NASA\nCall IBM\n", "SHE WORKS AT NASA\nHE LEFT THE BBC\n", "Yes, NASA\nNo, sir\n",
        "1 The year was long and ended in the cold\n2 It did\n",
        "She is at NASA\nHe left the BBC\nWe like the BBC\nI saw the FBI\nThey fled the USA\n"}) {
    EXPECT_EQ(Retagged(text, kModel), StrReplaceAll(text, {{" ", "\tT\n"}, {"\n", "\tT\n\n"}}));
  }
  EXPECT_LOGS(EXPECT_EQ(Untagged("She works at NASA\nHe left the BBC\n"),
                        "She|works|at|NASA\nHe|left|the|BBC\n"),
              "input: read as plain text");
}

TEST(TaggedFile, OverwritesNothingButTags) {
  EXPECT_LOGS(EXPECT_EQ(Retagged("cats\tcat\nran\trun\n", kModel), "cats\tcat\tT\nran\trun\tT\n"),
              "words in column 1 and tags in a new column 3");
  EXPECT_EQ(Retagged("a\t0.5\nb\t0.5\n", kModel), "a\t0.5\tT\nb\t0.5\tT\n");
  EXPECT_EQ(Retagged("agency\tNASA\nradio\tBBC\n", kModel), "agency\tNASA\tT\nradio\tBBC\tT\n");
  EXPECT_EQ(Retagged("1\tAda\n2\tleft\n", kModel), "1\tAda\tT\n2\tleft\tT\n");
  EXPECT_EQ(Retagged("a\tNN\t\nb\tNN\t\n", kModel), "a\tNN\tT\nb\tNN\tT\n");
  EXPECT_EQ(Retagged("a\tDET\nb\t\nc\t_\nd\tNEW\ne\nf\tX\n", kModel),
            "a\tT\nb\tT\nc\tT\nd\tT\ne\tT\nf\tT\n");
  EXPECT_EQ(Retagged("a\tO\nb\tO\nc\tB-x\n", kModel), "a\tT\nb\tT\nc\tT\n");

  const auto refusal = [](const std::string& text) {
    return absl::UnknownError(Retagged(text, kModel));
  };
  const std::string numbered = "n1\tThe ferry left at noon .\nn2\tIt rained all day .\n";
  EXPECT_REFUSED(refusal(numbered), "input:1: ", "--format=plain");
  EXPECT_REFUSED(StatusOf(numbered), "input:1: ", "--format");
  EXPECT_REFUSED(refusal("It rained all day\tX\n"), "input:1: ", "--format=plain");
  EXPECT_REFUSED(refusal("text\tlabel\nIt rained all day\tsad\n"), "input:2: ", "--format=plain");
  EXPECT_REFUSED(absl::UnknownError(Retagged("a n\nb n\nNew York\n", {.known_tags = {"n"}})),
                 "York");
  EXPECT_REFUSED(refusal("a DET\nb NOUN\nNew York\n"), "input:3: ", "\"York\"", "--tag_column");
  EXPECT_REFUSED(refusal("a\tDET\nb\tNOUN\nc\tASK ME\n"), "input:3: ", "would be lost");
  EXPECT_REFUSED(refusal("1 We saw them there in the summer of 1999\n"), "input:1: ", "--format");
}

TEST(TaggedFile, AddsAColumnWithTheFilesOwnSeparator) {
  TaggedFileOptions fourth = kModel;
  fourth.tag_column = 4;
  for (const std::string separator : {" ", "\t", ",", ";"}) {
    const std::string text =
        StrReplaceAll("We PRP O\nleft VBD O\nOslo NNP B-LOC\n", {{" ", separator}});
    const std::string tagged = Retagged(text, fourth);
    EXPECT_EQ(tagged, StrReplaceAll(text, {{"\n", separator + "T\n"}}));
    EXPECT_EQ(SentencesIn(tagged), "We/T|left/T|Oslo/T\n");
  }
}

TEST(TaggedFile, SkipsAHeader) {
  const std::string rows = "Ada\tB-PER\nleft\tO\n\nOslo\tB-LOC\n";
  const std::string read = "Ada/B-PER|left/O\nOslo/B-LOC\n";
  for (const std::string header :
       {"word\ttag\n", "TOKEN\tNER\n", "Mot\tÉtiquette\n", "Form\tPOS\n"}) {
    for (const std::string separator : {"\t", " ", ","}) {
      const std::string text = StrReplaceAll(header + rows, {{"\t", separator}});
      EXPECT_LOGS(EXPECT_EQ(SentencesIn(text), read) << text, "under the header");
      EXPECT_EQ(SentencesIn(text + text), read + read) << text;
    }
    EXPECT_EQ(Retagged(header + rows, {.known_tags = {"O", "B-PER"}}),
              header + "Ada\tT\nleft\tT\n\nOslo\tT\n");
  }
  EXPECT_EQ(SentencesIn("word\tNOUN\nof\tADP\n"), "word/NOUN|of/ADP\n");
  EXPECT_EQ(SentencesIn("Tag\tWord\tnote\nDET\tthe\tsure\n"), "the/DET\n");
  EXPECT_EQ(
      SentencesIn("Sentence #,Word,POS,Tag\nSentence: 1,a,DT,O\n,b,NN,O\nSentence: 2,c,NN,B-x\n"),
      "a/O|b/O\nc/B-x\n");
}

TEST(TaggedFile, TabsDecideTheCellsAndUnusedOnesDoNotMatter) {
  EXPECT_EQ(SentencesIn("nice\tO\n \tO\nday\tO\n"), "nice/O| /O|day/O\n");
  EXPECT_EQ(SentencesIn("a\t\tx\tO\nb\tNN\t\tB-x\nc\tNN\ty\tO\tchecked twice\n"),
            "a/O|b/B-x|c/O\n");
  EXPECT_EQ(SentencesIn("a\tO\nb\tO\tsure\tx\nc\tO\tyes\tx\n", {.tag_column = 2}), "a/O|b/O|c/O\n");
  EXPECT_LOGS(SentencesIn("a\tO\tsure\nb\tB-x\tunsure\n"), "those of column 2, set --tag_column");
  EXPECT_EQ(SentencesIn("a\t\tO\nb\t\tO\nlonger\tB-x\n"), "a/O|b/O|longer/B-x\n");
  EXPECT_REFUSED(StatusOf("a\tO\nb\tO\nNew\tYork\tB-x\n"), "input:3: ", "--tag_column");

  const std::string numbered = "#\tsome paper\t[2001-02-03]\n1\tAda\tB-PER\tO\n2\tgeht\tO\tO\n\n";
  EXPECT_EQ(SentencesIn(numbered, {.word_column = 2, .tag_column = 3}), "Ada/B-PER|geht/O\n");
  EXPECT_LOGS(EXPECT_EQ(SentencesIn(numbered), "Ada/O|geht/O\n"), "column 2 and tags in column 4");
  EXPECT_EQ(SentencesIn("#\tsome paper\na\tO\n#\tO\n"), "a/O|#/O\n");

  const std::string wide =
      "1\tWe\twe\tPRON\t_\t_\t2\tnsubj\t_\t_\t_\tARG0\n2\tgo\t\tVERB\t\t\t0\troot\t\t\n";
  EXPECT_EQ(SentencesIn(wide), "We/PRON|go/VERB\n");
  EXPECT_EQ(Retagged(wide, kModel), StrReplaceAll(wide, {{"PRON", "T"}, {"VERB", "T"}}));
}

TEST(TaggedFile, AnUnderscoreIsAValueOfFeats) {
  const std::string text = StrReplaceAll(kConllu, {{"NOUN\tNN\t_", "NOUN\tNN\tNumber=Sing"}});
  EXPECT_TRUE(SentencesIn(text, {.tag_column = 6}).starts_with("Café/Number=Sing|de/_|"));
  EXPECT_REFUSED(StatusOf(kConllu, {.tag_column = 6}), "no tags", "--tag_column");
}

TEST(TaggedFile, ReadsWhatASpreadsheetSaves) {
  for (const std::string text :
       {"a,X\n\",\",Y\n,\n\"\"\"\",X\n", "a;X\n,;Y\n;\n\"\"\"\";X\n",
        "a, X\n\",\", Y\n\n\"\"\"\", X\n", "a\tX\n\",\"\tY\n\t\n\"\"\"\"\tX\n",
        "\"a\"\t\"X\"\n\",\"\t\"Y\"\n\"\"\t\"\"\n\"\"\"\"\t\"X\"\n",
        "\"a\" \"X\"\n\",\" \"Y\"\n\n\"\"\"\" \"X\"\n"}) {
    EXPECT_EQ(SentencesIn(text), "a/X|,/Y\n\"/X\n") << text;
  }
  EXPECT_EQ(SentencesIn("\"\tX\n\"hi\"\tX\n\"\"\tX\n"), "\"/X|\"hi\"/X|\"\"/X\n");
  EXPECT_REFUSED(StatusOf("a,X\nb,X\n1,000,Y\n"), "input:3: ", "needs quotes");
  EXPECT_EQ(TaggedFile::Read(FileWith("a,X\n\"b\",\"X\"\n")).value().WithTags({{",", "Y"}}),
            "a,\",\"\n\"b\",\"Y\"\n");
}

TEST(TaggedFile, NamesTheOptionsForSwappedColumns) {
  const std::string text = "B-PER\tAda\nO\tleft\nO\tus\n";
  EXPECT_REFUSED(StatusOf(text), "input:1: ", "--word_column=2 --tag_column=1");
  EXPECT_REFUSED(absl::UnknownError(Retagged(text, kModel)), "--word_column=2");
  EXPECT_EQ(SentencesIn(text, {.word_column = 2, .tag_column = 1}), "Ada/B-PER|left/O|us/O\n");
}

TEST(TaggedFile, CutsLongSentencesAtFullStopsAndBetweenSpans) {
  const std::string sentence = "St B-x\n. I-x\nLouis I-x\nwon O\n. O\n";
  EXPECT_LOGS(EXPECT_EQ(SentencesIn("a O\n. O\nb O\n\n" + Repeated(sentence, 4), {.max_words = 11}),
                        "a/O|./O|b/O\n" + Repeated("St/B-x|./I-x|Louis/I-x|won/O|./O\n", 4)),
              "input:5: ", "more than 11 words", "--max_words");
  EXPECT_EQ(SentencesIn("a O\nb O\nc x-B\nd x-I\ne O\n", {.max_words = 3}),
            "a/O|b/O\nc/x-B|d/x-I|e/O\n");
  EXPECT_EQ(SentencesIn(Repeated("a I-x\n", 3), {.max_words = 2}), "a/I-x|a/I-x\na/I-x\n");
  EXPECT_EQ(Retagged("a b c\nd e\n", {.max_words = 2}), "a\tT\nb\tT\nc\tT\n\nd\tT\ne\tT\n\n");
}

TEST(TaggedFile, PartsStaySmall) {
  for (const std::string& text : {Repeated("word ", 30'000), Repeated("word X\n", 30'000),
                                  Repeated("word X\n\n", 30'000), Repeated(kConllu, 1500)}) {
    const TaggedFileOptions options = {.require_tags = false, .max_words = 100};
    int parts = 0;
    ASSERT_OK(TaggedFile::ReadInParts(FileWith(text), options, [&](const TaggedFile& part) {
      int64_t words = 0;
      for (const TaggedSentence& sentence : part.sentences()) words += sentence.size();
      EXPECT_LT(words, 8000);
      ++parts;
    }));
    EXPECT_GT(parts, 2);
    EXPECT_GE(std::ranges::count(Retagged(text, options), 'T'), 9000);
  }
  EXPECT_TRUE(Retagged(Repeated("word ", 30'000)) == Repeated("word\tT\n", 30'000) + '\n');
  EXPECT_ERROR(TaggedFile::ReadInParts(FileWith(kColumns), {}, [](auto&) { throw Error("mine"); }),
               "mine");
}

// Each part brings the next sentence, so a reader that waited for more would hang.
TEST(TaggedFile, HandsOnASentenceBeforeThePipeCloses) {
  for (const std::string& sentence :
       {std::string("She works here\n"), std::string("a\tX\nb\tX\n\n"),
        kConllu.substr(kConllu.find("1\tNew")), Gzip("a b c\n")}) {
    int ends[2] = {};
    ASSERT_EQ(pipe(ends), 0);
    const auto send = [&] { EXPECT_GT(write(ends[1], sentence.data(), sentence.size()), 0); };
    send();
    int parts = 0;
    ASSERT_OK(TaggedFile::ReadInParts("/dev/fd/" + std::to_string(ends[0]), {.require_tags = false},
                                      [&](const TaggedFile& part) {
                                        EXPECT_EQ(part.sentences().size(), 1);
                                        if (++parts < 3) send();
                                        if (parts == 3) close(ends[1]);
                                      }));
    EXPECT_EQ(parts, 3);
    close(ends[0]);
  }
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
