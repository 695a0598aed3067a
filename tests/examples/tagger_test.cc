// The tagger and the pronouncer, through their command lines.
#include <sys/resource.h>

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "lode/framework/sanitizers.h"
#include "lode/lode.h"
#include "tests/data/forms.h"
#include "tests/examples/shell.h"

namespace lode::testing {
namespace {

const std::string kData = "tests/examples/testdata/";
const std::string kTinyCorpus = kData + "tiny.conllu";
const std::string kTagger = "examples/tagger --threads=1 ";
const std::string kTrain =
    kTagger + "train --hidden=8 --layers=1 --learning_rate=0.05 --batch_tokens=10 --dropout=0.1 ";
// Written by the first release, as `kTrain --epochs=30`. Never make these two files again.
const std::string kFirstModel = kData + "version1.safetensors";
const std::string kTag = kTagger + "tag --model=" + kFirstModel;

TEST(FormatVersion1, TheModelPredictsAsItDid) {
  EXPECT_EQ(Output(kTagger + "eval --model=" + kFirstModel + " --input=" + kTinyCorpus),
            "accuracy: 100.00\n");
  EXPECT_EQ(Output("echo 'the DOG sees a café .' | " + kTag),
            "the\tDET\nDOG\tNOUN\nsees\tVERB\na\tDET\ncafé\tNOUN\n.\tPUNCT\n\n");
}

TEST(FormatVersion1, TheModelMayComeFromAPipe) {
  const std::string eval = kTagger + "eval --input=" + kTinyCorpus;
  EXPECT_EQ(Output("cat " + kFirstModel + " | " + eval + " --model=-"), "accuracy: 100.00\n");
  FileWith(Bytes(kFirstModel).substr(0, 100), "cut");
  EXPECT_TRUE(Fails(eval + " --model=$T/cut", {"/cut: ", "cut short"}));
}

TEST(FormatVersion1, TheCheckpointResumes) {
  FileWith(Bytes(kFirstModel + ".checkpoint"), "old.checkpoint");
  const std::string resume = kTrain + "--resume --model=$T/old --train=" + kTinyCorpus;
  EXPECT_TRUE(absl::StrContains(Output(resume + " --epochs=30 2>&1"), "after 30 epochs"));
  const TensorMap restored = LoadTensors(TempPath("old")).value();
  const TensorMap first = LoadTensors(kFirstModel).value();
  for (const auto& [name, values] : first) EXPECT_TRUE(SameBits(restored.at(name), values)) << name;
  Output(resume + " --epochs=31");
  EXPECT_EQ(Output(kTagger + "eval --model=$T/old --input=" + kTinyCorpus), "accuracy: 100.00\n");
}

TEST(Tagger, TrainsInThePrecisionOfItsFlagWhichItsFileAndCheckpointKeep) {
  const std::string train =
      kTrain + "--hidden=20 --epochs=30 --model=$T/rounded --train=" + kTinyCorpus;
  Output(train + " --precision=bfloat16");
  EXPECT_EQ(LoadFunction(TempPath("rounded"))->parameters().Get("out.weight").precision(),
            Precision::kBfloat16);
  const std::string eval = kTagger + "eval --model=$T/rounded --input=" + kTinyCorpus;
  EXPECT_EQ(Output(eval), "accuracy: 100.00\n");
  EXPECT_EQ(Output(eval + " --precision=int8"), "accuracy: 100.00\n");
  EXPECT_TRUE(Fails(train + " --resume", {"precision of", "bfloat16"}));
  EXPECT_TRUE(Fails(eval + " --precision=half", {"float32, bfloat16 or int8"}));
}

TEST(Tagger, ChangesOnlyTheTagColumn) {
  FileWith(absl::StrReplaceAll(Bytes(kTinyCorpus), {{"NOUN", "_"}, {"VERB", "X"}}));
  EXPECT_EQ(Output(kTag + " --input=$T/input"), Bytes(kTinyCorpus));
}

TEST(Tagger, KeepsEveryWordOfItsInput) {
  FileWith("She works at NASA\nHe left the BBC\n");
  EXPECT_EQ(Output(kTag + " --input=$T/input | cut -s -f1 | xargs"),
            "She works at NASA He left the BBC\n");
  FileWith("n1\tThe ferry left at noon .\n");
  EXPECT_TRUE(Fails(kTag + " --input=$T/input", {"input:1", "--format"}));
  EXPECT_TRUE(Fails(kTag + " --format=plain <$T/input >>$T/input", {"being read"}));
}

TEST(Tagger, AnswersBeforeItsInputCloses) {
  // The writer holds the pipe open until the answer has come back.
  EXPECT_EQ(Output("mkfifo $T/back; { echo the cat; head -n 2 $T/back >$T/answer; } | " + kTag +
                   " >$T/back; cat $T/answer"),
            "the\tDET\ncat\tNOUN\n");
}

TEST(Tagger, TagsAnyLengthInBoundedMemory) {
  if (internal::kAddressSanitizer) GTEST_SKIP() << "The sanitizer holds on to freed memory.";
  // The peak resident size, in KiB.
  const auto peak = [](const std::string& text) {
    FileWith(text);
    const Process process("exec " + kTag + " --input=$T/input");
    rusage usage = {};
    int status = 0;
    wait4(process.id(), &status, 0, &usage);
    EXPECT_EQ(status, 0);
    return usage.ru_maxrss;
  };
  const int64_t small = peak(Repeated("cat ", 10'000));
  EXPECT_LT(peak(Repeated("cat ", 100'000)), 2 * small);
  EXPECT_EQ(Bytes(TempPath("stdout")).find("\n\n"), Bytes(TempPath("stdout")).size() - 2);
  EXPECT_LT(peak(Repeated("c", 1'000'000)), 2 * small);
}

TEST(Tagger, LearnsFromAFileWithNoBlankLines) {
  const std::string sentence = "Ada B-PER\nleft O\nOslo B-LOC\n. O\n";
  FileWith(Repeated(sentence + '\n', 70), "broken");
  Output(kTrain + "--epochs=1 --train=$T/broken --model=$T/with");
  FileWith(Repeated(sentence, 70), "unbroken");
  EXPECT_TRUE(
      absl::StrContains(Output(kTrain + "--epochs=1 --train=$T/unbroken --model=$T/without 2>&1"),
                        "unbroken:1: this sentence has more than 250 words"));
  EXPECT_TRUE(Bytes(TempPath("with")) == Bytes(TempPath("without")));
}

TEST(Tagger, KeepsTheRulesOfBioOrSaysWhyNot) {
  const auto train = [](const std::string& text) {
    FileWith(text);
    const std::string log = Output(kTrain + "--epochs=1 --train=$T/input --model=$T/m 2>&1");
    return absl::UnknownError(log + "scheme " + LoadTensors(TempPath("m"))->metadata.at("scheme"));
  };
  EXPECT_REFUSED(train("word\ttag\nAda\tB-PER\nKing\tI-PER\nleft\tO\n"), "header", "scheme bio");
  EXPECT_REFUSED(train("a PER-B\nb PER-I\n\nc PER-B\nd O\ne PER-I\n"), "input:6", "scheme bio");
  EXPECT_REFUSED(train("a B-PER\nb 0\nc O\nd PER\ne O\n"), "input:2: the tag \"0\"",
                 "input:4: the tag \"PER\"", "scheme none");
  EXPECT_REFUSED(train("det the\nnoun cat\nnoun dog\n"), "swapped", "--word_column");
}

TEST(Tagger, GivesF1OrSaysWhyNot) {
  const std::string score = kTagger + "score --gold=$T/gold --predicted=$T/guess";
  FileWith("Ada\tPER-B\nKing\tPER-I\nleft\tO\nOslo\tLOC-B\n", "gold");
  FileWith("Ada\tPER-B\nKing\tO\nleft\tO\nOslo\tLOC-B\n", "guess");
  EXPECT_EQ(Output(score), "accuracy: 75.00\nprecision: 50.00\nrecall: 50.00\nf1: 50.00\n");
  for (const char* name : {"gold", "guess"}) FileWith("Ada\tPER\nleft\tO\nus\tO\n", name);
  EXPECT_TRUE(absl::StrContains(Output(score + " 2>&1"), "no F1, since tags such as \"PER\""));
}

TEST(Tagger, HandlesUnseenWordsCharactersAndLabels) {
  FileWith("The DET\n猫 NEW\nsleeps VERB\n. PUNCT\n");
  EXPECT_EQ(Output(kTagger + "eval --input=$T/input --model=" + kFirstModel), "accuracy: 75.00\n");
}

TEST(Tagger, EveryFormOfAFileTrainsTheSameModel) {
  Output(kTrain + "--epochs=1 --model=$T/clean --train=" + kTinyCorpus);
  for (const auto& [name, bytes] : SavedForms(Bytes(kTinyCorpus))) {
    FileWith(bytes);
    Output(kTrain + "--epochs=1 --model=$T/form --train=$T/input --threads=3");
    EXPECT_TRUE(Bytes(TempPath("form")) == Bytes(TempPath("clean"))) << name;
  }
}

TEST(Tagger, ResumesToTheSameFileAfterASignal) {
  const std::string train =
      kTrain + "--epochs=12 --resume --train=" + kTinyCorpus + " --dev=" + kTinyCorpus;
  Output(train + " --model=$T/whole");
  int round = 0;
  for (const int signal : {SIGKILL, SIGKILL, SIGKILL, SIGINT}) {
    const std::string name = "cut" + std::to_string(round);
    const std::string command = "exec " + train + " --model=$T/" + name;
    const Process process(command);
    process.AwaitFile(TempPath(name));
    usleep(3000 * (round++ % 3));
    kill(process.id(), signal);
    const int code = process.Wait().code;
    EXPECT_TRUE(code == 128 + signal || code == 0) << code;
    Output(command);
    EXPECT_TRUE(Bytes(TempPath(name)) == Bytes(TempPath("whole"))) << name;
  }
}

TEST(Tagger, ResumesOnlyWithTheSameDevFile) {
  const std::string train = kTrain + "--epochs=1 --resume --model=$T/dev --train=" + kTinyCorpus;
  Output(train + " --dev=" + kTinyCorpus);
  FileWith(absl::StrReplaceAll(Bytes(kTinyCorpus), {{"NOUN", "VERB"}}));
  EXPECT_TRUE(Fails(train + " --dev=$T/input", {"dev.checkpoint", "--dev"}));
  FileWith(Bytes(kTinyCorpus));
  Output(train + " --dev=$T/input");
}

TEST(Tagger, NeverEmitsAnIllegalSpan) {
  // One span starts with "I-", by mistake. The model has learnt next to nothing.
  FileWith("a B-x\nb I-x\nb I-x\nb I-x\n\nc O\nd B-y\ne I-y\n\nf I-y\nb B-x\nb I-x\n", "spans");
  EXPECT_TRUE(absl::StrContains(
      Output(kTrain + "--epochs=1 --train=$T/spans --dev=$T/spans --model=$T/spanner 2>&1"),
      "spans:10"));
  const std::string tagged =
      Output("printf 'b b b e\\ne e b c b\\n' | " + kTagger + "tag --model=$T/spanner");
  std::string before = "O";
  for (const std::string& line : std::vector<std::string>(absl::StrSplit(tagged, '\n'))) {
    const std::string tag = line.empty() ? "O" : Words(line)[1];
    EXPECT_TRUE(tag[0] != 'I' || tag.substr(1) == before.substr(1)) << tagged;
    before = tag;
  }
  EXPECT_EQ(LoadTensors(TempPath("spanner"))->metadata.at("scheme"), "bio");
}

TEST(Tagger, ScoresTwoFiles) {
  FileWith("a B-x\nb I-x\nc O\n\nd B-y\n", "gold");
  FileWith("a B-x\r\nb O\r\nc O\r\n\r\nd B-y", "guess");
  const std::string score = kTagger + "score --gold=$T/gold --predicted=$T/guess";
  EXPECT_EQ(Output(score), "accuracy: 75.00\nprecision: 50.00\nrecall: 50.00\nf1: 50.00\n");
  FileWith("a B-x\nb O\nc O\n\ne B-y\n", "guess");
  EXPECT_TRUE(Fails(score, {"guess:5", "gold:5"}));
  FileWith("a B-x\nb O\nc O\n", "guess");
  EXPECT_TRUE(Fails(score, {"1 sentences", "has 2"}));
}

TEST(Tagger, PretrainedVectorsTravelInTheModel) {
  FileWith("3 2\ncat 1 0\nkitten 1 0\n<unk> 0 1\n", "vectors");
  Output(kTrain + "--epochs=2 --vectors=$T/vectors --model=$T/informed --train=" + kTinyCorpus);
  const Tensor table = LoadTensors(TempPath("informed"))->at("pretrained.weight");
  EXPECT_TRUE(Holds(table / (0.3 * std::sqrt(2)), {0, 0, 1, 0, 1, 0, 0, 1}));
  EXPECT_TRUE(
      Output("echo Kitten | " + kTagger + "tag --model=$T/informed").starts_with("Kitten\t"));
}

TEST(Tagger, IsTunedByAProgramThatLacksItsSource) {
  Output(kTrain + "--epochs=30 --model=$T/first --train=" + kTinyCorpus);
  FileWith(absl::StrReplaceAll(Bytes(kTinyCorpus), {{"NOUN", "VERB"}, {"VERB", "NOUN"}}),
           "swapped");
  const std::string eval = kTagger + "eval --input=$T/swapped --model=$T/";
  const std::string before = Output(eval + "first");
  ASSERT_NE(before, "accuracy: 100.00\n");

  const std::string tune = "examples/tagger_tune --threads=1 --train=$T/swapped --from=";
  EXPECT_EQ(Output(tune + "$T/first --model=$T/second --epochs=60 --learning_rate=0.05"),
            "before, " + before + "after, accuracy: 100.00\n");
  EXPECT_EQ(Output(eval + "second"), "accuracy: 100.00\n");
  EXPECT_EQ(LoadFunction(TempPath("second")).value().outputs().size(), 2);

  EXPECT_TRUE(Fails(tune + kFirstModel + " --model=$T/third", {"no graph"}));
  FileWith("the\tARTICLE\ncat\tNOUN\n\n", "swapped");
  EXPECT_TRUE(Fails(tune + "$T/first --model=$T/third", {"ARTICLE"}));
}

TEST(Tagger, SaysWhatIsWrong) {
  const std::string train = kTrain + "--train=" + kTinyCorpus;
  EXPECT_TRUE(Fails(kTagger, {"tagger train"}));
  EXPECT_TRUE(Fails(train, {"--model"}));
  EXPECT_TRUE(Fails(train + " --model=$T/no/folder", {"no/folder", "cannot write"}));
  EXPECT_TRUE(Fails(train + " --model=/dev/full --epochs=1", {"No space left"}));
  EXPECT_TRUE(Fails(train + " --model=$T/m --hidden=0", {"--hidden"}));
  EXPECT_TRUE(Fails(kTag + " --input=" + kTinyCorpus + " >/dev/full", {"standard output"}));
  FileWith("a X\nb\xFF Y\n");
  EXPECT_TRUE(Fails(kTrain + "--train=$T/input --model=$T/m", {"input:2", "UTF-8"}));
  Output("seq 2001 | sed 's/^/word T/' >$T/input");
  EXPECT_TRUE(Fails(kTrain + "--train=$T/input --model=$T/m", {"2001 different tags"}));
  FileWith(Bytes(kTinyCorpus), "precious");
  EXPECT_TRUE(Fails(kTrain + "--train=$T/precious --model=$T/./precious", {"--model", "--train"}));
}

TEST(Tagger, DoesNotTrustAModelFile) {
  const auto with = [](const std::string& key, const std::string& value) {
    TensorMap file = LoadTensors(kFirstModel).value();
    file.metadata[key] = value;
    EXPECT_TRUE(SaveTensors(TempPath("odd"), file).ok());
    return kTagger + "eval --model=$T/odd --input=" + kTinyCorpus;
  };
  EXPECT_TRUE(Fails(with("tagger_version", "2"), {"odd", "version 2"}));
  EXPECT_TRUE(Fails(with("hidden", "99999"), {"odd", "do not fit"}));
  EXPECT_TRUE(Fails(with("hidden", "7"), {"odd", "misshapen"}));
  EXPECT_TRUE(Fails(with("scheme", "bio"), {"odd", "BIO"}));
  EXPECT_TRUE(Fails(kTag + ".checkpoint --input=" + kTinyCorpus, {"not a tagger's model"}));
}

TEST(Pronounce, ScoresUnseenWords) {
  std::string dictionary;
  for (const char* word : {"ab", "abb", "ba", "bab"}) dictionary += std::string(word) + " A B\n";
  FileWith(dictionary);
  EXPECT_TRUE(Output("examples/pronounce --dictionary=$T/input --epochs=30 --threads=1")
                  .ends_with("word error rate: 0.00\n"));
  EXPECT_TRUE(Fails("examples/pronounce --dictionary=$T/absent", {"absent"}));
}

}  // namespace
}  // namespace lode::testing
