// The tests named Ranks.* run on every rank, when one of the others starts this program again under
// mpirun.
#include "lode/train/mpi/mpi.h"

#include <cmath>
#include <csignal>

#include "absl/strings/match.h"
#include "lode/lode.h"
#include "tests/examples/shell.h"
#include "tests/train/lion.h"

namespace lode::testing {
namespace {

using Ids = std::vector<int64_t>;

// Shared memory on this host only; as any user, on any number of cores. Open MPI leaks at exit.
// Its version 5 refuses the choice of loopback as a flag, and ignores the variable.
// It kills ranks `grace` seconds after it has told them to stop.
std::string Mpirun(int ranks, int grace = 0) {
  return "HOME=$T ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 TSAN_OPTIONS=detect_deadlocks=0 "
         "OMPI_MCA_oob_tcp_if_include=lo exec mpirun --allow-run-as-root --oversubscribe "
         "--bind-to none --mca plm_rsh_agent false --mca pml ob1 --mca btl self,vader "
         "--mca btl_vader_single_copy_mechanism none "
         "--mca mpi_yield_when_idle 1 --mca odls_base_sigkill_timeout " +
         std::to_string(grace) + " -n " + std::to_string(ranks) + ' ';
}

std::string OnRanks(int ranks, const std::string& test, int grace = 0) {
  return "unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE; " + Mpirun(ranks, grace) +
         "tests/train/mpi/mpi_test --gtest_also_run_disabled_tests --gtest_filter=DISABLED_Ranks." +
         test;
}

// Only sentences that start with 0 use `rare`, and none uses `unused`.
struct Toy {
  explicit Toy(uint64_t seed) : parameters({.seed = seed}) {}

  absl::Status Train(
      TrainOptions options, const std::function<void(const Batch&)>& before = [](auto&) {}) {
    options.epochs = 4;
    options.batch_size = 3;  // The last batch has one sentence, so some share is empty.
    options.clip_norm = 0.5;
    return Trainer(adam, LengthsOf(sentences), options)
        .Run([&](const Batch& batch) {
          before(batch);
          Tensor sum = Tensor::Zeros({});
          double tokens = 0;
          for (const Ids& ids : Pick(sentences, batch.indices)) {
            Tensor x = Dropout(embed(Tensor::From<int64_t>(ids)), dropout);
            if (ids[0] == 0) x = x * rare;
            sum = sum + Sum(Tanh(out(x)));
            tokens += static_cast<double>(ids.size());
          }
          return sum / tokens;
        })
        .status();
  }

  std::string Weights() const { return SerializeTensors(parameters.ToTensors()).value(); }

  std::vector<Ids> sentences = {{0, 1}, {2},       {3, 4, 5, 1, 1, 2}, {5, 2},
                                {6},    {1, 2, 3}, {4, 4, 7, 2}};
  double dropout = 0;
  Parameters parameters;
  Embedding embed{parameters / "embed", 10'000, 4};
  Linear out{parameters / "out", 4, 2};
  Parameter rare = parameters.Add("rare", {4}, init::Normal());
  Parameter unused = parameters.Add("unused", {4}, init::Normal());
  Optimizer adam = AdamW(parameters, {.learning_rate = 0.01});
};

void MatchOneProcess(Replicas& replicas) {
  for (const int64_t accumulate : {1, 2}) {
    Toy alone(0);
    Toy shared(replicas.rank());
    ASSERT_OK(alone.Train({.accumulate = accumulate}));
    ASSERT_OK(shared.Train({.accumulate = accumulate, .replicas = &replicas}));
    for (const Parameter& parameter : alone.parameters.All()) {
      EXPECT_TRUE(Near(shared.parameters.Get(parameter.name()), parameter, 1e-5))
          << parameter.name();
    }
    EXPECT_TRUE(shared.Weights() == replicas.Broadcast(shared.Weights()));
  }
  // All twenty steps together sent less than one dense gradient of the table would be.
  EXPECT_GT(replicas.gradient_bytes(), 0);
  EXPECT_LT(replicas.gradient_bytes(), 10'000);
}

void MixRowsAndWholeGradients(Replicas& replicas) {
  const Parameters parameters({.dtype = DType::kFloat64});
  const Parameter table = parameters.Add("table", {2, 1}, init::Zeros());
  Gradients gradients;
  if (replicas.rank() == 0)
    gradients.Set(table, {Tensor::From<double>({4}, {1, 1}), Tensor::From<int64_t>({1})});
  if (replicas.rank() == 1) gradients.Set(table, {Tensor::From<double>({8, 8}, {2, 1})});
  replicas.Average(parameters, gradients, replicas.rank() == 0 ? 3 : replicas.rank() == 1 ? 1 : 0);
  EXPECT_TRUE(Holds(gradients[table], {2, 5}, 0));
}

// The gradients of the other parameters differ from rank to rank.
void ClipPartOfAModel(Replicas& replicas) {
  Toy alone(0);
  Toy shared(0);
  for (Toy* toy : {&alone, &shared}) toy->adam = AdamW(toy->parameters / "out");
  ASSERT_OK(alone.Train({}));
  ASSERT_OK(shared.Train({.replicas = &replicas}));
  EXPECT_TRUE(Near(shared.parameters.Get("out.weight"), alone.parameters.Get("out.weight")));
  EXPECT_TRUE(shared.Weights() == replicas.Broadcast(shared.Weights()));

  const Parameter bias = shared.parameters.Get("out.bias");
  Gradients gradients;
  gradients.Set(bias, {Tensor::From<float>({3, 4})});
  gradients.Set(shared.rare, {Tensor::Full({4}, replicas.rank())});
  replicas.Average(shared.parameters / "out", gradients, 1);
  EXPECT_NEAR(gradients.Norm(), 5, 1e-6);
  EXPECT_NEAR((Gradients() += gradients).Norm(), 5, 1e-6);
  EXPECT_TRUE(Near(gradients[shared.rare], Tensor::Full({4}, replicas.rank()), 0));
}

void UseACustomOptimizer(Replicas& replicas) {
  Toy alone(0);
  Toy shared(replicas.rank());
  for (Toy* toy : {&alone, &shared}) toy->adam = Lion(toy->parameters);
  ASSERT_OK(alone.Train({}));
  ASSERT_OK(shared.Train({.replicas = &replicas}));
  EXPECT_TRUE(Near(shared.parameters.Get("embed.weight"), alone.parameters.Get("embed.weight")));
  EXPECT_TRUE(shared.Weights() == replicas.Broadcast(shared.Weights()));
}

void AverageStatistics(Replicas& replicas) {
  const Parameters parameters;
  const BatchNormalization norm(parameters, 1);
  const Parameter same = parameters.AddStatistic("same", Tensor::From<float>({0.1F, INFINITY}));
  const Tensor before = same;
  if (replicas.rank() < 2) {  // The others have an empty share.
    const Tape tape;
    norm(Tensor::From<float>({10, 30}, {2, 1}) * (1 + replicas.rank()));
  }
  Gradients none;
  replicas.Average(parameters, none, replicas.rank() == 0 ? 3 : replicas.rank() == 1 ? 1 : 0);
  EXPECT_TRUE(Holds(parameters.Get("running_mean"), {2.5}));
  EXPECT_TRUE(Holds(parameters.Get("running_var"), {35.9}));
  EXPECT_TRUE(Holds(parameters.Get("num_batches_tracked"), {1}, 0));
  EXPECT_TRUE(SameBits(same, before));
  const std::string all = SerializeTensors(parameters.ToTensors()).value();
  EXPECT_TRUE(all == replicas.Broadcast(all));
}

void Body(const std::function<void(Replicas&)>& body) {
  RunWithMpi([&](Replicas& replicas) {
    body(replicas);
    return ::testing::Test::HasFailure() ? 1 : 0;
  });
}

TEST(DISABLED_Ranks, Agree) {
  Body([](Replicas& replicas) {
    MatchOneProcess(replicas);
    MixRowsAndWholeGradients(replicas);
    ClipPartOfAModel(replicas);
    UseACustomOptimizer(replicas);
    AverageStatistics(replicas);
  });
}

TEST(DISABLED_Ranks, OneThrows) {
  Body([](Replicas& replicas) {
    ASSERT_OK(Toy(0).Train({.replicas = &replicas}, [&](const Batch& batch) {
      if (replicas.rank() == 1 && batch.epoch == 1) throw Error("a fault of its own");
    }));
  });
}

// Ranks but the first are given a path that cannot be read or written.
absl::Status TrainResumably(Replicas& replicas, const std::string& name, int64_t fatal_epoch) {
  Toy toy(0);
  toy.dropout = 0.3;
  absl::Status status =
      toy.Train({.model = TempPath(replicas.rank() == 0 ? name : "no/folder"),
                 .resume = true,
                 .replicas = &replicas},
                [&](const Batch& batch) {
                  if (replicas.rank() == 1 && batch.epoch == fatal_epoch && batch.number == 1)
                    std::raise(SIGKILL);
                });
  EXPECT_TRUE(toy.Weights() == replicas.Broadcast(toy.Weights()));
  return status;
}

TEST(DISABLED_Ranks, OneIsKilled) {
  Body([](Replicas& replicas) {
    ASSERT_OK(TrainResumably(replicas, "whole", -1));
    ASSERT_OK(TrainResumably(replicas, "cut", 2));
  });
}

TEST(DISABLED_Ranks, Resume) {
  // Starting afresh would be fatal.
  Body([](Replicas& replicas) { ASSERT_OK(TrainResumably(replicas, "cut", 0)); });
}

// Each rank carries a state of its own, and moves statistics outside the optimiser's scope.
absl::Status TrainWithState(Replicas& replicas, const std::string& name, int64_t endless_batch) {
  const Parameters p;
  const BatchNormalization body(p / "body", 2);
  const Linear head(p / "head", 2, 1);
  const auto model = [&](const Tensor& x) { return head(body(x)); };
  Adam adam(p / "head");
  Trainer trainer(adam, Ids(8, 1),
                  {.epochs = 1,
                   .batch_size = 2,
                   .model = TempPath(name),
                   .resume = true,
                   .replicas = &replicas,
                   .function = Compile(p, model, Tensor::Zeros({1, 2}))});
  trainer.carried()["sum"] = Tensor::Zeros({3, 1});
  const auto loss = [&](const Batch& batch) {
    if (batch.number == endless_batch) {
      if (replicas.rank() == 0) FileWith("", "waiting");
      for (int i = 0; i < 120; ++i) sleep(1);
    }
    const Tensor y = model(RandomTensor({3, 2}, batch.indices[0])) + trainer.carried()["sum"];
    trainer.carried()["sum"] = Detach(y);
    return Mean(y * y);
  };
  absl::Status status = trainer.Run(loss).status();
  const std::string weights = SerializeTensors(p.ToTensors()).value();
  EXPECT_TRUE(weights == replicas.Broadcast(weights));
  return status;
}

TEST(DISABLED_Ranks, TakeLongOverABatch) {
  Body([](Replicas& replicas) {
    ASSERT_OK(TrainWithState(replicas, "calm", -1));
    ASSERT_OK(TrainWithState(replicas, "rushed", 2));
  });
}

TEST(DISABLED_Ranks, ResumeWithState) {
  Body([](Replicas& replicas) { ASSERT_OK(TrainWithState(replicas, "rushed", 0)); });
}

TEST(Mpi, CtrlCSavesBeforeTheRanksAreKilled) {
  const Process run(OnRanks(2, "TakeLongOverABatch", /*grace=*/2));
  run.AwaitFile(TempPath("waiting"));
  kill(run.id(), SIGINT);
  run.Wait();
  ASSERT_EQ(Checkpoint::Load(TempPath("rushed.checkpoint")).value().batch, 2);
  Replicas alone;
  // `mpirun` may end before a rank that it killed has let go of the model's path.
  absl::Status status = TrainWithState(alone, "rushed", -1);
  for (int i = 0; i < 1000 && absl::StrContains(status.message(), "another run"); ++i) {
    usleep(10'000);
    status = TrainWithState(alone, "rushed", -1);
  }
  EXPECT_REFUSED(status, "each of 2 ranks");
  Output(OnRanks(2, "ResumeWithState"));
  EXPECT_TRUE(Bytes(TempPath("rushed")) == Bytes(TempPath("calm")));
}

TEST(Mpi, ReplicasAgreeAndMatchOneProcess) {
  for (const int ranks : {2, 3}) {
    EXPECT_TRUE(absl::StrContains(Output(OnRanks(ranks, "Agree")), "PASSED  ] 1 test"));
  }
}

TEST(Mpi, AnErrorOnOneRankEndsAll) {
  EXPECT_TRUE(Fails(OnRanks(3, "OneThrows"), {"rank 1: a fault of its own"}));
}

TEST(Mpi, ResumesAfterARankIsKilled) {
  EXPECT_NE(Process(OnRanks(2, "OneIsKilled")).Wait().code, 0);
  EXPECT_EQ(Checkpoint::Load(TempPath("cut.checkpoint")).value().epoch, 2);
  Output(OnRanks(2, "Resume"));
  EXPECT_TRUE(Bytes(TempPath("cut")) == Bytes(TempPath("whole")));
}

TEST(Mpi, TheTaggerTakesItsUsualFlags) {
  const std::string tiny = "tests/examples/testdata/tiny.conllu";
  Output(Mpirun(2) + "examples/tagger_mpi train --threads=1 --hidden=8 --layers=1 --dropout=0 " +
         "--learning_rate=0.05 --batch_tokens=10 --epochs=30 --model=$T/tagger --train=" + tiny +
         " --dev=" + tiny);
  EXPECT_EQ(Output("examples/tagger eval --model=$T/tagger --input=" + tiny), "accuracy: 100.00\n");
}

}  // namespace
}  // namespace lode::testing
