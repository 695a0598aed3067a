// Text, vocabularies and batches.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include "lode/data/batches.h"
#include "lode/data/safetensors.h"
#include "lode/data/text.h"
#include "lode/data/vocabulary.h"
#include "tests/data/files.h"
#include "tests/data/forms.h"

namespace lode::testing {
namespace {

using absl::StrReplaceAll;
using Strings = std::vector<std::string>;

TEST(Text, ReadsEveryFormAlike) {
  for (const auto& [name, bytes] : SavedForms("un café\n\n😀 a\u00A0b\n")) {
    EXPECT_EQ(ReadSentences(FileWith(bytes)).value(),
              (std::vector<Strings>{{"un", "café"}, {"😀", "a\u00A0b"}}))
        << name;
  }
  EXPECT_EQ(ReadText(FileWith("e\u0301\r\n\r\n b")).value(), "é\n\n b\n");
}

TEST(Text, CharactersAndLineEndsMayStraddleReads) {
  for (int shift = 0; shift < 6; ++shift) {
    const std::string text = std::string(shift, 'a') + Repeated("😀\r\n", 20'000);
    for (const std::string& bytes : {text, Utf16(text, false), Gzip(Utf16(text, true))}) {
      EXPECT_TRUE(ReadText(FileWith(bytes)).value() == StrReplaceAll(text, {{"\r", ""}})) << shift;
    }
  }
}

TEST(Text, UnpacksGzip) {
  const std::string packed = Gzip("one\ntw");
  EXPECT_EQ(ReadText(FileWith(packed + Gzip("") + Gzip("o\n"))).value(), "one\ntwo\n");
  for (const size_t zeros : {1, 200'000}) {
    EXPECT_EQ(ReadText(FileWith(packed + std::string(zeros, '\0'))).value(), "one\ntw\n");
  }
  EXPECT_REFUSED(ReadText(FileWith(packed + std::string(9, '\0') + "more")), "gzip");
  EXPECT_EQ(ReadFile(FileWith(packed)).value(), packed);
  for (size_t size = 2; size < packed.size(); ++size) {
    EXPECT_REFUSED(ReadText(FileWith(packed.substr(0, size))), "input: ", "gzip", "cut short");
  }
  std::string damaged = packed;
  damaged[packed.size() - 5] ^= 1;
  EXPECT_REFUSED(ReadText(FileWith(damaged)), "input: ", "gzip", "check");
  EXPECT_REFUSED(ReadText(FileWith(Gzip(""))), "empty");
  EXPECT_REFUSED(ReadText(FileWith(Gzip(std::string(17 << 20, 'a')))), "limit of 16777216");
}

TEST(Text, ReadsStandardInput) {
  const int saved = dup(STDIN_FILENO);
  const int file = open(FileWith("fine\n\xFF\n").c_str(), O_RDONLY);
  ASSERT_EQ(dup2(file, STDIN_FILENO), STDIN_FILENO);
  EXPECT_REFUSED(ReadText("-"), "<stdin>:2: ", "UTF-8");
  dup2(saved, STDIN_FILENO);
  close(file);
  close(saved);
}

TEST(Text, RefusesWhatIsNotText) {
  EXPECT_REFUSED(ReadText(FileWith("a\n\xC0\x80")), "input:2: ", "UTF-8");
  EXPECT_REFUSED(ReadText(FileWith("\xED\xA0\x80")), "input:1: ", "UTF-8");
  EXPECT_REFUSED(ReadText(FileWith(Utf16("a\nb", false) + "\x01\xD8")), "input:2: ", "UTF-16");
  EXPECT_REFUSED(ReadText(FileWith(Utf16("a\nb", true) + "x")), "input:2: ", "UTF-16");
  EXPECT_REFUSED(ReadText(FileWith(Utf16("ab", false).substr(2))), "input:1: ", "zero byte");
  EXPECT_REFUSED(ReadText(FileWith("")), "input:1: ", "empty");
  EXPECT_REFUSED(ReadText(::testing::TempDir()), "directory");
  EXPECT_REFUSED(ReadText(""), "path is empty");
}

TEST(Text, HasLimits) {
  const std::string longest(16 << 20, 'a');
  EXPECT_TRUE(ReadText(FileWith(longest)).ok());
  EXPECT_REFUSED(ReadText(FileWith("\n" + longest + "a")), "input:2: ", "limit of 16777216");
  EXPECT_REFUSED(ReadText(FileWith("a" + Repeated("\u0301\u0323", 200))), "limit of 256");
}

TEST(Text, KnowsEveryScript) {
  EXPECT_EQ(Characters("aé東😀"), (Strings{"a", "é", "東", "😀"}));
  EXPECT_EQ(Words("東\u3000京\u00A0\u00A0a"), (Strings{"東", "京", "a"}));
  EXPECT_EQ(Lowercase("ÉCOLE ДОМ Ω 東"), "école дом ω 東");
  EXPECT_EQ(Composed("\u1112\u1161\u11AB"), "한");
  EXPECT_ERROR(Characters("a\xFF"), "Characters", "byte 2");
}

TEST(Vocabulary, NumbersAndCountsTokens) {
  Vocabulary words({.unknown = "<unk>", .reserved = {"<s>"}});
  EXPECT_EQ(words.AddAll({"a", "b", "c", "b", "d", "c", "c"}),
            (std::vector<int64_t>{2, 3, 4, 3, 5, 4, 4}));
  EXPECT_EQ(words.Ids({"c", "unseen"}), (std::vector<int64_t>{4, 0}));
  EXPECT_EQ(words.Tokens({1, 2}), (Strings{"<s>", "a"}));
  EXPECT_EQ(words.Pruned({.min_count = 2}).tokens(), (Strings{"<unk>", "<s>", "b", "c"}));
  EXPECT_EQ(words.Pruned({.max_size = 5}).tokens(), (Strings{"<unk>", "<s>", "a", "b", "c"}));
  EXPECT_EQ(words.Pruned({.max_size = 3}).Count(2), 3);
  EXPECT_ERROR(words.Token(6), "no id 6");
  EXPECT_ERROR(Vocabulary().Id("unseen"), "\"unseen\"", "no unknown token");
}

TEST(Vocabulary, SurvivesAsText) {
  for (Vocabulary words :
       {Vocabulary(), Vocabulary({.unknown = "?"}),
        Vocabulary({.unknown = "u", .reserved = {"!", "r"}}), Vocabulary({.reserved = {""}})}) {
    EXPECT_TRUE(Vocabulary::Parse(words.Serialize()).value() == words);
    words.AddAll({"", " a b ", "\n", "\\n", "?", "東\"京", std::string(1, '\0') + "1", "\n"});
    EXPECT_TRUE(Vocabulary::Parse(words.Serialize()).value() == words) << words.Serialize();
  }
  EXPECT_EQ(Vocabulary::Parse("?0 u\n!0 r\n3 a\\tb\n").value().Count(2), 3);
  EXPECT_REFUSED(Vocabulary::Parse("1 a\n2 a\n"), "vocabulary:2: ", "twice");
  EXPECT_REFUSED(Vocabulary::Parse("1 a\n!1 b\n"), "vocabulary:2: ");
  EXPECT_REFUSED(Vocabulary::Parse("-1 a\n"), "vocabulary:1: ");
}

TEST(Vocabulary, OfBytesSurvivesInAFile) {
  Vocabulary bytes;
  for (int byte = 0; byte < 256; ++byte) bytes.Add(std::string(1, static_cast<char>(byte)));
  bytes.AddAll({"東",
                "\xE6\x9D"
                "1",
                "é\xFF"
                "a"});
  TensorMap file;
  file.metadata["bytes"] = bytes.Serialize();
  const TensorMap loaded = ParseTensors(SerializeTensors(file).value()).value();
  EXPECT_TRUE(Vocabulary::Parse(loaded.metadata.at("bytes")).value() == bytes);
}

TEST(Batches, CoverEachExampleOnceWithinTheirLimits) {
  for (uint64_t seed = 0; seed < 64; ++seed) {
    const std::vector<int64_t> lengths = RandomLoD(1, 9 * seed, 30, seed).Lengths(0);
    const BatchOptions options = {.batch_size = (seed & 1) != 0 ? 3 : 0,
                                  .max_tokens = (seed & 2) != 0 ? 25 : 0,
                                  .shuffle = (seed & 4) != 0,
                                  .bucket = (seed & 8) != 0,
                                  .seed = seed};
    std::vector<int> seen(lengths.size());
    for (const std::vector<int64_t>& batch : MakeBatches(lengths, options)) {
      int64_t tokens = 0;
      for (const int64_t index : batch) {
        ++seen[index];
        tokens += lengths[index];
      }
      EXPECT_GE(batch.size(), 1);
      EXPECT_TRUE(options.batch_size == 0 || batch.size() <= 3);
      EXPECT_TRUE(options.max_tokens == 0 || tokens <= 25 || batch.size() == 1);
    }
    EXPECT_EQ(seen, std::vector<int>(lengths.size(), 1));
  }
  using Batches = std::vector<std::vector<int64_t>>;
  EXPECT_EQ(MakeBatches({2, 3, 9, 0, 1, 5}, {.max_tokens = 5, .shuffle = false}),
            (Batches{{0, 1}, {2}, {3, 4}, {5}}));
  EXPECT_EQ(MakeBatches({5, 1, 4, 1}, {.batch_size = 2, .shuffle = false, .bucket = true}),
            (Batches{{1, 3}, {2, 0}}));
  EXPECT_EQ(LengthsOf(MakeBatches(std::vector<int64_t>(40, 1))), (std::vector<int64_t>{32, 8}));
  EXPECT_ERROR(MakeBatches({1}, {.batch_size = -1}), "MakeBatches", "-1");
  EXPECT_ERROR(Pick(Strings{"a"}, {1}), "no example 1");
}

TEST(Batches, DependOnTheSeedAndTheEpochAlone) {
  const std::vector<int64_t> lengths = RandomLoD(1, 4000, 100, 1).Lengths(0);
  for (const bool bucket : {false, true}) {
    const auto batches = MakeBatches(lengths, {.bucket = bucket, .seed = 1, .epoch = 2});
    EXPECT_EQ(batches, MakeBatches(lengths, {.bucket = bucket, .seed = 1, .epoch = 2}));
    EXPECT_NE(batches, MakeBatches(lengths, {.bucket = bucket, .seed = 1, .epoch = 3}));
    EXPECT_NE(batches, MakeBatches(lengths, {.bucket = bucket, .seed = 2, .epoch = 2}));
    const auto [shortest, longest] = std::ranges::minmax(Pick(lengths, batches[0]));
    EXPECT_EQ(longest - shortest < 10, bucket);
  }
}

}  // namespace
}  // namespace lode::testing
