#include "benchmarks/stacks.h"

#include <cmath>
#include <map>
#include <vector>

namespace lode::benchmarks {
namespace {

struct LlamaSizes {
  int64_t blocks, width, feed_forward, heads, key_heads, words;

  int64_t head() const { return width / heads; }
};

// Rotary positions (Su et al. 2021): turns pairs of each head's columns by angles that grow with
// the row's position in its sequence.
class Rotation {
 public:
  Rotation(const Tensor& tokens, int64_t head) : head_(head) {
    const Tensor rates = Tensor::Generate<float>({head / 2}, [&](absl::Span<float> values) {
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = std::pow(1e4F, -2 * static_cast<float>(i) / static_cast<float>(head));
    });
    const Tensor positions = Cast(SequencePositions(tokens), DType::kFloat32);
    const Tensor angles = Reshape(positions, {-1, 1, 1}) * rates;
    cos_ = Cos(angles);
    sin_ = Sin(angles);
  }

  Tensor operator()(const Tensor& x) const {
    const std::vector<Tensor> halves = Split(Reshape(x, {-1, x.dim(1) / head_, head_}), 2, 2);
    const Tensor& a = halves[0];
    const Tensor& b = halves[1];
    return Reshape(Concat({a * cos_ - b * sin_, b * cos_ + a * sin_}, 2), {-1, x.dim(1)});
  }

 private:
  int64_t head_;
  Tensor cos_;
  Tensor sin_;
};

struct LlamaBlock {
  LlamaBlock(const Parameters& p, const LlamaSizes& n)
      : attention{.heads = n.heads, .causal = true, .kv_heads = n.key_heads},
        before(p / "before", n.width, {.epsilon = 1e-5}),
        between(p / "between", n.width, {.epsilon = 1e-5}),
        q(p / "q", n.width, n.width, {.bias = false}),
        k(p / "k", n.width, n.key_heads * n.head(), {.bias = false}),
        v(p / "v", n.width, n.key_heads * n.head(), {.bias = false}),
        o(p / "o", n.width, n.width, {.bias = false}),
        gate(p / "gate", n.width, n.feed_forward, {.bias = false}),
        up(p / "up", n.width, n.feed_forward, {.bias = false}),
        down(p / "down", n.feed_forward, n.width, {.bias = false}) {}

  Tensor operator()(Tensor x, const Rotation& rotate) const {
    Tensor h = before(x);
    x = x + o(Attention(rotate(q(h)), rotate(k(h)), v(h), attention));
    h = between(x);
    return x + down(Silu(gate(h)) * up(h));
  }

  AttentionOptions attention;
  RmsNormalization before, between;
  Linear q, k, v, o, gate, up, down;
};

// From words to the scores of the next.
std::function<Tensor(const Tensor&)> LlamaModel(const Parameters& p, const LlamaSizes& n,
                                                Precision precision) {
  const Embedding embed(p / "embed", n.words, n.width, {.stddev = 0.02});
  const RmsNormalization norm(p / "norm", n.width, {.epsilon = 1e-5});
  std::vector<LlamaBlock> blocks;
  blocks.reserve(n.blocks);
  for (int64_t i = 0; i < n.blocks; ++i)
    blocks.emplace_back(p / "blocks" / i, n).attention.precision = precision;
  return [=](const Tensor& words) {
    const Rotation rotate(words, n.head());
    Tensor x = embed(words);
    for (const LlamaBlock& block : blocks) x = block(x, rotate);
    return Affine(norm(x), embed.weight());
  };
}

Workload Llama(const Settings& settings) {
  static constexpr LlamaSizes kSizes = {4, 128, 352, 4, 2, 1024};
  constexpr int64_t kLength = 128;
  Workload workload = {.trains = !settings.infer, .adamw = AdamWOptions{.learning_rate = 1e-4}};
  const Parameters& p = workload.parameters;
  const auto llama = LlamaModel(p, kSizes, settings.precision);

  const LoD lod = LoD::FromLengths({std::vector<int64_t>(16, kLength)});
  const auto words = [&](uint64_t seed) {
    const auto draw = [&](absl::Span<int64_t> ids) {
      for (size_t i = 0; i < ids.size(); ++i) ids[i] = Random(seed).Below(i, kSizes.words);
    };
    return Tensor::Generate<int64_t>({lod.rows()}, draw).WithLoD(lod);
  };
  workload.tokens = lod.rows();
  CountWeights(workload, p, lod.rows());
  // Attention has two products, and a query sees half of the keys on average.
  workload.forward_flops +=
      2 * static_cast<double>(kSizes.blocks * lod.rows() * kLength * kSizes.width);
  const auto model = [=, trains = workload.trains](const Tensors& in) {
    const Tensor scores = llama(in[0]);
    return trains ? Mean(CrossEntropy(scores, in[1])) : scores;
  };
  AddBatches(workload, settings, {{words(1), words(2)}}, model);
  return workload;
}

// The sizes of llama2.c's model of 15 million weights.
Workload Generate(const Settings& settings) {
  constexpr LlamaSizes kSizes = {6, 288, 768, 6, 6, 32'000};
  constexpr int64_t kLength = 256;
  Workload workload = {.trains = false, .tokens = kLength};
  const Tensor prompt = Ragged<int64_t>({{1}});
  const Function model = Compile(
      workload.parameters, LlamaModel(workload.parameters, kSizes, settings.precision), prompt);
  CountWeights(workload, workload.parameters, kLength);
  workload.batches.emplace_back(
      [=] { return GreedyDecode(model, prompt, {.max_length = kLength}).tokens; });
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
    {"llama", Llama}, {"generate", Generate}, {"gates", Gates}, {"lstm-small", SmallLstm}};

}  // namespace

bool IsStack(const std::string& name) { return kStacks.contains(name); }

Workload MakeStack(const std::string& name, const Settings& settings) {
  return kStacks.at(name)(settings);
}

}  // namespace lode::benchmarks
