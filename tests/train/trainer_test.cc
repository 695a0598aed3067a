#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <locale>
#include <numeric>

#include "lode/lode.h"
#include "lode/train/program.h"
#include "tests/data/files.h"
#include "tests/train/lion.h"

namespace lode::testing {
namespace {

using Ids = std::vector<int64_t>;
struct Crash {};

// Learns to give each token's id modulo 3.
struct Toy {
  explicit Toy(double dropout = 0.2) : dropout(dropout) {
    for (int64_t i = 0; i < 10; ++i) {
      sentences.emplace_back(1 + i * 7 % 5);
      std::iota(sentences.back().begin(), sentences.back().end(), i);
    }
  }

  Tensor Loss(const Ids& indices) const {
    const Tensor words = Ragged<int64_t>(Pick(sentences, indices));
    const Tensor labels =
        Gather(Tensor::From<int64_t>({0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2}), words);
    return Mean(CrossEntropy(MatMul(Dropout(Lookup(table, words), dropout), weight), labels));
  }

  // Validation gives `scores` in turn. `before` is called ahead of each batch.
  absl::StatusOr<TrainResult> Train(
      const TrainOptions& options, const std::vector<double>& scores = {},
      const std::function<void(const Batch&)>& before = [](auto&) {}) {
    Trainer trainer(adam, LengthsOf(sentences), options);
    int64_t epoch = 0;
    if (!scores.empty()) {
      trainer.Validate("score", better, [&] {
        if (epoch == interrupted_validation) std::raise(SIGTERM);
        return scores[epoch];
      });
    }
    return trainer.Run([&](const Batch& batch) {
      epoch = batch.epoch;
      before(batch);
      return Loss(batch.indices);
    });
  }

  double dropout;
  Better better = Better::kHigher;
  int64_t interrupted_validation = -1;
  std::vector<Ids> sentences;
  Parameters parameters;
  Parameter table = parameters.Add("table", {15, 4}, init::Normal());
  Parameter weight = parameters.Add("weight", {4, 3}, init::Normal());
  Optimizer adam = Adam(parameters, {.learning_rate = 0.1});
};

TrainOptions Everything(const std::string& name) {
  return {.epochs = 6,
          .max_tokens = 8,
          .bucket = true,
          .accumulate = 2,
          .clip_norm = 1,
          .schedule = schedule::WarmUp(2, schedule::Cosine()),
          .plateau = PlateauOptions{.patience = 0},
          .patience = 2,
          .model = TempPath(name),
          .metadata = {{"kind", "toy"}},
          .resume = true};
}
const std::vector<double> kScores = {1, 0, 3, 2, 3, 9};

std::string Bytes(const std::string& path) { return ReadFile(path).value(); }

TEST(Trainer, Learns) {
  Toy toy;
  const TrainResult result = toy.Train({.epochs = 30, .batch_size = 4}).value();
  EXPECT_EQ(result.best_epoch, 29);
  EXPECT_LT(result.epochs.back().loss, result.epochs.front().loss / 4);
}

TEST(Trainer, StopsEarlyAndKeepsTheBestModel) {
  Toy toy;
  Tensor after_third;
  const TrainResult result = toy.Train(Everything("best"), kScores,
                                       [&](const Batch& batch) {
                                         if (batch.epoch == 3 && batch.number == 0)
                                           after_third = toy.table;
                                       })
                                 .value();
  EXPECT_EQ(result.epochs.size(), 5);
  EXPECT_EQ(result.best_epoch, 2);
  EXPECT_TRUE(SameBits(toy.table, after_third));
  const TensorMap file = LoadTensors(TempPath("best")).value();
  EXPECT_TRUE(SameBits(file.at("table"), after_third));
  EXPECT_EQ(file.metadata, (Metadata{{"kind", "toy"}}));
}

TEST(Trainer, SchedulesMultiplyTheOptimisersRate) {
  Toy toy;
  std::vector<double> rates;
  ASSERT_OK(toy.Train({.epochs = 3,
                       .batch_size = 5,
                       .schedule = schedule::WarmUp(4),
                       .plateau = PlateauOptions{.patience = 0}},
                      kScores, [&](auto&) { rates.push_back(toy.adam.learning_rate()); })
                .status());
  EXPECT_TRUE(Holds(Tensor::From<double>(rates), {0.025, 0.05, 0.075, 0.1, 0.05, 0.05}));
  EXPECT_EQ(toy.adam.learning_rate(), 0.1);
}

TEST(Trainer, AccumulationMatchesOneLargeBatch) {
  Toy large(0);
  Toy small(0);
  const double loss = large.Train({.epochs = 2, .batch_size = 6})->epochs[1].loss;
  EXPECT_NEAR(small.Train({.epochs = 2, .batch_size = 2, .accumulate = 3})->epochs[1].loss, loss,
              1e-5);
  EXPECT_TRUE(Near(small.table, large.table));
}

TEST(Trainer, SameBitsOnAnyThreadCount) {
  EXPECT_TRUE(SameBitsOnAnyThreadCount([] {
    Toy toy;
    EXPECT_TRUE(toy.Train({.epochs = 3, .batch_size = 2}).ok());
    return std::vector<Tensor>{toy.table, toy.weight};
  }));
}

TEST(Trainer, ResumesFromAnyBatchToTheSameFile) {
  int batches = 0;
  ASSERT_OK(Toy().Train(Everything("whole"), kScores, [&](auto&) { ++batches; }).status());
  for (int last = 0; last < batches; ++last) {
    TrainOptions options = Everything("cut" + std::to_string(last));
    if (last % 2 == 0) options.checkpoint_seconds = 0;
    int seen = 0;
    const auto crash = [&](const Batch& /*batch*/) {
      if (seen++ == last) throw Crash();
    };
    EXPECT_THROW(Toy().Train(options, kScores, crash).IgnoreError(), Crash);
    ASSERT_OK(Toy().Train(options, kScores, crash).status());
    EXPECT_LE(seen, batches + (last % 2 == 0 ? 2 : 6)) << last;
    EXPECT_EQ(Bytes(options.model), Bytes(TempPath("whole"))) << last;
  }
  const std::string whole = Bytes(TempPath("whole"));
  unlink(TempPath("whole").c_str());
  ASSERT_OK(Toy().Train(Everything("whole"), kScores, [](auto&) { throw Crash(); }).status());
  EXPECT_EQ(Bytes(TempPath("whole")), whole);
}

TEST(Trainer, TrainsAndResumesACustomOptimizer) {
  const auto train = [](const std::string& name, int64_t fatal_epoch, double keep = 0.99) {
    Toy toy;
    toy.adam = Lion(toy.parameters, keep);
    return toy.Train({.batch_size = 4, .model = TempPath(name), .resume = true}, {},
                     [&](const Batch& batch) {
                       if (batch.epoch == fatal_epoch) throw Crash();
                     });
  };
  const TrainResult result = train("lion", -1).value();
  EXPECT_LT(result.epochs.back().loss, result.epochs.front().loss / 2);
  EXPECT_THROW(train("cub", 3).IgnoreError(), Crash);
  EXPECT_REFUSED(train("cub", 0, 0.9), "keep of Lion");
  ASSERT_OK(train("cub", 0).status());
  EXPECT_EQ(Bytes(TempPath("cub")), Bytes(TempPath("lion")));
}

TEST(Trainer, CtrlCSavesFirst) {
  ASSERT_OK(Toy().Train(Everything("calm"), kScores).status());
  const auto stopped = Toy().Train(Everything("stopped"), kScores, [](const Batch& batch) {
    if (batch.epoch == 1 && batch.number == 0) std::raise(SIGINT);
  });
  EXPECT_TRUE(absl::IsCancelled(stopped.status()));
  const Checkpoint checkpoint = Checkpoint::Load(TempPath("stopped.checkpoint")).value();
  EXPECT_EQ(checkpoint.epoch, 1);
  EXPECT_EQ(checkpoint.batch, 2);
  ASSERT_OK(Toy().Train(Everything("stopped"), kScores).status());
  EXPECT_EQ(Bytes(TempPath("stopped")), Bytes(TempPath("calm")));
}

TEST(Trainer, ASignalAtTheVeryEndIsNotSwallowed) {
  TrainOptions options = {.epochs = 2, .batch_size = 5, .model = TempPath("end"), .resume = true};
  ASSERT_OK(Toy().Train(options, kScores).status());
  for (const bool in_validation : {false, true}) {
    options.model = TempPath(in_validation ? "end1" : "end0");
    Toy toy;
    if (in_validation) toy.interrupted_validation = 1;
    const auto stopped = toy.Train(options, kScores, [&](const Batch& batch) {
      if (!in_validation && batch.epoch == 1 && batch.number == 1) std::raise(SIGINT);
    });
    EXPECT_TRUE(absl::IsCancelled(stopped.status()));
    ASSERT_OK(Toy().Train(options, kScores, [](auto&) { throw Crash(); }).status());
    EXPECT_EQ(Bytes(options.model), Bytes(TempPath("end")));
  }
}

TEST(Trainer, RefusesASecondRunOnTheSameFile) {
  const std::string folder = TempPath("twice/");
  std::filesystem::create_directory(folder);
  std::filesystem::create_symlink("model", folder + "link");
  const auto second = [&](const Batch& /*batch*/) {
    for (const char* name : {"model", "./model", "link"}) {
      EXPECT_REFUSED(Toy().Train({.model = folder + name}), name, "another run");
    }
  };
  ASSERT_OK(Toy().Train({.epochs = 2, .model = folder + "model"}, {}, second).status());
  ASSERT_OK(Toy().Train({.epochs = 1, .model = folder + "model"}).status());
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 3);
}

TEST(Trainer, ResumesOnlyWithTheSameSettings) {
  ASSERT_OK(Toy().Train(Everything("same"), kScores).status());
  using Change = std::function<void(Toy&, TrainOptions&)>;
  const auto adam = [](AdamOptions options) -> Change {
    options.learning_rate = 0.1;
    return [options](Toy& toy, auto&) { toy.adam = Adam(toy.parameters, options); };
  };
  const std::map<std::string, Change> changes = {
      {"beta1 (\"0.9\" then, \"0.8\" now)", adam({.beta1 = 0.8})},
      {"beta2", adam({.beta2 = 0.9990001})},
      {"epsilon", adam({.epsilon = 1e-7})},
      {"weight_decay", adam({.weight_decay = 0.1})},
      {"dense_updates", adam({.dense_updates = true})},
      {"learning rate", [](Toy& toy, auto&) { toy.adam.SetLearningRate(0.10000001); }},
      {"optimiser", [](Toy& toy, auto&) { toy.adam = Sgd(toy.parameters); }},
      {"rate factor of table", [](Toy& toy, auto&) { toy.adam.SetRateFactor(toy.parameters, 2); }},
      {"weight decay of table", [](Toy& toy, auto&) { toy.adam.SetWeightDecay(toy.table, 1); }},
      {"frozen parameters", [](Toy& toy, auto&) { toy.table.SetFrozen(true); }},
      {"pinned rows of table", [](Toy& toy, auto&) { toy.table.PinRow(0); }},
      {"Better", [](Toy& toy, auto&) { toy.better = Better::kLower; }},
      {"plateau", [](auto&, TrainOptions& options) { options.plateau->factor = 0.1; }},
      {"plateau (", [](auto&, TrainOptions& options) { options.plateau.reset(); }},
      {"schedule", [](auto&, TrainOptions& options) { options.schedule = {}; }},
      {"loss_per_example", [](auto&, TrainOptions& options) { options.loss_per_example = true; }},
      {"setting dev", [](auto&, TrainOptions& options) { options.settings["dev"] = "other"; }}};
  for (const auto& [name, change] : changes) {
    Toy toy;
    TrainOptions options = Everything("same");
    change(toy, options);
    EXPECT_REFUSED(toy.Train(options, kScores), "same.checkpoint", name);
  }
}

TEST(Trainer, ResumesUnderAnyLocale) {
  struct Grouping : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  TrainOptions options = Everything("locale");
  options.seed = 1234;
  ASSERT_OK(Toy().Train(options, kScores).status());
  const std::locale usual = std::locale::global(std::locale(std::locale(), new Grouping));
  const absl::Status resumed = Toy().Train(options, kScores).status();
  std::locale::global(usual);
  ASSERT_OK(resumed);

  // A checkpoint with few settings, spelled in its writer's locale.
  Checkpoint checkpoint = Checkpoint::Load(TempPath("locale.checkpoint")).value();
  checkpoint.extra.metadata = {{"seeds", "1.234"}, {"learning rates or clipping", "0,1 1"}};
  ASSERT_OK(checkpoint.Save(TempPath("locale.checkpoint")));
  ASSERT_OK(Toy().Train(options, kScores).status());
  options.seed = 1235;
  EXPECT_REFUSED(Toy().Train(options, kScores), "seeds");
}

TEST(Trainer, NeverTakesAnotherRunsCheckpoint) {
  TrainOptions options = Everything("other");
  const auto crash = [](const Batch& batch) {
    if (batch.epoch == 1) throw Crash();
  };
  EXPECT_THROW(Toy().Train(options, kScores, crash).IgnoreError(), Crash);
  const std::string unfinished = Bytes(TempPath("other.checkpoint"));
  options.seed = 5;
  EXPECT_REFUSED(Toy().Train(options, kScores), "other.checkpoint", "seed");
  options.resume = false;
  ASSERT_OK(Toy().Train(options, kScores).status());
  EXPECT_EQ(Bytes(TempPath("other.checkpoint.old")), unfinished);

  options.resume = true;
  FileWith(unfinished.substr(0, unfinished.size() - 1), "other.checkpoint");
  EXPECT_REFUSED(Toy().Train(options, kScores), "other.checkpoint");
  FileWith(Bytes(TempPath("other")), "other.checkpoint");
  EXPECT_REFUSED(Toy().Train(options, kScores), "not a checkpoint");
}

TEST(Trainer, FindsUnwritablePathsBeforeTraining) {
  const auto never = [](const Batch& /*batch*/) { throw Crash(); };
  EXPECT_REFUSED(Toy().Train({.model = TempPath("no/folder")}, {}, never), "no/folder");
  EXPECT_REFUSED(Toy().Train({.model = TempPath("")}, {}, never), "directory");
  EXPECT_REFUSED(Toy().Train({.log_dir = FileWith("") + "/logs"}, {}, never), "logs");
}

TEST(Trainer, FindsTooLittleRoomBeforeTraining) {
  const auto train = [](const std::string& name, rlim_t room, int& batches) {
    Toy toy;
    const Parameter large = toy.parameters.Add("large", {10'000}, init::Zeros());
    rlimit usual = {};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit limit = {std::min(room, usual.rlim_cur), usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
    Trainer trainer(toy.adam, {1}, {.epochs = 2, .model = TempPath(name)});
    trainer.Validate("score", Better::kHigher, [] { return 0; });
    absl::Status status =
        trainer.Run([&](const Batch&) { return ++batches * Sum(large); }).status();
    setrlimit(RLIMIT_FSIZE, &usual);
    return status;
  };
  int batches = 0;
  // The weights, two averages and the best weights take 160,000 bytes.
  EXPECT_REFUSED(train("cramped", 159'000, batches), "cramped.checkpoint", "needs room");
  EXPECT_EQ(batches, 0);
  ASSERT_OK(train("snug", 170'000, batches));
}

TEST(Trainer, GoesOnWithoutItsCurves) {
  const std::string logs = TempPath("lost");
  const auto spoil = [&](const Batch& /*batch*/) {
    std::filesystem::remove_all(logs);
    FileWith("", "lost");
  };
  ::testing::internal::CaptureStderr();
  const auto result = Toy().Train({.epochs = 2, .log_dir = logs}, {}, spoil);
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("without the curves"), std::string::npos);
  EXPECT_EQ(result.value().epochs.size(), 2);
}

TEST(Trainer, RefusesAnOptimiserThatGetsNoGradient) {
  Toy toy;
  const Toy other;
  toy.adam = Adam(other.parameters);
  EXPECT_ERROR(toy.Train({.model = TempPath("idle")}), "Trainer", "none of the optimiser's");
  EXPECT_FALSE(std::filesystem::exists(TempPath("idle")));
}

TEST(Trainer, AFailedWriteLeavesTheOldFilesWhole) {
  ASSERT_OK(Toy().Train(Everything("roomy"), kScores).status());
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  std::string checkpoint;
  const auto failed = Toy().Train(Everything("full"), kScores, [&](const Batch& batch) {
    if (batch.epoch != 1) return;
    checkpoint = Bytes(TempPath("full.checkpoint"));
    const rlimit small = {100, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
  });
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_REFUSED(failed, "full.checkpoint", "cannot write");
  EXPECT_EQ(Bytes(TempPath("full.checkpoint")), checkpoint);
  ASSERT_OK(Toy().Train(Everything("full"), kScores).status());
  EXPECT_EQ(Bytes(TempPath("full")), Bytes(TempPath("roomy")));
}

TEST(Trainer, NamesTheBatchOfANaN) {
  Toy toy;
  toy.weight.Assign(Tensor::Full({4, 3}, NAN));
  EXPECT_ERROR(toy.Train({}), "Adam", "table", "epoch 1, batch 1,");
  EXPECT_ERROR(toy.Train({.batch_size = 2, .shuffle = false, .check_finite = true}), "MatMul",
               "sequence 0", "epoch 1", "examples 0 1");
}

TEST(Trainer, NamesEachBatchOfAnUpdate) {
  Toy toy;
  const auto spoil = [&](const Batch& batch) {
    if (batch.epoch == 1 && batch.number == 3) toy.weight.Assign(Tensor::Full({4, 3}, NAN));
  };
  EXPECT_ERROR(toy.Train({.batch_size = 2, .shuffle = false, .accumulate = 2}, {}, spoil),
               "(in epoch 2, batches 3 to 4, on examples 4 5 6 7)");
}

TEST(Trainer, Misuse) {
  Toy toy;
  EXPECT_ERROR(toy.Train({.epochs = 0}), "0 epochs");
  EXPECT_ERROR(toy.Train({.patience = 1}), "Validate");
  EXPECT_ERROR(toy.Train({.resume = true}), "model path");
  EXPECT_ERROR(Trainer(toy.adam, {}), "no training examples");
  EXPECT_ERROR(Trainer(toy.adam, {1}).Run([&](const Batch&) { return toy.table.value(); }), "Mean");
}

TEST(OrExit, ThrowsAnErrorThatARunGivesBackAsItsStatus) {
  const absl::Status missing = absl::NotFoundError("no such file");
  EXPECT_ERROR(OrExit(absl::StatusOr<int>(missing)), "no such file");
  EXPECT_EQ(OrExit(absl::StatusOr<int>(3)), 3);
  EXPECT_EQ(Toy().Train({}, {}, [&](auto&) { OrExit(missing); }).status(), missing);
}

TEST(Checkpoint, ServesAHandWrittenLoop) {
  const auto step = [](Toy& toy) {
    Tape tape;
    toy.adam.Step(tape.Backward(toy.Loss({1, 2, 3})));
  };
  Toy first;
  step(first);
  first.adam.SetLearningRate(1.0 / 30);
  first.adam.SetRateFactor(first.parameters, 0.7);
  ASSERT_OK(Checkpoint::Of(first.adam, 3, 4).Save(TempPath("own")));
  step(first);
  Toy second;
  const Checkpoint checkpoint = Checkpoint::Load(TempPath("own")).value();
  Sgd other(second.parameters);
  EXPECT_REFUSED(checkpoint.Restore(other), "Sgd");
  EXPECT_TRUE(SameBits(second.table, Toy().table));
  EXPECT_EQ(other.learning_rate(), SgdOptions().learning_rate);
  Checkpoint forged = checkpoint;
  forged.optimizer.metadata["learning rate"] = "-1";
  EXPECT_REFUSED(forged.Restore(second.adam), "learning rate", "-1");
  ASSERT_OK(checkpoint.Restore(second.adam));
  EXPECT_EQ(second.adam.learning_rate(), 1.0 / 30);
  step(second);
  EXPECT_TRUE(SameBits(second.table, first.table));

  TensorMap newer = checkpoint.ToTensors();
  newer.metadata["checkpoint_version"] = "2";
  EXPECT_REFUSED(Checkpoint::FromTensors(newer), "version \"2\"");
  EXPECT_TRUE(absl::IsNotFound(Checkpoint::Load(TempPath("absent")).status()));
}

TEST(Prefetch, GivesItemsAndErrorsInOrderOffTheTape) {
  for (const int threads : {1, 2}) {
    const ThreadLimit limit(threads);
    const Tape tape;
    Prefetch<int64_t> squares(3, [](int64_t i) {
      if (i == 1 || IsTraining()) throw Error("bad item");
      return i * i;
    });
    EXPECT_EQ(squares.Next(), 0);
    EXPECT_ERROR(squares.Next(), "bad item");
    EXPECT_EQ(squares.Next(), 4);
    EXPECT_ERROR(squares.Next(), "all 3 items");
  }
}

TEST(Replicas, SharesAreDisjointAndBalancedByTokens) {
  struct OneOfThree : Replicas {
    int rank() const override { return number; }
    int size() const override { return 3; }
    int number = 0;
  } replicas;
  std::vector<Ids> shares;
  for (; replicas.number < 3; ++replicas.number) {
    shares.push_back(replicas.Share({5, 4, 3, 2, 1, 0}, {9, 1, 5, 4, 6, 2}));
  }
  EXPECT_EQ(shares, (std::vector<Ids>{{0}, {5, 4, 1}, {3, 2}}));
}

TEST(Metrics, SpansAreReadAsTheConllScorerReadsThem) {
  TagScore score;
  score.Add(Words("I-a I-a O B-b B-b I-a O"), Words("B-a I-a O B-b I-b B-a O"));
  score.Add(Words("I-a S-b B-c E-c"), Words("S-a S-b B-c I-c"));
  EXPECT_TRUE(score.has_spans());
  EXPECT_DOUBLE_EQ(score.precision(), 100.0 * 5 / 7);
  EXPECT_DOUBLE_EQ(score.recall(), 100.0 * 5 / 6);
  EXPECT_DOUBLE_EQ(score.f1(), 100.0 * 10 / 13);
  EXPECT_DOUBLE_EQ(score.accuracy(), 100.0 * 6 / 11);
  TagScore parts;
  parts.Add(Words("NOUN S VERB"), Words("NOUN S SYM"));
  EXPECT_FALSE(parts.has_spans());
  EXPECT_EQ(TagScore().f1(), 0);
  EXPECT_EQ(Accuracy(Ragged<int64_t>({{1, 2, 3}, {4}}), Ragged<int64_t>({{1, 0, 3}, {4}})), 75);
}

TEST(LearningCurves, NamesStayText) {
  LearningCurves curves({"epoch", "=1+1", "<a href=\"x\">&\x01\xFF"});
  curves.Add({1, 0.5, NAN});
  curves.Add({2, -0.25, INFINITY});
  EXPECT_EQ(curves.Csv(), "epoch,'=1+1,\"<a href=\"\"x\"\">& ?\"\n1,0.5,\n2,-0.25,inf\n");
  const std::string svg = curves.Svg();
  EXPECT_NE(svg.find("&lt;a href=\"x\"&gt;&amp; ?<"), std::string::npos);
  EXPECT_EQ(svg.find("nan"), std::string::npos);
  EXPECT_EQ(svg.find("inf"), std::string::npos);
}

TEST(LearningCurves, TheTrainerWritesThem) {
  ASSERT_OK(Toy().Train({.epochs = 2, .log_dir = TempPath("a/b")}, kScores).status());
  EXPECT_TRUE(Bytes(TempPath("a/b/metrics.csv"))
                  .starts_with("epoch,loss,score,learning rate,tokens a second\n1,"));
  EXPECT_TRUE(Bytes(TempPath("a/b/curves.svg")).ends_with("</svg>\n"));
}

TEST(ProgressBar, LogsPlainLinesWithoutATerminal) {
  ::testing::internal::CaptureStderr();
  ProgressBar bar(4, {.done = 1, .log_seconds = 0});
  bar.SetLabel("epoch 1");
  bar.Advance(0.5, 10);
  const std::string line = ::testing::internal::GetCapturedStderr();
  EXPECT_NE(line.find("epoch 1  50%  loss 0.5000"), std::string::npos) << line;
  EXPECT_EQ(line.find_first_of("\r\x1b"), std::string::npos);
}

}  // namespace
}  // namespace lode::testing
