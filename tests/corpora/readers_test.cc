// Trees, word vectors and pronunciations.

#include <array>
#include <bit>
#include <cmath>

#include "lode/corpora/pronunciations.h"
#include "lode/corpora/trees.h"
#include "lode/corpora/word_vectors.h"
#include "tests/data/files.h"
#include "tests/data/forms.h"

namespace lode::testing {
namespace {

using absl::StrReplaceAll;
using Strings = std::vector<std::string>;

TEST(Trees, ReadsEveryFormAlike) {
  const std::string clean = "(3 (2 café) (4 (2 8\u00A01/2) (1 #)))\n\n(0 New York)\n";
  for (const std::string& text :
       {clean, StrReplaceAll(clean, {{" (", "\n\t("}}), StrReplaceAll(clean, {{"\n\n", ""}}),
        StrReplaceAll(clean, {{" (", "("}, {")", " ) "}}), "# two (small) trees\n\n" + clean,
        "( " + StrReplaceAll(clean, {{"\n\n", ")\n("}}) + ")\n"}) {
    for (const auto& [name, bytes] : SavedForms(text)) {
      SCOPED_TRACE(internal::Text(name, " of\n", text));
      const std::vector<BracketedTree> trees = ReadTrees(FileWith(bytes)).value();
      ASSERT_EQ(trees.size(), 2);
      EXPECT_EQ(trees[0].parents, (std::vector<int64_t>{-1, 0, 0, 2, 2}));
      EXPECT_EQ(trees[0].labels, (Strings{"3", "2", "4", "2", "1"}));
      EXPECT_EQ(trees[0].words, (Strings{"", "café", "", "8\u00A01/2", "#"}));
      EXPECT_EQ(trees[1].words, Strings{"New York"});
    }
  }
}

TEST(Trees, KeepsARootThatBranches) {
  const BracketedTree tree =
      ReadTrees(FileWith("( (S (NP (NN rain)) (VP (VBZ falls))) (ID demo,1))\n")).value().at(0);
  EXPECT_EQ(tree.parents, (std::vector<int64_t>{-1, 0, 1, 2, 1, 4, 0}));
  EXPECT_EQ(tree.labels, (Strings{"", "S", "NP", "NN", "VP", "VBZ", "ID"}));
  EXPECT_EQ(tree.words.back(), "demo,1");
}

TEST(Trees, MayBeDeep) {
  const std::string chain = Repeated("(a ", 100'000) + "w" + Repeated(")", 100'000);
  EXPECT_EQ(ReadTrees(FileWith(chain)).value()[0].parents.back(), 99'998);
  EXPECT_REFUSED(ReadTrees(FileWith(std::string(1'000'001, '('))), "limit of 1000000");
}

TEST(Trees, NamesTheLineAndTheCause) {
  const auto second = [](const std::string& text) { return ReadTrees(FileWith("(1 a)\n" + text)); };
  EXPECT_REFUSED(second("(1 (2 a)\n(1 b)\n"), "input:2: ", "never closed");
  EXPECT_REFUSED(second("(1 a))"), "input:2: ", "closes nothing");
  EXPECT_REFUSED(second("(1 (2) (2 b))"), "input:2: ", "a label and a word");
  EXPECT_REFUSED(second("(1 a (2 b))"), "input:2: ", "\"a\"");
  EXPECT_REFUSED(second("(1 (2 b) c)"), "input:2: ", "\"c\"");
  EXPECT_REFUSED(second("(1 ((2 b)))"), "input:2: ", "no label");
  EXPECT_REFUSED(second("word"), "input:2: ", "outside");
  EXPECT_REFUSED(ReadTrees(FileWith("# nothing\n")), "only comments");
}

TEST(WordVectors, ReadsEveryFormAlike) {
  const std::string glove = "café 1 -2.5\n# 3e0 +4\nat a@b.c 5 6\n\n1999 7 .5\ncafé 0 0\n";
  for (const std::string& text : {glove, "5 2\n" + glove, "# made up\n\n" + glove,
                                  StrReplaceAll(glove, {{" a@", " a@"}, {" ", "\t"}}),
                                  StrReplaceAll(glove, {{"café ", "café\t"}, {"c 5", "c\t5"}})}) {
    for (const auto& [name, bytes] : SavedForms(text)) {
      SCOPED_TRACE(internal::Text(name, " of\n", text));
      const WordVectors read = ReadWordVectors(FileWith(bytes)).value();
      EXPECT_EQ(read.words.tokens(), (Strings{"café", "#", "at a@b.c", "1999"}));
      EXPECT_EQ(read.vectors.shape(), (Shape{4, 2}));
      EXPECT_TRUE(Holds(read.vectors, {1, -2.5, 3, 4, 5, 6, 7, 0.5}, 0));
    }
  }
  const WordVectorOptions some = {.keep = [](auto word) { return word != "#"; }, .max_words = 2};
  EXPECT_TRUE(Holds(ReadWordVectors(FileWith(glove), some).value().vectors, {1, -2.5, 5, 6}));
}

TEST(WordVectors, AWordMayEndInANumber) {
  const std::string text = "Windows 7 1 2\na 3 4\nWeb 2.0 5 6\nb 7 8\nApollo 11 crew 9 0\n";
  for (const std::string& file : {text, "5 2\n" + text}) {
    const WordVectors read = ReadWordVectors(FileWith(file)).value();
    EXPECT_EQ(read.words.tokens(), (Strings{"Windows 7", "a", "Web 2.0", "b", "Apollo 11 crew"}));
    EXPECT_TRUE(Holds(read.vectors, {1, 2, 3, 4, 5, 6, 7, 8, 9, 0}, 0));
  }
}

TEST(WordVectors, LeavesOutAWordThatIsNotText) {
  WordVectors read;
  EXPECT_LOGS(read = ReadWordVectors(FileWith("4 2\n\xE6\x9D 1 2\na 3 4\n  5 6\nb 7 8\n")).value(),
              "input:2: ", "not UTF-8", "2 in all");
  EXPECT_EQ(read.words.tokens(), (Strings{"a", "b"}));
  EXPECT_TRUE(Holds(read.vectors, {3, 4, 7, 8}, 0));
}

TEST(WordVectors, ReadsTheBinaryForm) {
  const auto record = [](const std::string& word, std::array<float, 2> values) {
    return word + ' ' + std::string(reinterpret_cast<const char*>(values.data()), sizeof(values));
  };
  const auto read = [](const std::string& bytes) { return ReadWordVectors(FileWith(bytes)); };
  const float spaces_and_line_ends = std::bit_cast<float>(0x3F0D200AU);
  for (const std::string end : {"\n", ""}) {
    const std::string bytes = "3 2\n" + record("cafe\u0301", {spaces_and_line_ends, -1.7F}) + end +
                              record("\xC3", {1, 2}) + end + record("#", {0, 0.3F}) + end;
    for (const std::string& file : {bytes, Gzip(bytes)}) {
      const WordVectors vectors = read(file).value();
      EXPECT_EQ(vectors.words.tokens(), (Strings{"café", "#"}));
      EXPECT_TRUE(Holds(vectors.vectors, {spaces_and_line_ends, -1.7F, 0, 0.3F}, 0));
    }
    EXPECT_EQ(ReadWordVectors(FileWith(bytes), {.max_words = 1}).value().words.size(), 1);
    EXPECT_REFUSED(read(bytes.substr(0, bytes.size() - 2)), "vector 3", "cut short");
    EXPECT_REFUSED(read("4" + bytes.substr(1)), "promises 4");
  }
  EXPECT_REFUSED(read("1 2\n" + record("a", {NAN, 0})), "vector 1", "finite");
  EXPECT_REFUSED(read("1 9999999999\n" + record("a", {0, 0})), "limit of 16777216");
}

TEST(WordVectors, NamesTheLineAndTheCause) {
  const auto read = [](const std::string& text) { return ReadWordVectors(FileWith(text)); };
  EXPECT_REFUSED(read("a 1 2\nb 1\n"), "input:2: ", "1 numbers", "has 2");
  EXPECT_REFUSED(read("a 1 2\nb 0.1 2 3\n"), "input:2: ", "3 numbers");
  EXPECT_REFUSED(read("a 1\nb 1 2\nc 3 4\n"), "input:1: ", "1 numbers");
  EXPECT_REFUSED(read("2 1\na 1 2\nb 3 4\n"), "input:2: ", "header says 1");
  EXPECT_REFUSED(read("a 1 2\nb 1 x\n"), "input:2: ", "\"x\"");
  EXPECT_REFUSED(read("a 1 nan\n"), "input:1: ", "finite");
  EXPECT_REFUSED(read("a 1 1e39\n"), "input:1: ", "finite");
  EXPECT_REFUSED(read("a 0,5 0,25\n"), "input:1: ", "no numbers");
  EXPECT_REFUSED(read("3 2\na 1 2\n"), "input:1: ", "promises 3", "has 1");
  EXPECT_REFUSED(read("9999999999 9999999999\na 1 2\n"), "input:2: ", "header says 9999999999");
  EXPECT_REFUSED(read("0 2\n"), "no vectors");
}

TEST(Pronunciations, GathersVariantsAndSorts) {
  const std::string text =
      ";;; made up\nread R EH D\n\n(paren  P ER\ncafé K AE F EY # French\nread(2)\tR IY D\n";
  for (const auto& [name, bytes] : SavedForms(text)) {
    const std::vector<DictionaryEntry> entries = ReadPronunciations(FileWith(bytes)).value();
    ASSERT_EQ(entries.size(), 3) << name;
    EXPECT_EQ(entries[0].word, "(paren");
    EXPECT_EQ(entries[1].word, "café");
    EXPECT_EQ(entries[1].pronunciations, (std::vector<Strings>{{"K", "AE", "F", "EY"}}));
    EXPECT_EQ(entries[2].pronunciations,
              (std::vector<Strings>{{"R", "EH", "D"}, {"R", "IY", "D"}}));
  }
  EXPECT_REFUSED(ReadPronunciations(FileWith("a AH\nb\n")), "input:2: ", "no phones");
}

}  // namespace
}  // namespace lode::testing
