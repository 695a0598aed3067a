// Times one workload, and prints a line of JSON. docs/performance.md has the method.
#include <sys/resource.h>

#include <algorithm>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_format.h"
#include "benchmarks/cells.h"
#include "benchmarks/convolutions.h"
#include "benchmarks/models.h"
#include "benchmarks/peak.h"
#include "benchmarks/stacks.h"
#include "benchmarks/timing.h"

ABSL_FLAG(std::string, data, "", "The folder with ud-ewt/train.conllu and sst/train.txt.");
ABSL_FLAG(int, threads, 2, "The number of threads.");
ABSL_FLAG(int64_t, batch, 32, "Sentences in a batch.");
ABSL_FLAG(bool, bucketed, false, "Sort the sample by length first.");
ABSL_FLAG(int64_t, hidden, 128, "The hidden size of the taggers.");
ABSL_FLAG(int64_t, repeat, 1, "Make each sentence this many times as long.");
ABSL_FLAG(int64_t, vocabulary, 1, "Make the taggers' table of words this many times as large.");
ABSL_FLAG(bool, compiled, false, "Compile the model and its loss; not for a cell or a derivative.");
ABSL_FLAG(bool, infer, false, "Run a model that needs no data forward only, with no tape.");
ABSL_FLAG(int64_t, head, 32, "The size of a cell's heads.");
ABSL_FLAG(std::string, spelling, "einsum", "Of a cell's products: einsum, broadcast or matmul.");
ABSL_FLAG(bool, transposed, false, "Swap the last two axes of a cell's memory.");
ABSL_FLAG(std::string, step, "layer", "What a cell's step has: layer, recurrence or alone.");
ABSL_FLAG(int64_t, length, 0, "Run a cell on one sequence of this many tokens.");
ABSL_FLAG(lode::Precision, precision, lode::Precision::kFloat32, "float32, bfloat16 or int8.");
ABSL_FLAG(bool, avx2, false, "Use no later instructions than AVX2's.");
ABSL_FLAG(double, seconds, 3, "How long to keep making passes.");
ABSL_FLAG(bool, profile, false, "Make one more pass, and print its time by op to standard error.");

namespace lode::benchmarks {
namespace {

constexpr const char* kUsage =
    "workloads NAME --data=DIR, where NAME is lstm, gru, custom-cell, char-crf, tree, "
    "language-model, infer, lstm-concat, lstm-doubled, lstm-plain, penalty, penalty-alone, "
    "jvp-of-grad, or jvp, grad or hvp, perhaps with -weights; or, with no data, wavenet, "
    "wavenet-gated, recogniser, crnn, depthwise, llama, llama-long, generate, first-token, "
    "all-logits, beam-1, beam-4, attention, perhaps with -slopes or -table, parser, parser-padded, "
    "gates, lstm-small, or the cell mamba, "
    "delta, gla, mlstm or mingru";

// Floating-point operations a second on one core.
double FmaPeak() {
  int64_t flops = 0;
  const double seconds = BestTime(0.15, [&] { flops = internal::simd::BurnFmas(2'000'000); });
  return static_cast<double>(flops) / seconds;
}

Workload Make(const std::string& name, const Settings& settings, const CellSettings& cell) {
  if (IsCell(name)) return MakeCell(name, cell);
  if (Convolves(name)) return MakeConvolutions(name, settings);
  if (IsStack(name)) return MakeStack(name, settings);
  if (settings.data.empty()) throw Error(kUsage);
  return MakeWorkload(name, settings);
}

Optimizer OptimizerFor(const Workload& workload) {
  if (workload.adamw) return AdamW(workload.parameters, *workload.adamw);
  return Adam(workload.parameters);
}

void Run(const std::string& name) {
  const int threads = absl::GetFlag(FLAGS_threads);
  SetThreadCount(threads);
  if (absl::GetFlag(FLAGS_avx2)) internal::simd::KeepToAvx2();
  const Settings settings = {
      absl::GetFlag(FLAGS_data),     absl::GetFlag(FLAGS_batch),  absl::GetFlag(FLAGS_bucketed),
      absl::GetFlag(FLAGS_hidden),   absl::GetFlag(FLAGS_repeat), absl::GetFlag(FLAGS_vocabulary),
      absl::GetFlag(FLAGS_compiled), absl::GetFlag(FLAGS_infer),  absl::GetFlag(FLAGS_precision)};
  const CellSettings cell = {absl::GetFlag(FLAGS_infer),    absl::GetFlag(FLAGS_head),
                             absl::GetFlag(FLAGS_spelling), absl::GetFlag(FLAGS_transposed),
                             absl::GetFlag(FLAGS_step),     absl::GetFlag(FLAGS_length)};
  const Workload workload = Make(name, settings, cell);
  workload.parameters.SetPrecision(settings.precision);
  Optimizer optimizer = OptimizerFor(workload);
  const auto pass = [&](size_t stride) {
    for (size_t i = 0; i < workload.batches.size(); i += stride) {
      std::optional<Tape> tape;
      if (workload.trains) tape.emplace();
      const Tensor result = workload.batches[i]();
      if (!tape) continue;
      Gradients gradients = tape->Backward(result);
      if (workload.most_norm > 0) gradients.ClipNorm(workload.most_norm);
      if (workload.updates) optimizer.Step(gradients);
    }
  };

  pass(std::max<size_t>(1, workload.batches.size() / 8));
  const double peak_before = FmaPeak();
  const double seconds = BestTime(absl::GetFlag(FLAGS_seconds), [&] { pass(1); });
  const double peak = std::max(peak_before, FmaPeak());
  if (absl::GetFlag(FLAGS_profile)) {
    const Profile profile;
    pass(1);
    std::cerr << profile;
  }

  // The backward pass has two products for each of the forward pass's.
  const double flops = (workload.trains ? 3 : 1) * workload.forward_flops;
  const auto tokens = static_cast<double>(workload.tokens);
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << absl::StrFormat(
      R"({"workload": "%s", "threads": %d, "batch": %d, "bucketed": %s, "hidden": %d, )"
      R"("precision": "%s", "engine": "%s", )"
      R"("tokens_per_second": %.0f, "share_of_peak": %.3f, "mflop_per_token": %.3f, )"
      R"("peak_gflops_per_core": %.1f, "peak_memory_mb": %.0f})"
      "\n",
      name, ThreadCount(), settings.batch, settings.bucketed ? "true" : "false", settings.hidden,
      AbslUnparseFlag(settings.precision), internal::simd::EngineName(settings.precision),
      tokens / seconds, flops / seconds / (ThreadCount() * peak), flops / tokens / 1e6, peak / 1e9,
      static_cast<double>(usage.ru_maxrss) / 1024);
}

}  // namespace
}  // namespace lode::benchmarks

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(lode::benchmarks::kUsage);
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  try {
    if (arguments.size() != 2) throw lode::Error(lode::benchmarks::kUsage);
    lode::EnterLaunchDirectory();
    lode::benchmarks::Run(arguments[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
