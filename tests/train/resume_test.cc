// What a run changes besides its optimiser's parameters, and the ways in which it could be lost.
#include <unistd.h>

#include <csignal>

#include "lode/lode.h"
#include "tests/data/files.h"

namespace lode::testing {
namespace {

struct PowerCut {};

// Trains a head on a body that keeps statistics. The loss carries a state, and moves a shadow
// weight.
struct FineTuning {
  explicit FineTuning(const std::string& name, bool body_apart = false)
      : body(body_apart ? apart : p / "body", 2) {
    options.model = TempPath(name);
    if (!body_apart)
      options.function = Compile(p, [&](const Tensor& x) { return head(body(x)); }, x);
  }

  // `before` is called with the number of each batch of the run, from 0.
  absl::Status Run(const std::function<void(int64_t)>& before = [](int64_t) {}) {
    Trainer trainer(adam, std::vector<int64_t>(3, 1), options);
    TensorMap& carried = trainer.carried();
    trainer.Validate("score", Better::kHigher, [&] {
      validating();
      return -std::abs(body_count().Item<int64_t>() - 6);  // The second epoch is the best.
    });
    return trainer
        .Run([&](const Batch& batch) {
          const Tensor y = head(body(x * (1 + batch.number)));
          carried["sum"] = Detach(carried.contains("sum") ? carried["sum"] / 2 + y : y);
          shadow.Assign(Detach(0.5 * (Tensor(shadow) + head.bias())));
          before(3 * batch.epoch + batch.number);
          return Mean(Pow(y + Dropout(carried["sum"], 0.5), 2));
        })
        .status();
  }

  Tensor body_count() const {
    return options.function.defined() ? p.Get("body.num_batches_tracked")
                                      : apart.Get("num_batches_tracked");
  }
  std::string Weights() const {
    return SerializeTensors(p.ToTensors()).value() + SerializeTensors(apart.ToTensors()).value();
  }
  std::string File(const std::string& ending = "") const {
    return ReadFile(options.model + ending).value_or("");
  }

  const Parameters p;
  const Parameters apart;
  const BatchNormalization body;
  const Linear head{p / "head", 2, 1};
  const Parameter shadow = p.Add("shadow", Tensor::Zeros({1}));
  const Tensor x = RandomTensor({6, 2}, 1) + 5;
  Adam adam{p / "head", {.learning_rate = 0.1}};
  TrainOptions options = {.epochs = 3,
                          .batch_size = 1,
                          .schedule = schedule::Cosine(),
                          .resume = true,
                          .checkpoint_seconds = 0};
  std::function<void()> validating = [] {};
};

std::function<void(int64_t)> CutAt(int64_t last) {
  return [last](int64_t batch) {
    if (batch == last) throw PowerCut();
  };
}

// Raises SIGTERM, waits until the checkpoint changes, and is then killed in the middle of its work.
void DieSoonAfterASignal(const FineTuning& run) {
  const std::string before = run.File(".checkpoint");
  std::raise(SIGTERM);
  for (int i = 0; i < 60'000 && run.File(".checkpoint") == before; ++i) usleep(1000);
  throw PowerCut();
}

TEST(Resuming, GivesTheSameModelWhateverElseTheLossChanges) {
  FineTuning whole("uncut");
  ASSERT_OK(whole.Run());
  EXPECT_EQ(whole.body_count().Item<int64_t>(), 6);
  // The last has nothing left to do.
  for (int64_t last = 0; last <= 9; ++last) {
    const std::string name = "tuned" + std::to_string(last);
    try {
      ASSERT_OK(FineTuning(name).Run(CutAt(last)));
    } catch (const PowerCut&) {
      EXPECT_LT(last, 9);
    }
    FineTuning again(name);
    ASSERT_OK(again.Run(CutAt(last - 2)));
    EXPECT_TRUE(again.File() == whole.File()) << last;
    EXPECT_TRUE(again.Weights() == whole.Weights()) << last;
  }
}

TEST(Resuming, NeedsTheSetOfAStatisticThatLiesInAnother) {
  FineTuning whole("apart", /*body_apart=*/true);
  ASSERT_OK(whole.Run());
  EXPECT_THROW(FineTuning("torn", true).Run(CutAt(4)).IgnoreError(), PowerCut);
  FineTuning again("torn", true);
  EXPECT_REFUSED(again.Run(), "torn.checkpoint", "num_batches_tracked", "`others`");
  again.options.others = {again.apart};
  ASSERT_OK(again.Run());
  EXPECT_TRUE(again.Weights() == whole.Weights());
}

TEST(Resuming, KeepsApartTheStatisticsOfTwoSetsThatShareNames) {
  const auto run = [](const std::string& name, bool listed, int64_t last) {
    FineTuning tuning(name, /*body_apart=*/true);
    const Parameters twin;
    const BatchNormalization tower(twin, 2);
    if (listed) tuning.options.others = {tuning.apart, twin};
    const absl::Status status = tuning.Run([&](int64_t batch) {
      tower(-tuning.x);
      CutAt(last)(batch);
    });
    return status.ok() ? tuning.Weights() + SerializeTensors(twin.ToTensors()).value()
                       : status.ToString();
  };
  const std::string whole = run("towers", /*listed=*/false, -1);
  EXPECT_THROW(run("listed", true, 4), PowerCut);
  EXPECT_TRUE(run("listed", true, -1) == whole);
  EXPECT_THROW(run("unlisted", false, 4), PowerCut);
  EXPECT_NE(run("unlisted", true, -1).find("from the start"), std::string::npos);
}

TEST(Resuming, AFinishedRunWithAnEarlierCheckpointKeepsItsStatistics) {
  FineTuning first("earlier");
  ASSERT_OK(first.Run());
  Checkpoint checkpoint = Checkpoint::Load(TempPath("earlier.checkpoint")).value();
  checkpoint.statistics.clear();
  std::erase_if(checkpoint.extra, [](const auto& entry) {
    return entry.first.starts_with("carrie") || entry.first.find("changed/") != std::string::npos;
  });
  ASSERT_OK(checkpoint.Save(TempPath("earlier.checkpoint")));
  FineTuning again("earlier");
  ASSERT_OK(again.Run());
  EXPECT_TRUE(SameBits(LoadFunction(again.options.model).value()(again.x),
                       first.options.function(first.x)));
}

TEST(Resuming, RefusesOtherDataOrAnotherSchedule) {
  const auto run = [](double data, const Schedule& schedule, int64_t epochs = 3) {
    FineTuning tuning("digests");
    tuning.options.data = {Tensor::Full({2}, data)};
    tuning.options.schedule = schedule;
    tuning.options.epochs = epochs;
    return tuning.Run();
  };
  ASSERT_OK(run(1, schedule::Cosine()));
  EXPECT_REFUSED(run(2, schedule::Cosine()), "the data");
  EXPECT_REFUSED(run(1, schedule::Cosine(0.1)), "the schedule");
  ASSERT_OK(run(1, schedule::Cosine(), 4));
}

TEST(Checkpoints, OfUnfinishedRunsAreAllKept) {
  std::vector<std::string> unfinished;
  for (const int64_t last : {7, 4, 2}) {
    FineTuning run("forgot");
    run.options.resume = false;
    EXPECT_THROW(run.Run(CutAt(last)).IgnoreError(), PowerCut);
    unfinished.push_back(run.File(".checkpoint"));
  }
  FileWith("from a later release", "forgot.checkpoint");
  FineTuning run("forgot");
  run.options.resume = false;
  EXPECT_LOGS(ASSERT_OK(run.Run()), "forgot.checkpoint.old.3");
  EXPECT_TRUE(run.File(".checkpoint.old") == unfinished[0]);
  EXPECT_TRUE(run.File(".checkpoint.old.2") == unfinished[1]);
  EXPECT_EQ(run.File(".checkpoint.old.3"), "from a later release");
}

TEST(Checkpoints, OfAHandWrittenLoopHoldTheStatisticsOfTheWholeSet) {
  FineTuning first("loop");
  ASSERT_OK(first.Run());
  FineTuning second("loop");
  ASSERT_OK(Checkpoint::FromTensors(Checkpoint::Of(first.adam).ToTensors())->Restore(second.adam));
  EXPECT_TRUE(SameBits(second.options.function(second.x), first.options.function(first.x)));
}

TEST(Checkpoints, AreWrittenOnASignalBeforeALongBatchOrValidationEnds) {
  FineTuning whole("quiet");
  ASSERT_OK(whole.Run());
  for (const bool in_validation : {false, true}) {
    const std::string name = in_validation ? "rushed1" : "rushed0";
    FineTuning rushed(name);
    rushed.options.checkpoint_seconds = 600;
    if (in_validation) rushed.validating = [&] { DieSoonAfterASignal(rushed); };
    const auto before = [&](int64_t batch) {
      if (batch == 5) DieSoonAfterASignal(rushed);
    };
    EXPECT_THROW(rushed.Run(before).IgnoreError(), PowerCut);
    EXPECT_EQ(Checkpoint::Load(TempPath(name + ".checkpoint")).value().batch,
              in_validation ? 3 : 2);
    FineTuning again(name);
    ASSERT_OK(again.Run());
    EXPECT_TRUE(again.File() == whole.File()) << in_validation;
  }
}

TEST(Signals, ThatTheProcessIgnoresStayIgnored) {
  const auto usual = std::signal(SIGINT, SIG_IGN);
  ASSERT_OK(FineTuning("deaf").Run([](int64_t) { std::raise(SIGINT); }));
  EXPECT_EQ(std::signal(SIGINT, usual), SIG_IGN);
}

TEST(Models, ThatCannotBeSavedAreFoundBeforeTheFirstBatch) {
  FineTuning custom("custom");
  const auto straight = [](const Tensor& gradient, const Tensor&, const std::vector<Tensor>&) {
    return std::vector{gradient};
  };
  custom.options.function = Compile(
      custom.p,
      [&](const Tensor& x) { return WithGradient(custom.head(x), {custom.head(x)}, straight); },
      custom.x);
  EXPECT_REFUSED(custom.Run(CutAt(0)), "custom", "WithGradient");
  for (Metadata TrainOptions::* text : {&TrainOptions::metadata, &TrainOptions::settings}) {
    FineTuning latin("latin");
    (latin.options.*text)["word"] = "caf\xE9";
    EXPECT_REFUSED(latin.Run(CutAt(0)), "latin", "UTF-8");
  }
}

TEST(Preparing, DrawsTheSameNumbersOnAnyThread) {
  EXPECT_TRUE(SameBitsOnAnyThreadCount([] {
    FineTuning run("prepared");
    const auto noise = [](const Batch&) { return NextRandom().Uniform(0); };
    const auto loss = [&](double scale) { return Mean(Pow(run.head(run.x * scale), 2)); };
    EXPECT_TRUE(Trainer(run.adam, {1, 1, 1}, {.batch_size = 1}).Run(noise, loss).ok());
    return std::vector<Tensor>{run.head.weight()};
  }));
}

}  // namespace
}  // namespace lode::testing
