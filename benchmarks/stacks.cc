#include "benchmarks/stacks.h"

#include <cmath>
#include <map>
#include <vector>

namespace lode::benchmarks {
namespace {

constexpr int64_t kWidth = 128;
constexpr int64_t kFeedForward = 352;
constexpr int64_t kHeads = 4;
constexpr int64_t kKeyHeads = 2;
constexpr int64_t kHead = kWidth / kHeads;

// Rotary positions (Su et al. 2021): turns pairs of each head's columns by angles that grow with
// the row's position in its sequence.
class Rotation {
 public:
  explicit Rotation(const Tensor& tokens) {
    const Tensor rates = Tensor::Generate<float>({kHead / 2}, [](absl::Span<float> values) {
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = std::pow(1e4F, -2 * static_cast<float>(i) / kHead);
    });
    const Tensor positions = Cast(SequencePositions(tokens), DType::kFloat32);
    const Tensor angles = Reshape(positions, {-1, 1, 1}) * rates;
    cos_ = Cos(angles);
    sin_ = Sin(angles);
  }

  Tensor operator()(const Tensor& x) const {
    const std::vector<Tensor> halves = Split(Reshape(x, {-1, x.dim(1) / kHead, kHead}), 2, 2);
    const Tensor& a = halves[0];
    const Tensor& b = halves[1];
    return Reshape(Concat({a * cos_ - b * sin_, b * cos_ + a * sin_}, 2), {-1, x.dim(1)});
  }

 private:
  Tensor cos_;
  Tensor sin_;
};

struct LlamaBlock {
  explicit LlamaBlock(const Parameters& p)
      : before(p / "before", kWidth, {.epsilon = 1e-5}),
        between(p / "between", kWidth, {.epsilon = 1e-5}),
        q(p / "q", kWidth, kWidth, {.bias = false}),
        k(p / "k", kWidth, kKeyHeads * kHead, {.bias = false}),
        v(p / "v", kWidth, kKeyHeads * kHead, {.bias = false}),
        o(p / "o", kWidth, kWidth, {.bias = false}),
        gate(p / "gate", kWidth, kFeedForward, {.bias = false}),
        up(p / "up", kWidth, kFeedForward, {.bias = false}),
        down(p / "down", kFeedForward, kWidth, {.bias = false}) {}

  Tensor operator()(Tensor x, const Rotation& rotate) const {
    Tensor h = before(x);
    x = x + o(Attention(rotate(q(h)), rotate(k(h)), v(h),
                        {.heads = kHeads, .causal = true, .kv_heads = kKeyHeads}));
    h = between(x);
    return x + down(Silu(gate(h)) * up(h));
  }

  RmsNormalization before, between;
  Linear q, k, v, o, gate, up, down;
};

Workload Llama(const Settings& settings) {
  constexpr int64_t kBlocks = 4;
  constexpr int64_t kWords = 1024;
  constexpr int64_t kLength = 128;
  Workload workload = {.trains = !settings.infer, .adamw = AdamWOptions{.learning_rate = 1e-4}};
  const Parameters& p = workload.parameters;
  const Embedding embed(p / "embed", kWords, kWidth, {.stddev = 0.02});
  const RmsNormalization norm(p / "norm", kWidth, {.epsilon = 1e-5});
  std::vector<LlamaBlock> blocks;
  blocks.reserve(kBlocks);
  for (int64_t i = 0; i < kBlocks; ++i) blocks.emplace_back(p / "blocks" / i);

  const LoD lod = LoD::FromLengths({std::vector<int64_t>(16, kLength)});
  const auto words = [&](uint64_t seed) {
    const auto draw = [&](absl::Span<int64_t> ids) {
      for (size_t i = 0; i < ids.size(); ++i) ids[i] = Random(seed).Below(i, kWords);
    };
    return Tensor::Generate<int64_t>({lod.rows()}, draw).WithLoD(lod);
  };
  workload.tokens = lod.rows();
  CountWeights(workload, p, lod.rows());
  // Attention has two products, and a query sees half of the keys on average.
  workload.forward_flops += 2 * static_cast<double>(kBlocks * lod.rows() * kLength * kWidth);
  const auto model = [=, trains = workload.trains](const Tensors& in) {
    const Rotation rotate(in[0]);
    Tensor x = embed(in[0]);
    for (const LlamaBlock& block : blocks) x = block(x, rotate);
    const Tensor scores = Affine(norm(x), embed.weight());
    return trains ? Mean(CrossEntropy(scores, in[1])) : scores;
  };
  AddBatches(workload, settings, {{words(1), words(2)}}, model);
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
    {"llama", Llama}, {"gates", Gates}, {"lstm-small", SmallLstm}};

}  // namespace

bool IsStack(const std::string& name) { return kStacks.contains(name); }

Workload MakeStack(const std::string& name, const Settings& settings) {
  return kStacks.at(name)(settings);
}

}  // namespace lode::benchmarks
