// The recogniser as its user runs it, on a made-up language whose words are gliding tones.
#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <numbers>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "lode/audio/audio.h"
#include "lode/lode.h"
#include "tests/examples/shell.h"

namespace lode::testing {
namespace {

constexpr int64_t kRate = 16'000;

// Each digit of `text` is a word of about a quarter of a second.
std::vector<float> Say(const std::string& text, uint64_t seed, int64_t rate = kRate) {
  constexpr std::array<std::array<double, 2>, 3> kHertz = {
      {{300, 700}, {1800, 1000}, {3000, 5000}}};
  const Random random(seed);
  std::vector<float> samples(rate / 20);
  double phase = 0;
  for (const char digit : text) {
    if (digit == ' ') continue;
    const auto [from, to] = kHertz.at(digit - '0');
    const auto ticks = static_cast<double>(rate);
    const double length = ticks * (0.14 + 0.06 * random.Uniform(samples.size()));
    for (int n = 0; n < length; ++n) {
      phase += 2 * std::numbers::pi * (from + (to - from) * n / length) / ticks;
      samples.push_back(static_cast<float>(0.1 * std::sin(phase)));
    }
    samples.resize(samples.size() + rate / 10);
  }
  for (size_t n = 0; n < samples.size(); ++n) {
    samples[n] += static_cast<float>(0.002 * (random.Uniform(n) - 0.5));
  }
  return samples;
}

void Record(const std::string& name, const std::vector<float>& samples, int64_t rate = kRate) {
  ASSERT_OK(WriteAudio(TempPath(name), {Tensor::From<float>(samples), rate}, {.bits = 16}));
}

// The same recordings under both layouts: $T/sphinx and $T/lists.
void MakeCorpora() {
  for (const char* folder : {"sphinx/etc", "sphinx/wav", "lists"}) {
    std::filesystem::create_directories(TempPath(folder));
  }
  uint64_t seed = 0;
  for (const std::string split : {"train", "test"}) {
    std::string names;
    std::string transcripts;
    std::string list;
    for (int i = 0; i < (split == "train" ? 48 : 6); ++i) {
      const Random random(++seed);
      std::string text;
      int64_t word = random.Below(9, 3);
      for (int place = 0; place <= i % 6; ++place) {
        word = (word + 1 + random.Below(place, 2)) % 3;  // Repeats take far longer to learn.
        absl::StrAppend(&text, word, " ");
      }
      Record(absl::StrCat("sphinx/wav/", seed, ".wav"), Say(text, seed));
      absl::StrAppend(&names, seed, "\n");
      absl::StrAppend(&transcripts, "<s> ", text, "</s> (", seed, ")\n");
      absl::StrAppend(&list, "../sphinx/wav/", seed, ".wav\t", text, "\r\n");
    }
    FileWith(names, "sphinx/etc/toy_" + split + ".fileids");
    FileWith(transcripts, "sphinx/etc/toy_" + split + ".transcription");
    FileWith(list, "lists/" + split + ".tsv");
  }
}

std::string Speech(const std::string& loss, const std::string& arguments) {
  return absl::StrCat("examples/speech --threads=1 --model=$T/", loss, " ", arguments);
}

void ExpectToLearn(const std::string& loss, const std::string& layout) {
  MakeCorpora();
  Output(Speech(loss, "train --epochs=24 --loss=" + loss + " --data=$T/" + layout));
  EXPECT_EQ(Output(Speech(loss, "eval --data=$T/sphinx")), "word error rate: 0.00\n");
  Record("long.flac", Say("2 0 1 0 1 2 1", 0, 44'100), 44'100);
  for (const std::string flags : {"", "--offline"}) {
    EXPECT_EQ(Output(Speech(loss, "transcribe $T/long.flac " + flags)), "2 0 1 0 1 2 1\n") << flags;
  }
}

void ExpectEdges() {
  // Of these 5 words one is misheard, and one is missed.
  Record("lists/a b.wav", Say("0 1 2", 0));
  Record("lists/c.wav", Say("1", 0));
  FileWith("a b.wav\t0 new 2\n\nc.wav 1 0\n", "lists/test.tsv");
  EXPECT_EQ(Output(Speech("ctc", "eval --data=$T/lists --beam=1 --language_weight=0")),
            "word error rate: 40.00\n");

  // Punctuation is not heard.
  FileWith("\"a b.wav\"\t\"\"\"0, 1\u20142!\"\"\"\nc.wav\t\u00AB 1. \u00BB\n", "lists/test.tsv");
  EXPECT_EQ(Output(Speech("ctc", "eval --data=$T/lists")), "word error rate: 0.00\n");

  Record("none.wav", {});
  Record("short.wav", std::vector<float>(50));
  Record("silent.wav", std::vector<float>(5 * kRate));
  EXPECT_EQ(Output(Speech("ctc", "transcribe $T/none.wav $T/short.wav $T/silent.wav")), "\n\n\n");
  const std::string whole = Bytes(TempPath("lists/a b.wav"));
  FileWith(whole.substr(0, whole.find("data") + 8 + 2 * Say("0", 0).size()), "cut.wav");
  const Outcome cut = Process(Speech("ctc", "transcribe $T/cut.wav")).Wait();
  EXPECT_EQ(cut.out, "0\n");
  EXPECT_NE(cut.err.find("cut short"), std::string::npos);
  EXPECT_TRUE(
      Fails(Speech("ctc", "transcribe " + FileWith("", "empty.wav")), {"empty.wav", "is empty"}));
  EXPECT_TRUE(Fails(Speech("ctc", "transcribe " + FileWith(whole.substr(0, 20))), {"as audio"}));
}

// The pipe is not closed until the first word has come out, or half a minute has passed.
void ExpectWordsFromALivePipe() {
  std::vector<float> samples = Say("1 2", 0);
  samples.resize(4 * kRate);
  Record("live.au", samples);
  const std::string await =
      "for i in $(seq 600); do [ -s $T/stdout ] && touch $T/early && break; sleep 0.05; done";
  EXPECT_EQ(Output("rm -f $T/early; printf '\\377\\377\\377\\377' | "
                   "dd of=$T/live.au bs=1 seek=8 conv=notrunc; (cat $T/live.au; " +
                   await + ") | " + Speech("ctc", "transcribe -")),
            "1 2\n");
  EXPECT_TRUE(std::filesystem::exists(TempPath("early")));
}

TEST(Speech, LearnsByCtcAndTakesAnyRecording) {
  ExpectToLearn("ctc", "sphinx");
  ExpectEdges();
  ExpectWordsFromALivePipe();
}

TEST(Speech, LearnsAsATransducer) { ExpectToLearn("transducer", "lists"); }

TEST(Speech, HearsNoCapitals) {
  std::filesystem::create_directories(TempPath("cased"));
  Record("cased/one.wav", Say("0 1", 0));
  Record("cased/two.wav", Say("1 2", 1));
  FileWith("one.wav\tStop, now.\ntwo.wav\tNOW don\u2019t!\n", "cased/train.tsv");
  FileWith("one.wav\tSTOP NOW\ntwo.wav\t\"Now? Don't.\"\n", "cased/test.tsv");
  Output(Speech("cased.model", "train --epochs=150 --data=$T/cased"));
  EXPECT_EQ(Output(Speech("cased.model", "transcribe $T/cased/two.wav")), "now don't\n");
  EXPECT_EQ(Output(Speech("cased.model", "eval --data=$T/cased")), "word error rate: 0.00\n");
}

TEST(Speech, NamesWhatIsWrongWithACorpus) {
  MakeCorpora();
  const auto train = [](const char* folder) { return Speech("x", "train --data=$T/") + folder; };
  EXPECT_TRUE(Fails(train("nowhere"), {"nowhere", "train.tsv"}));
  EXPECT_TRUE(Fails(train("lists --loss=other"), {"--loss", "other"}));
  FileWith("\nabsent.wav 1\n", "lists/train.tsv");
  EXPECT_TRUE(Fails(train("lists"), {"train.tsv:2", "absent.wav"}));
  FileWith("a.wav\t1.5\tone\n", "lists/train.tsv");
  EXPECT_TRUE(Fails(train("lists"), {"train.tsv:1", "columns"}));
  Record("lists/long.wav", std::vector<float>(61 * kRate));
  FileWith("long.wav 1\n../sphinx/wav/1.wav 1 1 1 1 1 1 1 1 1\n", "lists/train.tsv");
  EXPECT_TRUE(Fails(train("lists"), {"over 60 s", "too short", "no words"}));
  FileWith("1\n", "sphinx/etc/toy_train.fileids");
  EXPECT_TRUE(Fails(train("sphinx"), {"names 1 recordings", "48 transcripts"}));
  FileWith("<s> 1 </s> (2)\n", "sphinx/etc/toy_train.transcription");
  EXPECT_TRUE(Fails(train("sphinx"), {"transcription:1", "(2)"}));
}

}  // namespace
}  // namespace lode::testing
