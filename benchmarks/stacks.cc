#include "benchmarks/stacks.h"

#include <cmath>
#include <map>
#include <vector>

#include "examples/llama_model.h"

namespace lode::benchmarks {
namespace {

Tensor Words(const LoD& lod, int64_t bound, uint64_t seed) {
  const auto draw = [&](absl::Span<int64_t> ids) {
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = Random(seed).Below(i, bound);
  };
  return Tensor::Generate<int64_t>({lod.rows()}, draw).WithLoD(lod);
}

template <int64_t kSequences, int64_t kLength>
Workload TrainLlama(const Settings& settings) {
  const LlamaConfig n = {.words = 1024, .precision = settings.precision};
  Workload workload = {.trains = !settings.infer, .adamw = AdamWOptions{.learning_rate = 1e-4}};
  const Llama llama(workload.parameters, n);
  const LoD lod = LoD::FromLengths({std::vector<int64_t>(kSequences, kLength)});
  workload.tokens = lod.rows();
  CountWeights(workload, workload.parameters, lod.rows());
  // Attention has two products, and a query sees half of the keys on average.
  workload.forward_flops += 2 * static_cast<double>(n.layers * lod.rows() * kLength * n.width);
  const auto model = [=, trains = workload.trains](const Tensors& in) {
    const Tensor scores = llama(in[0]);
    return trains ? Mean(CrossEntropy(scores, in[1])) : scores;
  };
  AddBatches(workload, settings, {{Words(lod, n.words, 1), Words(lod, n.words, 2)}}, model);
  return workload;
}

// A model with the sizes of llama2.c's of 15 million weights. Its tokens are those that `decode`
// takes or makes after a prompt of `length`.
template <class Decode>
Workload Decoding(const Settings& settings, int64_t length, int64_t tokens, Decode decode) {
  const LlamaConfig n = {.words = 32'000,
                         .layers = 6,
                         .width = 288,
                         .feedforward = 768,
                         .heads = 6,
                         .kv_heads = 6,
                         .precision = settings.precision};
  Workload workload = {.trains = false, .tokens = tokens};
  const Tensor prompt = Words(LoD::FromLengths({{length}}), n.words, 1);
  const Function model = Compile(workload.parameters, Llama(workload.parameters, n), prompt);
  CountWeights(workload, workload.parameters, tokens);
  workload.batches.emplace_back([=] { return decode(model, prompt); });
  return workload;
}

Workload Generate(const Settings& settings) {
  return Decoding(settings, 1, 256, [](const Function& model, const Tensor& prompt) {
    return GreedyDecode(model, prompt, {.max_length = 256}).tokens;
  });
}

// The time to the first token, and that of the logits for all of the prompt.
template <bool kAllLogits>
Workload ReadPrompt(const Settings& settings) {
  return Decoding(settings, 1024, 1024, [](const Function& model, const Tensor& prompt) {
    return kAllLogits ? model(prompt) : GreedyDecode(model, prompt, {.max_length = 1}).tokens;
  });
}

template <int64_t kWidth>
Workload Continue(const Settings& settings) {
  return Decoding(settings, 1024, 256, [](const Function& model, const Tensor& prompt) {
    return BeamSearch(model, prompt, {.max_length = 256}, {.width = kWidth}).tokens;
  });
}

// The attention of the long Llama alone, and with biases that are learnt.
template <bool kSlopes, bool kTable>
Workload Attend(const Settings& settings) {
  Workload workload = {.trains = !settings.infer, .updates = false, .tokens = 2048};
  const Parameters& p = workload.parameters;
  const auto rows = [&](const char* name) {
    return p.Add(name, Noise({1024, 1024}, 128, name[0]).WithLoD({}));
  };
  const Parameter slopes = p.Add("slopes", Pow(Tensor::Full({4}, 0.25), Arange(1.0, 5)));
  const Parameter table = p.Add("table", {4, 65}, init::Normal());
  workload.batches.emplace_back(
      [=, q = rows("q"), k = rows("k"), v = rows("v"), lod = LoD::FromLengths({{1024, 1024}})] {
        return Sum(Attention(q.value().WithLoD(lod), k.value().WithLoD(lod), v.value().WithLoD(lod),
                             {.heads = 4,
                              .causal = true,
                              .slopes = kSlopes ? slopes.value() : Tensor(),
                              .relative_bias = kTable ? table.value() : Tensor(),
                              .precision = settings.precision}));
      });
  return workload;
}

// The loss of a biaffine parser's arcs (Dozat and Manning 2017), from its encoder's rows. Padded,
// it is given padded rows and their mask for nothing.
template <bool kPadded>
Workload Parse(const Settings& settings) {
  constexpr int64_t kWidth = 128;
  Workload workload = {.trains = !settings.infer, .updates = false};
  const Parameters& p = workload.parameters;
  std::vector<int64_t> lengths(settings.batch);
  for (int64_t i = 0; i < settings.batch; ++i) {
    const double draw = Random(1).Uniform(i);
    lengths[i] = settings.bucketed ? 25 : 3 + std::llround(50 * draw * draw);
  }
  const LoD lod = Noise(lengths, 1, 0).lod();
  const Tensor gold = Words(lod, 3, 3);
  const Tensor mask = SequenceMask(SequenceLengths(gold));
  const auto rows = [&](const char* name) {
    const Tensor ragged = Noise(lengths, kWidth, name[0]) / 4;
    return p.Add(name, (kPadded ? SequencePad(ragged) : ragged).WithLoD({}));
  };
  const Parameter dependents = rows("dependents");
  const Parameter heads = rows("heads");
  const Linear biaffine(p / "biaffine", kWidth, kWidth);
  const Tensor labels = Reshape(SequencePad(gold, {.value = -1}), {-1});
  workload.tokens = lod.rows();
  workload.batches.emplace_back([=] {
    const Tensor left = biaffine(dependents);
    if (!kPadded) {
      const Tensor scores = SequenceOuterDot(left.WithLoD(lod), heads.value().WithLoD(lod));
      return -Sum(SequenceGather(SequenceLogSoftmax(scores), gold));
    }
    const Tensor scores = Where(Unsqueeze(mask, 1), Einsum("bid,bjd->bij", left, heads), -1e9);
    return Sum(CrossEntropy(Reshape(scores, {-1, mask.dim(1)}), labels, {.ignore_index = -1}));
  });
  return workload;
}

// Its products are so narrow that the elementwise ops take most of the time.
Workload Gates(const Settings& settings) {
  constexpr int64_t kLayers = 4;
  constexpr int64_t kChannels = 16;
  struct Layer {
    Linear a, b;
  };
  Workload workload = {.trains = !settings.infer};
  const Parameters& p = workload.parameters;
  std::vector<Layer> layers;
  layers.reserve(kLayers);
  for (int64_t i = 0; i < kLayers; ++i) {
    layers.push_back(
        {Linear(p / i / "a", kChannels, kChannels), Linear(p / i / "b", kChannels, kChannels)});
  }
  const Tensor input = Noise(std::vector<int64_t>(8, 8192), kChannels, 1);
  AddRegression(workload, settings, input, kChannels, [=](Tensor x) {
    for (const auto& [a, b] : layers) x = x + Tanh(a(x)) * Sigmoid(b(x));
    return x;
  });
  return workload;
}

Workload SmallLstm(const Settings& settings) {
  constexpr int64_t kHidden = 40;
  Workload workload = {.trains = !settings.infer};
  const Lstm lstm(workload.parameters / "lstm", 1, kHidden, {.layers = 2});
  const Linear out(workload.parameters / "out", kHidden, 1);
  AddRegression(workload, settings, Noise(std::vector<int64_t>(32, 512), 1, 1), 1,
                [=](const Tensor& x) { return out(lstm(x).output); });
  return workload;
}

const std::map<std::string, Workload (*)(const Settings&)> kStacks = {
    {"llama", TrainLlama<16, 128>},
    {"llama-long", TrainLlama<2, 1024>},
    {"generate", Generate},
    {"first-token", ReadPrompt<false>},
    {"all-logits", ReadPrompt<true>},
    {"beam-1", Continue<1>},
    {"beam-4", Continue<4>},
    {"attention", Attend<false, false>},
    {"attention-slopes", Attend<true, false>},
    {"attention-table", Attend<false, true>},
    {"parser", Parse<false>},
    {"parser-padded", Parse<true>},
    {"gates", Gates},
    {"lstm-small", SmallLstm}};

}  // namespace

bool IsStack(const std::string& name) { return kStacks.contains(name); }

Workload MakeStack(const std::string& name, const Settings& settings) {
  return kStacks.at(name)(settings);
}

}  // namespace lode::benchmarks
