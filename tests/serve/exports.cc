#include "tests/serve/exports.h"

#include "tests/ops/cases.h"
#include "tests/rnn/random_models.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

Tensor OneSequence(int64_t length, uint64_t seed) { return Frames({length}, seed); }

std::vector<Tensor> All(const RecurrentResult& result) { return {result.output, result.final}; }

}  // namespace

std::vector<Export> ModelExports(int64_t longest) {
  std::vector<Export> exports;
  // `make` declares a model of one or two sequences of frames, and returns its code.
  const auto add = [&](const std::string& name, const auto& make) {
    const Parameters p({.seed = exports.size()});
    const auto model = make(p);
    // Gains of 1 and biases of 0 would hide mistakes.
    uint64_t seed = 0;
    for (const Parameter& own : p.All()) {
      if (own.dtype() != DType::kInt64) own.Assign(own + 0.1 * RandomTensor(own.shape(), ++seed));
    }
    Export made = {name};
    constexpr bool kOne = std::invocable<decltype(model), Tensor>;
    if constexpr (kOne) {
      made.function = Compile(p, model, OneSequence(4, 0));
    } else {
      made.function = Compile(p, model, OneSequence(4, 0), OneSequence(4, 0));
    }
    for (const int64_t length : std::vector<int64_t>{0, 1, 2, 7, longest}) {
      made.trials.push_back({OneSequence(length, ++seed)});
      if (!kOne) made.trials.back().push_back(OneSequence((length + 6) % 8, ++seed));
    }
    exports.push_back(std::move(made));
  };
  const auto layer = [](const auto& own) { return [own](const Tensor& x) { return All(own(x)); }; };

  add("lstm", [&](const Parameters& p) { return layer(Lstm(p, kWidth, 5)); });
  add("stacked_bilstm", [&](const Parameters& p) {
    return layer(Lstm(p, kWidth, 5, {.layers = 2, .bidirectional = true, .dropout = 0.5}));
  });
  add("gru", [&](const Parameters& p) { return layer(Gru(p, kWidth, 6, {.layers = 2})); });
  add("rnn", [&](const Parameters& p) {
    return layer(Rnn(p, kWidth, 3,
                     {.bidirectional = true, .bias = false, .nonlinearity = Nonlinearity::kRelu}));
  });
  add("mamba", [&](const Parameters& p) { return layer(Mamba(p, kWidth)); });
  add("delta_net", [&](const Parameters& p) { return layer(GatedDeltaNet(p, kWidth, 2, 3)); });
  // These have no writer of their own, and are written as the ops that they are made of.
  add("composed", [](const Parameters& p) {
    return [linear = Linear(p, kWidth, kWidth)](const Tensor& x) {
      return std::vector{MseLoss(linear(x), x), L1Loss(x, linear(x)),
                         BinaryCrossEntropy(x, Sigmoid(x))};
    };
  });
  add("convolution", [](const Parameters& p) {
    return [a = Convolution(p / "a", kWidth, 6, 3, {.causal = true, .dilation = 2}),
            b = Convolution(p / "b", 6, 4, 4, {.stride = 2, .groups = 2}),
            c = Convolution(p / "c", 4, 3, 5, {.bias = false, .padding = 1}),
            d = Convolution(p / "d", 6, 2, 2, {.start = 3})](const Tensor& x) {
      const Tensor first = Gelu(a(x));
      return std::vector{c(b(first)), d(first), SequencePool(b(first), Pool::kMean)};
    };
  });
  add("transformer", [](const Parameters& p) {
    return [table = Embedding(p / "table", kWidth, 12), places = Embedding(p / "places", 16, 12),
            a = TransformerEncoderLayer(p / "a", 12, 3, {.feedforward = 16}),
            b = TransformerEncoderLayer(
                p / "b", 12, 2,
                {.feedforward = 16, .activation = GeluTanh, .norm_first = true, .causal = true})](
               const Tensor& x) {
      return LogSoftmax(b(a(table(Argmax(x)) + places(Minimum(SequencePositions(x), 15)))));
    };
  });
  add("windowed", [](const Parameters& p) {
    return [norm = BatchNormalization(p / "norm", kWidth),
            block = TransformerEncoderLayer(
                p / "block", kWidth, 4,
                {.feedforward = 16, .causal = true, .window = 3, .kv_heads = 2})](const Tensor& x) {
      return block(norm(x));
    };
  });
  add("spectrum", [](const Parameters& /*p*/) {
    return [](const Tensor& x) {
      const Tensor samples = Squeeze(SequenceReshape(x, 1), 1);
      return PowerSpectrum(samples, {.size = 20, .hop = 6, .window = 15});
    };
  });
  add("denoiser", [](const Parameters& p) {
    return [down = Convolution2d(p / "down", 2, 4, 3,
                                 {.causal = true, .stride = {1, 2}, .padding = {0, 1}}),
            norm = BatchNormalization(p / "norm", 4),
            across = Gru(p / "across", 4, 2, {.bidirectional = true}),
            along = Lstm(p / "along", 4, 4), start = p.Add("start", {1, 4, 4}, init::Normal()),
            up = TransposedConvolution2d(p / "up", 4, 2, {1, 3},
                                         {.stride = {1, 2}, .padding = {0, 1}})](const Tensor& x) {
      const SpectrumOptions frames = {
          .size = 12, .hop = 4, .taper = Sqrt(HannWindow(12)), .pad = true};
      const Tensor z = Spectrum(SequenceReshape(x, 1), frames);
      const Tensor mixed =
          WithinRows(norm(down(z)), [&](const Tensor& bands) { return across(bands).output; });
      const RecurrentResult run = along(mixed, {.h = {start}});
      return std::vector{InverseSpectrum(z * Tanh(up(run.output)), frames), run.final};
    };
  });
  add("resampling", [](const Parameters& p) {
    return [a = TransposedConvolution(p / "a", kWidth, 4, 3, {2, 3, 2, 1, 2})](const Tensor& x) {
      const Tensor picture = Pad(Reshape(x, {-1, 4, 2}), 2, 1, {.mode = PadMode::kReflect});
      return std::vector{a(x),
                         MaxPool1d(picture, 3, {.causal = true, .stride = 2}),
                         MaxPool2d(picture, {2, 3}, {.padding = 1}),
                         MeanPool2d(picture, 2),
                         SequenceExtend(x, 3, 4, {.mode = PadMode::kReflect}),
                         SequenceExtend(x, -1, 2, {.mode = PadMode::kEdge}),
                         SequenceExtend(x, 2, -1, {.value = 3})};
    };
  });
  add("decoder", [](const Parameters& p) {
    return [encoder = Gru(p / "encoder", kWidth, 6), cell = GruCell(p / "cell", 20, 6)](
               const Tensor& source, const Tensor& target) {
      const RecurrentResult encoded = encoder(source);
      const RnnResult run = DynamicRnn(target.lod(), [&](Step& step) {
        const StepMemory h = step.Memory(encoded.final);
        const Tensor keys = step.StaticSequence(encoded.output);
        const Tensor context = Attention(h.previous(), keys, keys, {.heads = 2});
        const Tensor next =
            cell(Concat({step.Input(target), context, step.Static(encoded.final)}), h.previous());
        h.Update(next);
        step.Output(next);
        step.Output(Argmax(next));
      });
      return std::vector{run.outputs[0], run.outputs[1], run.finals[0]};
    };
  });
  add("translator", [](const Parameters& p) {
    return [layer = TransformerDecoderLayer(p / "layer", kWidth, 2, {.feedforward = 16}),
            slopes = p.Add("slopes", {4}, init::Uniform(0, 1)),
            table = p.Add("table", {4, 5}, init::Normal())](const Tensor& x, const Tensor& source) {
      const Tensor y = layer(Rotary(x, {.heads = 2}), Rotary(source, {.interleaved = true}));
      const Tensor half = Slice(y, 0, kWidth, 1, 2);
      return Attention(y, half, Flip(half), {4, true, {}, 0, 5, 2, 2, slopes, table});
    };
  });
  add("parser", [](const Parameters& /*p*/) {
    return [](const Tensor& a, const Tensor& b) {
      const Tensor scores = SequenceOuterDot(a, b) / 3;
      const Tensor best = SequenceArgmax(scores);
      return std::vector{best, SequenceGather(SequenceLogSoftmax(scores), best),
                         SequencePool(Tanh(SequenceOuterAdd(a, b)), Pool::kMean)};
    };
  });
  add("experts", [](const Parameters& p) {
    return [up = p.Add("up", {5, 6, kWidth}, init::Uniform(-0.3, 0.3)),
            down = p.Add("down", {5, 3, 6}, init::Uniform(-0.3, 0.3))](const Tensor& x) {
      const Tensor route = Slice(Sort(Slice(x, 0, 5)).indices, 0, 2);
      return RoutedAffine(Elu(RoutedAffine(x, up, route)), down, route);
    };
  });
  add("functions", [](const Parameters& /*p*/) {
    return [](const Tensor& x) {
      return std::vector{Log1p(Abs(x)), Expm1(x), Rsqrt(Abs(x) + 1), LogGamma(2 * x),
                         Atan2(x, Flip(x))};
    };
  });
  add("mamba_in_two_parts", [](const Parameters& p) {
    return [mamba = Mamba(p, kWidth)](const Tensor& first, const Tensor& second) {
      return mamba(second, mamba(first).state).output;
    };
  });
  return exports;
}

std::vector<Export> OpExports(DType dtype) {
  const Workload workload(Workload::kSmall, dtype);
  std::vector<Export> exports;
  exports.reserve(Cases().size());
  for (const Case& c : Cases()) {
    // The shared operands are constants, and the others inputs.
    const std::vector<Workload::Operand> operands = workload.Operands(c);
    std::vector<Tensor> batch;
    for (const auto& [tensor, role] : operands) {
      if (role != Workload::kShared) batch.push_back(tensor);
    }
    const auto call = [&](const std::vector<Tensor>& inputs) {
      std::vector<Tensor> all = workload.Tensors(c);
      auto input = inputs.begin();
      for (size_t i = 0; i < all.size(); ++i) {
        if (operands[i].role != Workload::kShared) all[i] = *input++;
      }
      return c.function(all);
    };
    Export made = {c.name};
    try {
      made.function = Compile(Parameters(), call, batch);
    } catch (const Error&) {
      continue;  // The case itself reads lengths or values.
    }
    for (int64_t s = 0; s < workload.lod().sequences(0); ++s) {
      std::vector<Tensor> trial = batch;
      for (Tensor& x : trial) {
        const Tensor index = Tensor::From<int64_t>({s});
        x = x.lod().levels() > 0 ? SelectSequences(x, index) : Gather(x, index);
      }
      made.trials.push_back(std::move(trial));
    }
    exports.push_back(std::move(made));
  }
  return exports;
}

std::vector<Export> EdgeExports() {
  std::vector<Export> exports;
  const Tensor x = OneSequence(5, 1);
  const auto add = [&](const std::string& name, const Tensor& trial, const auto& model) {
    exports.push_back({name, Compile(Parameters(), model, x), {{trial}, {OneSequence(0, 0)}}});
  };
  add("equations", x, [](const Tensor& rows) {
    const Tensor cube = Reshape(rows, {-1, 2, 4});
    const Tensor mask = Cast(SequenceMask(SequenceLengths(rows)), DType::kFloat32);
    return std::vector{Einsum("bt,btd->bd", mask, SequencePad(rows)),
                       Einsum("...Ab,...ab", cube, cube),
                       Einsum("...a,...a->...", cube, RandomTensor({2, 4}, 2)),
                       Einsum("nab,nac->nbc", cube, Slice(cube, 0, 1)),
                       Einsum("naab->nb", Reshape(rows, {-1, 2, 2, 2})),
                       Einsum("nab,abc->nc", cube, RandomTensor({2, 4, 3}, 3)),
                       Einsum("na,nb->ab", rows, rows)};
  });
  add("small_sigmoids", 40 * x, [](const Tensor& rows) {
    return std::vector{Log(Sigmoid(Clamp(rows, -80, 80))), Log(2 * Sigmoid(Clamp(rows, -30, 0)))};
  });
  add("nans", Where(Greater(x, 0.8), NAN, x), [](const Tensor& rows) {
    const Tensor picture = Reshape(rows, {-1, 4, 2});
    return std::vector{Max(rows, 1),
                       Min(rows, 1),
                       Argmax(rows),
                       Argmin(rows),
                       Sort(rows).indices,
                       Maximum(rows, Flip(rows)),
                       Minimum(rows, 0),
                       Clamp(rows, -1, 1),
                       Relu(rows),
                       SequencePool(rows, Pool::kMax),
                       SequenceArgmax(rows),
                       MaxPool1d(rows, 2),
                       MaxPool2d(picture, 2),
                       LogSumExp(rows, 1)};
  });
  return exports;
}

std::vector<Export> StreamExports(int random, int64_t longest) {
  std::vector<Export> exports = ModelExports(longest);
  // A stream gives no last memories, so only the first result of these counts.
  for (Export& own : exports) {
    const auto first = [&](const std::vector<Tensor>& inputs) {
      return own.function.Call(inputs)[0];
    };
    own.function = Compile(own.function.parameters(), first, own.trials[3]);
  }
  const Parameters p;
  const Lstm lstm(p / "lstm", kWidth, 4);
  const Convolution down(p / "down", 4, 4, 3, {.causal = true, .stride = 2});
  const TransposedConvolution up(p / "up", 4, 2, 4, {.stride = 2});
  const auto two_rates = [&](const Tensor& x, const Tensor& y) {
    const Tensor slow = down(lstm(x * y).output);
    return std::vector{slow, up(slow), SequenceCumulativeSum(x), SequenceReshape(y, 12)};
  };
  exports.push_back({"two_rates",
                     Compile(p, two_rates, OneSequence(6, 0), OneSequence(6, 0)),
                     {{OneSequence(12, 1), OneSequence(12, 2)}}});
  for (int seed = 0; seed < random; ++seed) {
    exports.push_back({internal::Text("random", seed),
                       RandomModel(seed),
                       {{OneSequence(2, 1)}, {OneSequence(longest + seed % 5, 2)}}});
  }
  std::erase_if(exports, [](Export& own) {
    std::erase_if(own.trials,
                  [](const std::vector<Tensor>& inputs) { return inputs[0].dim(0) == 0; });
    const auto run = [&] { StreamedRows(own.function, own.trials.back()); };
    return static_cast<bool>(Throws(run, {"cannot stream"}));
  });
  return exports;
}

std::vector<Tensor> StreamedRows(const Function& function, const std::vector<Tensor>& inputs) {
  const bool together = inputs.back().dim(0) == inputs[0].dim(0);
  const absl::Span<const Tensor> signals =
      absl::MakeConstSpan(inputs).first(together ? inputs.size() : 1);
  StreamSet set(function, 1, {.statics = {inputs.begin() + std::ssize(signals), inputs.end()}});
  set.Push(signals);
  return set.outputs();
}

}  // namespace lode::testing
