// How time and memory grow: each case at 1, 10 and 100 times its size, on one thread.
//
//   bazel run //benchmarks:growth -- [PART OF A CASE'S NAME] [LARGEST FACTOR]
//
// The time is the processor's, and the least of a few runs. The memory is the pool's peak, beyond
// the inputs but with the results.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "lode/lode.h"

namespace lode::benchmarks {
namespace {

using Work = std::function<void()>;

struct Case {
  std::string name;
  std::string unit;
  int64_t size;
  std::function<Work(int64_t size)> prepare;
};

Tensor Normal(const Shape& shape) { return init::Normal()(shape, DType::kFloat32, Random(1)); }

std::vector<int64_t> Ids(int64_t count, int64_t bound, uint64_t seed = 0) {
  std::vector<int64_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = Random(seed).Below(i, bound);
  return ids;
}

Tensor InSequences(const Tensor& rows, int64_t length) {
  return rows.WithLoD(LoD::FromLengths({std::vector(rows.dim(0) / length, length)}));
}

// Forward and backward through `loss(x)`.
Work Training(const Tensor& x, const std::function<Tensor(const Tensor&)>& loss) {
  return [=] {
    Tape tape;
    tape.Backward(Sum(loss(tape.Watch(x))));
  };
}

Work SumOfGradients(int64_t batches) {
  const Parameter table("table", Tensor::Zeros({1'000'000, 16}));
  std::vector<Gradients> terms;
  for (int64_t i = 0; i < batches; ++i) {
    Tape tape;
    terms.push_back(
        tape.Backward(Sum(Lookup(table, Tensor::From<int64_t>(Ids(256, 1'000'000, i))))));
  }
  return [terms] {
    Gradients sum;
    for (const Gradients& term : terms) sum += term;
    sum.Norm();
  };
}

// Sequences of 1,000 frames and 200 labels. A model's confidence is the scale of its logits.
Work Ctc(int64_t frames, double scale) {
  std::vector<int64_t> labels = Ids(frames / 5, 31);
  for (int64_t& label : labels) ++label;
  const Tensor targets = InSequences(Tensor::From<int64_t>(labels), 200);
  return Training(InSequences(Normal({frames, 32}) * scale, 1000),
                  [=](const Tensor& logits) { return CtcLoss(logits, targets); });
}

// Sequences of 25 tokens. One transition has the score `low`, and the rest are of this `scale`.
Work Crf(int64_t tokens, int64_t tags, float low = 0, double scale = 1) {
  const Tensor emissions = InSequences(Normal({tokens, tags}) * scale, 25);
  const Tensor gold = Tensor::Zeros({tokens}, DType::kInt64);
  std::vector<float> weights = (Normal({tags, tags}) * scale).ToVector<float>();
  weights[1] = low;
  return Training(Tensor::From<float>(weights, {tags, tags}), [=](const Tensor& transitions) {
    return CrfLoss(emissions, gold, {transitions});
  });
}

// 100 tokens from a cell that costs next to nothing; greedily if there are no options.
Work Generation(int64_t words, std::optional<SampleOptions> sampling) {
  const DecoderCell cell = [logits = Normal({1, words})](Step&, const Tensor& previous) {
    return Lookup(logits, previous * 0);
  };
  return [=] { sampling ? Sample(1, cell, {}, *sampling) : GreedyDecode(1, cell, {}); };
}

// Two hypotheses that differ in their first token and never meet, with a listener for the tokens.
Work Rivals(int64_t tokens) {
  const Tensor logits = Tensor::From<float>({99, 0, 0, 99, 0, 0}, {3, 2});
  const DecoderCell cell = [=](Step&, const Tensor& previous) { return Lookup(logits, previous); };
  const auto hear = [](int64_t, int64_t) { return true; };
  return [=] {
    BeamSearch(1, cell, {.start = 2, .max_length = tokens, .on_token = hear}, {.width = 2});
  };
}

Work WeightGradient(int64_t rows) {
  return Training(Normal({8, 8}),
                  [x = Tensor::Full({rows, 8}, 1)](const Tensor& w) { return MatMul(x, w); });
}

Work Inference(int64_t tokens, int64_t length) {
  const Lstm lstm(Parameters(), 32, 32);
  return [lstm, x = InSequences(Normal({tokens, 32}), length)] { lstm(x); };
}

// A step that sums products of its memory and then of its input. With two tokens, nearly all the
// time goes into planning it, and its backward pass if it `trains`.
Work PlanOfProducts(int64_t products, bool trains) {
  const auto run = [=, x = InSequences(Normal({2, 4}), 2)](const Tensor& weight) {
    const auto cell = [&](Step& step) {
      const StepMemory h = step.Memory(4);
      const Tensor input = step.Input(x);
      Tensor sum = input;
      for (int64_t i = 0; i < products; ++i) {
        sum = sum + MatMul(i < products * 3 / 4 ? h.previous() : input, weight);
      }
      h.Update(Tanh(sum));
    };
    return DynamicRnn(x.lod(), cell).finals[0];
  };
  const Tensor weight = Normal({4, 4});
  return trains ? Training(weight, run) : [=] { run(weight); };
}

std::vector<Case> Cases() {
  using N = int64_t;
  return {
      {"Gradients +=", "batches", 100, SumOfGradients},
      {"CtcLoss, unsure", "frames", 1000, [](N n) { return Ctc(n, 1); }},
      {"CtcLoss, confident", "frames", 1000, [](N n) { return Ctc(n, 50); }},
      {"CrfLoss, 17 tags, one -inf", "tokens", 1000, [](N n) { return Crf(n, 17, -INFINITY); }},
      {"CrfLoss, 17 tags, one -10000", "tokens", 1000, [](N n) { return Crf(n, 17, -1e4); }},
      {"CrfLoss, 17 tags, scores of 1000", "tokens", 1000, [](N n) { return Crf(n, 17, 0, 1e3); }},
      {"CrfLoss, 400 tokens", "tags", 20, [](N n) { return Crf(400, n); }},
      {"GreedyDecode", "words", 500, [](N n) { return Generation(n, std::nullopt); }},
      {"Sample", "words", 500, [](N n) { return Generation(n, SampleOptions{}); }},
      {"Sample, top 40", "words", 500, [](N n) { return Generation(n, {{.top_k = 40}}); }},
      {"Sample, top 0.9", "words", 500, [](N n) { return Generation(n, {{.top_p = 0.9}}); }},
      {"BeamSearch with on_token", "tokens", 1000, Rivals},
      {"MatMul's weight gradient", "rows", 100'000, WeightGradient},
      {"Lstm inference, one sequence", "tokens", 4000, [](N n) { return Inference(n, n); }},
      {"Lstm inference, sequences of 5", "tokens", 4000, [](N n) { return Inference(n, 5); }},
      {"Planning a sum", "products", 1000, [](N n) { return PlanOfProducts(n, false); }},
      {"Planning a sum and its gradient", "products", 1000,
       [](N n) { return PlanOfProducts(n, true); }},
  };
}

void Measure(const Case& c, int64_t size) {
  const Work work = c.prepare(size);
  TrimMemoryPool();
  const int64_t inputs = GetMemoryUse().in_use;
  double least = INFINITY;
  for (int run = 0; run < 5 && (run == 0 || least < 1); ++run) {
    const std::clock_t start = std::clock();
    work();
    least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  absl::PrintF("%-34s %9d %-8s %10.2f ms %9.2f MB\n", c.name, size, c.unit, 1e3 * least,
               static_cast<double>(GetMemoryUse().peak - inputs) / 1e6);
  static_cast<void>(std::fflush(stdout));
}

}  // namespace
}  // namespace lode::benchmarks

int main(int argc, char** argv) {
  lode::SetThreadCount(1);
  const int64_t largest = argc > 2 ? std::strtoll(argv[2], nullptr, 10) : 100;
  for (const lode::benchmarks::Case& c : lode::benchmarks::Cases()) {
    if (argc > 1 && !absl::StrContains(c.name, argv[1])) continue;
    for (const int64_t factor : {1, 10, 100}) {
      if (factor <= largest) lode::benchmarks::Measure(c, factor * c.size);
    }
  }
}
