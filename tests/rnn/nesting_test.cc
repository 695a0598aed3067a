// Transforms compose: nested in any order, they give the eager result or refuse by name.
//
// LODE_NESTING_SEEDS=FIRST:COUNT tries other seeds than the usual ones.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <set>
#include <string>

#include "absl/strings/str_split.h"
#include "lode/lode.h"
#include "tests/data/files.h"
#include "tests/rnn/random_models.h"
#include "tests/testing.h"

namespace lode::testing::nesting {
namespace {

constexpr int64_t kSequences = 4;  // In every batch.
constexpr int64_t kTokens = 3;

// A model's code, with one set of weights.
struct Model {
  Parameters parameters;
  Layer code;
};

// What a model allows. Each kind allows all that the later ones do.
enum Kind : uint8_t { kRowwise, kCausal, kKeepsLengths, kAny };

Layer RowwiseLayers(const Parameters& p, uint64_t seed) {
  Draws draw(seed);
  const int64_t hidden = 1 + draw(40);
  return [in = Linear(p / "in", kWidth, 2 * hidden), out = Linear(p / "out", hidden, kWidth),
          norm = LayerNormalization(p / "norm", kWidth), form = draw(3)](const Tensor& x) {
    const std::vector<Tensor> half = Split(in(form == 0 ? norm(x) : x), 2);
    return x + out(Tanh(half[0]) * (form == 1 ? Softmax(half[1]) : Sigmoid(half[1])));
  };
}

Kind KindOf(const Function& model, DType dtype) {
  const Tensor x = Frames({0, 1, 2, 9}, 0, dtype);
  if (model(x).lod() != x.lod()) return kAny;
  return StreamSet(model, kSequences).Push(x).lod() == x.lod() ? kCausal : kKeepsLengths;
}

// Transforms that are nested around one model, beside plain code that must give the same result.
// That code's only transforms are `Grad` and `Jvp`, which other tests compare with differences.
class Nest {
 public:
  using Plain = std::function<Tensor(const Model&, const Tensor&)>;

  explicit Nest(uint64_t seed)
      : draw_(~seed), dtype_(seed % 2 == 0 ? DType::kFloat32 : DType::kFloat64) {
    const auto wanted = static_cast<Kind>(std::array{kRowwise, kCausal, kCausal, kAny}[draw_(4)]);
    layers_ = wanted == kRowwise ? RowwiseLayers : RandomLayers;
    do {
      layers_seed_ = draw_(1 << 30);
      model_ = NewWeights();
      parameters_ = model_.parameters;
      nested_ = model_.code;
      kind_ = wanted == kRowwise ? kRowwise : KindOf(Compiled(), dtype_);
    } while (kind_ > wanted || parameters_.All().empty());
  }

  const std::vector<std::string>& names() const { return names_; }
  // Whether one of the transforms has a reason to refuse what is inside it.
  bool may_refuse() const { return may_refuse_; }

  Tensor Batch(int64_t longest) {
    return Frames({1 + draw_(longest), draw_(2) * draw_(longest), longest, draw_(4)}, 7, dtype_);
  }
  Tensor Nested(const Tensor& x) const { return nested_(x); }
  Tensor Eager(const Tensor& x) const { return plain_(model_, x); }

  // Puts from 2 to 4 transforms around the model. Some of them may throw already.
  void Grow() {
    int derivatives = 0;
    int inside = 0;  // The traits of the transforms so far.
    for (int64_t left = 2 + draw_(3); left > 0;) {
      const Transform& transform = kTransforms[draw_(std::ssize(kTransforms))];
      if (kind_ > transform.needs || (transform.Has(kByWeights) && !has_weight_gradients_))
        continue;
      if (transform.Has(kDerives) && derivatives == 2) continue;
      // What is sure to be refused, or allows little around it, is drawn less often.
      const bool clashes =
          (transform.Has(kTraces) && (inside & (kMovesState | kReadsValues)) != 0) ||
          (transform.Has(kDerives) && (inside & kReadsValues) != 0) ||
          (transform.Has(kReplacesWeights) && (inside & kWatches) != 0);
      if ((clashes || (transform.Has(kReadsValues) && left > 1)) && draw_(8) > 0) continue;
      may_refuse_ |=
          clashes || (transform.Has(kIsChoosy) && (inside & (kDerives | kIsChoosy)) != 0);
      derivatives += transform.Has(kDerives) ? 1 : 0;
      inside |= transform.traits;
      names_.emplace_back(transform.name);
      (this->*transform.wrap)();
      --left;
    }
  }

  enum Trait : uint8_t {
    kDerives = 1,
    kByWeights = 2,
    kTraces = 4,        // It compiles the function, or makes a step of it.
    kIsChoosy = 8,      // It streams the function or runs it in a step, which not all allow.
    kMovesState = 16,   // So it cannot be traced.
    kReadsValues = 32,  // So it can be neither traced nor differentiated.
    kWatches = 64,      // So it cannot be inside one that has the next trait.
    kReplacesWeights = 128,
  };
  struct Transform {
    const char* name;
    void (Nest::*wrap)();
    int traits = 0;
    Kind needs = kAny;

    bool Has(Trait trait) const { return (traits & trait) != 0; }
  };
  static const std::vector<Transform> kTransforms;

 private:
  Model NewWeights() {
    const Parameters p({.seed = static_cast<uint64_t>(draw_(1 << 30)), .dtype = dtype_});
    return {p, layers_(p, layers_seed_)};
  }
  Tensor Example() const { return Frames({3, 1, 0, 9}, 0, dtype_); }
  Function Compiled() const { return Compile(parameters_, nested_, Example()); }

  // Puts `around` on both sides. It is given the function, its parameters and its input.
  void WrapBoth(
      const std::function<Tensor(const Layer&, const Parameters&, const Tensor&)>& around) {
    nested_ = [around, f = nested_, p = parameters_](const Tensor& x) { return around(f, p, x); };
    WrapPlain(around);
  }
  void WrapPlain(
      const std::function<Tensor(const Layer&, const Parameters&, const Tensor&)>& around) {
    plain_ = [around, f = plain_](const Model& model, const Tensor& x) {
      return around([&](const Tensor& own) { return f(model, own); }, model.parameters, x);
    };
  }

  static Tensor GradByInput(const Layer& f, const Parameters& /*p*/, const Tensor& x) {
    return Grad([&](const Tensor& own) { return Sin(f(own)); }, x);
  }
  // The values of `p`, but for the running figures of batch norms.
  static TensorMap WeightsOf(const Parameters& p) {
    TensorMap weights = p.ToTensors();
    std::erase_if(weights, [&](const auto& named) { return p.Get(named.first).is_statistic(); });
    return weights;
  }
  // `x` times a number that depends on every element of the gradients.
  static Tensor Scaled(const Tensor& x, const TensorMap& gradients) {
    Tensor scale = Tensor::Full({}, 1, x.dtype());
    for (const auto& [name, gradient] : gradients)
      scale = scale + Sum(gradient * RandomTensor(gradient.shape(), name.size(), x.dtype()));
    return x * scale;
  }
  static Tensor GradByWeights(const Layer& f, const Parameters& p, const Tensor& x) {
    return Scaled(x, Grad([&] { return Mean(Sin(f(x))); }, p));
  }

  void InGrad() { WrapBoth(GradByInput); }
  void InGradByWeights() { WrapBoth(GradByWeights); }
  void InJvp() {
    WrapBoth([](const Layer& f, const Parameters&, const Tensor& x) {
      const Dual y = Jvp(f, x, Cos(x));
      return y.value + y.tangent;
    });
  }
  void InJvpByWeights() {
    WrapBoth([moves = WeightsOf(NewWeights().parameters)](const Layer& f, const Parameters& p,
                                                          const Tensor& x) {
      return Jvp([&] { return f(x); }, p, moves).tangent;
    });
  }

  void OnTape() {
    nested_ = [f = nested_](const Tensor& x) {
      Tape tape({.training = false});
      const Tensor watched = tape.Watch(x);
      return tape.Backward(Sum(Sin(f(watched))) + 0 * Sum(watched))[watched];
    };
    WrapPlain(GradByInput);
  }
  void OnTapeByWeights() {
    nested_ = [f = nested_, p = parameters_](const Tensor& x) {
      Tape tape({.training = false});
      const Tensor watched = tape.Watch(x);
      const Gradients all = tape.Backward(Mean(Sin(f(watched))) + 0 * Sum(watched));
      TensorMap gradients = WeightsOf(p);
      for (auto& [name, gradient] : gradients) gradient = all[p.Get(name)];
      return Scaled(x, gradients);
    };
    WrapPlain(GradByWeights);
  }

  void WithOtherValues() {
    const Model other = NewWeights();
    nested_ = [f = nested_, p = parameters_, values = other.parameters.ToTensors()](
                  const Tensor& x) { return WithValues([&] { return f(x); }, p, values); };
    plain_ = [f = plain_, other](const Model&, const Tensor& x) { return f(other, x); };
  }

  void CompiledAhead() { nested_ = Compiled(); }
  void CompiledInTheCall() {
    nested_ = [f = nested_, p = parameters_, example = Example()](const Tensor& x) {
      return Compile(p, f, example)(x);
    };
  }

  static Function ThroughFile(const Function& function) {
    const absl::Status saved = function.Save(TempPath("nested"));
    if (!saved.ok()) throw Error("Save: " + std::string(saved.message()));
    return LoadFunction(TempPath("nested")).value();
  }
  void LoadedAhead() {
    const Function loaded = ThroughFile(Compiled());
    nested_ = loaded;
    parameters_ = loaded.parameters();
  }
  void LoadedInTheCall() {
    nested_ = [f = Compiled()](const Tensor& x) { return ThroughFile(f)(x); };
    has_weight_gradients_ = false;  // The file's parameters are copies.
  }

  Executor AnyExecutor() { return draw_(3) == 0 ? Executor::kStepwise : Executor::kPlanned; }
  void OnEachRowOfAStep() {
    nested_ = [f = nested_, executor = AnyExecutor()](const Tensor& x) {
      const auto cell = [&](Step& step) { step.Output(f(step.Input(x))); };
      return DynamicRnn(x.lod(), cell, {.executor = executor}).outputs[0];
    };
  }
  // A recurrence that has one step for each sequence that is not empty.
  void OnEachSequenceOfAStep() {
    nested_ = [f = nested_, executor = AnyExecutor()](const Tensor& x) {
      const Tensor firsts = SequenceWindows(x, 1, {.stride = 1 << 20});
      const auto cell = [&](Step& step) { step.Output(f(step.StaticSequence(x))); };
      return DynamicRnn(firsts.lod(), cell, {.executor = executor}).outputs[0].WithLoD(x.lod());
    };
  }

  void Resumed() {
    nested_ = [f = Compiled()](const Tensor& x) {
      TensorMap state;
      return Resume(f, x, state)[0];
    };
  }
  void ResumedAfterAWindow() {
    const Tensor window = Frames({2, 0, 11, 1}, 5, dtype_);
    nested_ = [f = Compiled(), window](const Tensor& x) {
      TensorMap state;
      Resume(f, window, state);
      return Resume(f, x, state)[0];
    };
    WrapPlain([window](const Layer& f, const Parameters&, const Tensor& x) {
      return SequenceSlice(f(SequenceConcat({window, x})), SequenceLengths(window),
                           SequenceLengths(x));
    });
    has_weight_gradients_ = false;  // They stop at the window's edge.
  }

  void InAStreamSet() {
    nested_ = [f = Compiled()](const Tensor& x) {
      StreamSet set(f, kSequences);
      std::vector<Tensor> parts = {set.Push(x)};
      for (int64_t s = 0; s < kSequences; ++s) parts.push_back(set.Finish(s));
      return SequenceConcat(parts);
    };
  }
  template <class T>
  static Tensor Streamed(Stream stream, const Tensor& x, int64_t block) {
    absl::Span<const T> rest = x.data<T>();
    std::vector<T> rows;
    std::vector<int64_t> offsets = {0};
    const auto collect = [&] { std::ranges::copy(stream.output<T>(), std::back_inserter(rows)); };
    for (const int64_t length : x.lod().Lengths(0)) {
      for (int64_t done = 0; done < length; done += block) {
        const int64_t size = std::min(block, length - done) * kWidth;
        stream.Push(rest.first(size));
        rest.remove_prefix(size);
        collect();
      }
      stream.Finish();
      collect();
      offsets.push_back(std::ssize(rows) / kWidth);
    }
    return Tensor::From<T>(rows, {offsets.back(), kWidth}).WithLoD(LoD::FromOffsets({offsets}));
  }
  // A stream takes and gives bare numbers, which have no derivative.
  void PushedTo(const std::function<Stream(const StreamOptions&)>& make) {
    nested_ = [make, block = 1 + draw_(20)](const Tensor& x) {
      const auto run = x.dtype() == DType::kFloat32 ? Streamed<float> : Streamed<double>;
      return run(make({.dtype = x.dtype(), .max_block = block}), x, block);
    };
    WrapPlain([](const Layer& f, const Parameters&, const Tensor& x) { return Detach(f(x)); });
  }
  void InAStream() {
    PushedTo([f = Compiled()](const StreamOptions& options) { return Stream(f, options); });
  }
  void InAStreamAsACell() {
    PushedTo([f = nested_](const StreamOptions& options) {
      return Stream({kWidth}, [&](Step& step, const Tensor& x) { step.Output(f(x)); }, options);
    });
  }

  // `f` between a table of tokens and their logits.
  static Tensor Logits(const Layer& f, const Tensor& ids, DType dtype) {
    const Tensor vectors = Lookup(RandomTensor({kTokens, kWidth}, 1, dtype), ids);
    return Affine(Tanh(f(vectors)), RandomTensor({kTokens, kWidth}, 2, dtype));
  }
  // The summed log probabilities of two more tokens for each prompt: the best two, or the best at
  // each turn.
  static double ScoreOfTwo(const Layer& f, const Tensor& prompts, DType dtype, bool greedy) {
    const auto after = [&](const Tensor& ids) {
      return LogSoftmax(SequencePool(Logits(f, ids, dtype), Pool::kLast));
    };
    const Tensor first = after(prompts);
    std::vector<Tensor> seconds(kTokens);
    for (int64_t token = 0; token < kTokens; ++token) {
      const std::vector<std::vector<int64_t>> more(kSequences, {token});
      seconds[token] = Max(after(SequenceConcat({prompts, Ragged<int64_t>(more)})), 1);
    }
    const Tensor both = first + Stack(seconds);
    const std::vector<double> scores = Values(both);
    const std::vector<double> chosen = Values(Argmax(greedy ? first : both));
    double sum = 0;
    for (int64_t s = 0; s < kSequences; ++s) sum += scores[s * kTokens + std::lround(chosen[s])];
    return sum;
  }
  // Scales the input by the scores that a decoder finds, which have no derivative.
  void Decoded(const auto& subject_of, const Tensor& prompts) {
    const int64_t way = draw_(3);
    nested_ = [=](const Tensor& x) {
      const auto [what, from] = subject_of();
      const DecodeOptions two = {.max_length = 2};
      Hypotheses found;
      if (way == 0) found = BeamSearch(what, from, two, {.width = kTokens});
      if (way == 1) found = GreedyDecode(what, from, two);
      if (way == 2) found = Sample(what, from, two, {.top_k = 1});
      return x * (Cast(Sum(found.scores), x.dtype()) / kSequences);
    };
    WrapPlain([=](const Layer& f, const Parameters&, const Tensor& x) {
      return x * (ScoreOfTwo(f, prompts, x.dtype(), /*greedy=*/way > 0) / kSequences);
    });
  }
  void DecodedAsAModel() {
    const Tensor prompts = Ragged<int64_t>({{1}, {2, 0, 1, 1, 2}, {0, 0}, {2}});
    const auto logits = [&](const Tensor& ids) { return Logits(nested_, ids, dtype_); };
    Decoded(
        [subject = std::pair(Compile(parameters_, logits, prompts), prompts)] { return subject; },
        prompts);
  }
  void DecodedAsACell() {
    const DecoderCell cell = [f = nested_, dtype = dtype_](Step&, const Tensor& previous) {
      return Logits(f, previous, dtype);
    };
    Decoded([cell] { return std::pair(kSequences, cell); }, Ragged<int64_t>({{0}, {0}, {0}, {0}}));
  }

  Draws draw_;
  DType dtype_;
  Layer (*layers_)(const Parameters&, uint64_t) = nullptr;
  uint64_t layers_seed_ = 0;
  Kind kind_ = kAny;
  Model model_;
  Plain plain_ = [](const Model& model, const Tensor& x) { return model.code(x); };
  Layer nested_;
  Parameters parameters_;           // Those that `nested_` reads.
  std::vector<std::string> names_;  // From the inside out.
  bool has_weight_gradients_ = true;
  bool may_refuse_ = false;
};

const std::vector<Nest::Transform> Nest::kTransforms = {
    {"Compile", &Nest::CompiledAhead, kTraces},
    {"Compile in the call", &Nest::CompiledInTheCall, kTraces},
    {"file", &Nest::LoadedAhead, kTraces},
    {"file in the call", &Nest::LoadedInTheCall, kTraces | kReadsValues},
    {"step of rows", &Nest::OnEachRowOfAStep, kTraces | kIsChoosy, kRowwise},
    {"step of sequences", &Nest::OnEachSequenceOfAStep, kTraces | kIsChoosy, kKeepsLengths},
    {"Grad", &Nest::InGrad, kDerives},
    {"Jvp", &Nest::InJvp, kDerives},
    {"Grad by weights", &Nest::InGradByWeights, kDerives | kByWeights},
    {"Jvp by weights", &Nest::InJvpByWeights, kDerives | kByWeights},
    {"tape", &Nest::OnTape, kDerives | kReadsValues | kWatches},
    {"tape by weights", &Nest::OnTapeByWeights, kDerives | kByWeights | kReadsValues | kWatches},
    {"WithValues", &Nest::WithOtherValues, kReplacesWeights},
    {"Resume", &Nest::Resumed, kTraces | kIsChoosy | kMovesState, kCausal},
    {"Resume after a window", &Nest::ResumedAfterAWindow, kTraces | kIsChoosy | kMovesState,
     kCausal},
    {"Stream", &Nest::InAStream, kTraces | kIsChoosy | kReadsValues},
    {"Stream of a cell", &Nest::InAStreamAsACell, kTraces | kIsChoosy | kReadsValues, kRowwise},
    {"StreamSet", &Nest::InAStreamSet, kTraces | kIsChoosy | kReadsValues},
    {"decoder", &Nest::DecodedAsAModel, kTraces | kIsChoosy | kReadsValues, kCausal},
    {"decoder of a cell", &Nest::DecodedAsACell, kTraces | kIsChoosy | kReadsValues, kRowwise},
};

// Whether a message opens with the name of an op or of a transform, and then says why.
bool NamesItsCause(const std::string& message) {
  std::set<std::string, std::less<>> names = {
      "Compile",    "Function",     "Save",       "Tape",       "Watch",  "shape",
      "Step",       "Jvp",          "WithValues", "Resume",     "Stream", "StreamSet",
      "BeamSearch", "GreedyDecode", "Sample",     "NextRandom", "Tensor", "LoD"};
  for (const OpInfo& op : RegisteredOps()) names.emplace(op.name);
  const size_t end = message.find(':');
  return end != std::string::npos && names.contains(message.substr(0, end)) &&
         message.size() > end + 20;
}

// Sums may be taken in another order, so the error is measured against the largest element.
::testing::AssertionResult Agree(const Tensor& nested, const Tensor& eager) {
  double largest = 1;
  for (const double value : Values(eager)) largest = std::max(largest, std::abs(value));
  return Near(nested / largest, eager / largest, eager.dtype() == DType::kFloat32 ? 1e-3 : 1e-9);
}

struct Tally {
  int64_t tries = 0;
  int64_t results = 0;
  std::set<std::string> in_results;  // The transforms that have had a part in one.
};

// Tries `count` nestings, or those that the environment names, on sequences of up to `longest`.
Tally TryNestings(uint64_t first, uint64_t count, int64_t longest) {
  if (const char* seeds = std::getenv("LODE_NESTING_SEEDS")) {
    const std::pair<std::string, std::string> range = absl::StrSplit(seeds, ':');
    first = std::stoull(range.first);
    count = std::stoull(range.second);
  }
  Tally tally;
  for (uint64_t seed = first; seed < first + count; ++seed, ++tally.tries) {
    Nest nest(seed);
    const Tensor x = nest.Batch(longest);
    const auto place = [&] {
      return "seed " + std::to_string(seed) +
             ", from the inside out: " + ::testing::PrintToString(nest.names());
    };
    Tensor nested;
    try {
      nest.Grow();
      nested = nest.Nested(x);
    } catch (const Error& error) {
      EXPECT_TRUE(NamesItsCause(error.what())) << place() << ": " << error.what();
      EXPECT_TRUE(nest.may_refuse()) << place() << ": " << error.what();
      continue;
    }
    SCOPED_TRACE(place());
    EXPECT_NO_THROW(EXPECT_TRUE(Agree(nested, nest.Eager(x))));
    ++tally.results;
    tally.in_results.insert(nest.names().begin(), nest.names().end());
  }
  return tally;
}

TEST(Transforms, NestInAnyOrderOrRefuseByName) {
  const Tally tally = TryNestings(0, 300, /*longest=*/12);
  EXPECT_GT(tally.results, tally.tries * 6 / 10);
  for (const Nest::Transform& transform : Nest::kTransforms)
    EXPECT_TRUE(tally.in_results.contains(transform.name)) << transform.name;
}

// A compiled function cuts these into tiles.
TEST(Transforms, NestOnBatchesOfThousandsOfRows) {
  const Tally tally = TryNestings(1000, 12, /*longest=*/1500);
  EXPECT_GT(tally.results, tally.tries / 2);
}

}  // namespace
}  // namespace lode::testing::nesting
