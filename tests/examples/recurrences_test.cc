// Each example learns a tiny made-up task, and prints its figure last.
#include <filesystem>
#include <string>

#include "lode/lode.h"
#include "tests/examples/shell.h"

namespace lode::testing {
namespace {

void Put(const std::string& name, const std::string& text) {
  std::filesystem::create_directories(std::filesystem::path(TempPath(name)).parent_path());
  ASSERT_TRUE(WriteFile(TempPath(name), text).ok());
}

std::string Repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

std::string LastLine(const std::string& command) {
  const std::string out = "\n" + Output("examples/" + command + " --threads=1");
  return out.substr(out.rfind('\n', out.size() - 2) + 1);
}

TEST(Examples, CustomCell) {
  const std::string out = Output("examples/custom_cell --graphviz=$T/plan.dot --threads=1");
  const std::string label = "largest difference between the executors: ";
  const size_t at = out.find(label);
  ASSERT_NE(at, std::string::npos) << out;
  // The outputs lie in (-1, 1), and the executors add 256 terms in different orders.
  EXPECT_LT(std::stod(out.substr(at + label.size())), 1e-4);
  EXPECT_NE(out.find("\nplanned: ", at), std::string::npos);
  EXPECT_TRUE(Bytes(TempPath("plan.dot")).starts_with("digraph"));
}

// A word's letters decide its phone. Both kinds are held out, so a model that ignores the
// spelling gets 40% wrong or more.
TEST(Examples, Transduce) {
  std::string dictionary;
  for (int i = 0; i < 50; ++i) {
    dictionary += "aaaa" + std::to_string(i) + " A\nbbbb" + std::to_string(i) + " B\n";
  }
  Put("words", dictionary);
  EXPECT_EQ(LastLine("transduce --dictionary=$T/words --epochs=10"), "word error rate: 0.00\n");
}

TEST(Examples, Sentiment) {
  for (const char* name : {"train", "dev", "test"}) {
    Put(std::string("trees/") + name + ".txt",
        Repeated("(4 (2 a) (4 gem))\n(0 (2 a) (0 bore))\n", 16));
  }
  EXPECT_EQ(LastLine("sentiment --data=$T/trees --epochs=30"), "accuracy: 100.00\n");
  EXPECT_TRUE(Fails("examples/sentiment --data=$T/absent", {"absent/train.txt"}));
}

TEST(Examples, Documents) {
  for (int i = 0; i < 10; ++i) {
    Put("reviews/neg/" + std::to_string(i), Repeated("a bore\n", 12));
    Put("reviews/pos/" + std::to_string(i), Repeated("a gem\n", 12));
  }
  EXPECT_EQ(LastLine("documents --data=$T/reviews"), "accuracy: 100.00\n");
  EXPECT_TRUE(Fails("examples/documents --data=$T/reviews/neg", {"a folder for each class"}));
}

TEST(Examples, LanguageModel) {
  Put("text", Repeated("to and fro\n", 300));
  EXPECT_TRUE(
      LastLine("language_model --text=$T/text --epochs=12").starts_with("bits per character: 0."));
  for (const std::string cell : {"mamba", "delta", "ttt"}) {
    EXPECT_TRUE(LastLine("language_model --text=$T/text --epochs=3 --cell=" + cell)
                    .starts_with("bits per character: 0."))
        << cell;
  }
  EXPECT_TRUE(Fails("examples/language_model --text=$T/text --cell=gru", {"gru", "mamba"}));
  Put("text", "too short");
  EXPECT_TRUE(Fails("examples/language_model --text=$T/text", {"10 characters"}));
}

TEST(Examples, LanguageModelResumesToTheSameBytes) {
  Put("long", Repeated("to and fro and so on\n", 1000));
  const std::string train = "exec examples/language_model --text=$T/long --epochs=2 --threads=1 ";
  Output(train + "--model=$T/whole");
  const Process cut(train + "--model=$T/cut --log_dir=$T/logs");
  cut.AwaitFile(TempPath("logs/metrics.csv"));
  kill(cut.id(), SIGTERM);
  EXPECT_EQ(cut.Wait().code, 130);
  EXPECT_GT(Checkpoint::Load(TempPath("cut.checkpoint")).value().batch, 0);
  Output(train + "--model=$T/cut --resume");
  EXPECT_TRUE(Bytes(TempPath("cut")) == Bytes(TempPath("whole")));
}

TEST(Examples, Signals) {
  std::string table = "take,kind,level\n";
  for (int i = 0; i < 8; ++i)
    table += Repeated(std::to_string(i) + (i % 2 == 0 ? ",low,-1\n" : ",high,1\n"), 3 + i);
  Put("table.csv", table);
  const std::string command = "signals --train=$T/table.csv --test=$T/table.csv --group=take";
  EXPECT_EQ(LastLine(command + " --label=kind"), "accuracy: 100.00\n");
  EXPECT_TRUE(Fails("examples/" + command, {"--label"}));

  table = "day,kind,level\n";
  for (int i = 0; i < 8; ++i) {
    const std::string start = i % 2 == 0 ? "2020-01-01,low," : "2020-01-02,high,";
    table += start + "NA\n" + Repeated(start + (i % 2 == 0 ? "-1\n" : "1\n"), 3 + i) + start + "\n";
  }
  Put("table.csv", table);
  EXPECT_EQ(LastLine("signals --train=$T/table.csv --test=$T/table.csv --label=kind"),
            "accuracy: 100.00\n");
}

}  // namespace
}  // namespace lode::testing
