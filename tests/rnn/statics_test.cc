// Decoding and streaming with further inputs, against the model's call on whole sequences.
#include <map>
#include <set>
#include <thread>

#include "lode/lode.h"
#include "tests/allocations.h"
#include "tests/graph/reloaded.h"
#include "tests/rnn/random_models.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Tokens = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;
constexpr int64_t kWords = 7;

// Each takes tokens, a sequence for each source, and a row for each.
class Statics : public ::testing::Test {
 protected:
  Function Of(
      const std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)>& body) const {
    const auto model = [&](const Tensor& ids, const Tensor& source, const Tensor& row) {
      return 3 * out_(body(embed_(ids), source, row));
    };
    return Compile(p_, model, prompts_, statics_[0], statics_[1]);
  }

  Function Transformer() const {
    return Of([&](const Tensor& x, const Tensor& source, const Tensor& row) {
      const Tensor encoded = encoder_(source);
      const Tensor y = decoder_(Rotary(x) + SequenceExpandAs(row, x), encoded);
      return y + Attention(y, encoded, source, {.heads = 2, .slopes = slopes_});
    });
  }
  Function Conditioned() const {
    return Of([&](const Tensor& x, const Tensor& source, const Tensor& row) {
      const auto function = [&](Step& step) {
        const StepMemory h = step.Memory(gru_(source).final);
        h.Update(cell_(step.Input(x) * Tanh(step.Static(row)), h.previous()));
        step.Output(h.previous() + step.Input(x));
      };
      return DynamicRnn(x.lod(), function).outputs[0];
    });
  }
  Function AttendingInSteps() const {
    return Of([&](const Tensor& x, const Tensor& source, const Tensor& row) {
      const auto function = [&](Step& step) {
        const StepMemory h = step.Memory(row);
        const Tensor keys = Sin(step.StaticSequence(source));
        const Tensor next =
            cell_(step.Input(x) + Attention(h.previous(), keys, keys), h.previous());
        h.Update(next);
        step.Output(next);
      };
      return DynamicRnn(x.lod(), function).outputs[0];
    });
  }

  Tensors StaticsOf(int64_t source) const {
    const Tensor index = Tensor::From<int64_t>({source});
    return {SelectSequences(statics_[0], index), Gather(statics_[1], index)};
  }

  void ExpectTheScoresOfTheWholeCall(const Function& model, const Hypotheses& found) const {
    const std::vector<int64_t> counts = found.scores.lod().Lengths(0);
    const absl::Span<const int64_t> offsets = found.tokens.lod().Offsets(1);
    for (int64_t s = 0, h = 0; s < 3; ++s) {
      const Tensors own = StaticsOf(s);
      for (const int64_t last = h + counts[s]; h < last; ++h) {
        Tokens text = texts_[s];
        for (int64_t i = offsets[h]; i < offsets[h + 1]; ++i)
          text.push_back(found.tokens.data<int64_t>()[i]);
        const std::vector<double> all =
            Values(LogSoftmax(model(Ragged<int64_t>({text}), own[0], own[1])));
        double sum = 0;
        for (size_t i = texts_[s].size(); i < text.size(); ++i)
          sum += all[(i - 1) * kWords + text[i]];
        EXPECT_DOUBLE_EQ(Values(found.scores)[h], sum) << "source " << s << ", hypothesis " << h;
      }
    }
  }

  static Tokens Words(int64_t count) {
    Tokens words(count);
    for (int64_t i = 0; i < count; ++i) words[i] = Random(count).Below(i, kWords);
    return words;
  }

  const Parameters p_;
  const Embedding embed_{p_ / "embed", kWords, kWidth};
  const TransformerEncoderLayer encoder_{p_ / "encoder", kWidth, 2, {.feedforward = 8}};
  const TransformerDecoderLayer decoder_{
      p_ / "decoder", kWidth, 4, {.feedforward = 8, .kv_heads = 2}};
  const Parameter slopes_ = p_.Add("slopes", {2}, init::Uniform(0, 1));
  const Gru gru_{p_ / "gru", kWidth, kWidth};
  const GruCell cell_{p_ / "cell", kWidth, kWidth};
  const Linear out_{p_ / "out", kWidth, kWords};
  const std::vector<Tokens> texts_ = {Words(140), Words(1), Words(63)};
  const Tensor prompts_ = Ragged<int64_t>(texts_);
  const Tensors statics_ = {Frames({70, 0, 1}, 1), RandomTensor({3, kWidth}, 2)};
};

// The prompts and the texts are long enough for a beam to share rows, and to share more as it goes.
TEST_F(Statics, DecodeWithTheScoresOfTheWholeCall) {
  for (const Function& model : {Transformer(), Reloaded(Conditioned()), AttendingInSteps()}) {
    const DecodeOptions options = {.max_length = 135, .statics = statics_};
    const Hypotheses beam = BeamSearch(model, prompts_, options, {.width = 4, .n_best = 4});
    EXPECT_EQ(beam.scores.size(), 12);
    ExpectTheScoresOfTheWholeCall(model, beam);
    ExpectTheScoresOfTheWholeCall(model, GreedyDecode(model, prompts_, options));
    ExpectTheScoresOfTheWholeCall(model, Sample(model, prompts_, options));
  }
}

TEST_F(Statics, ShareInBfloat16Too) {
  const Parameters p;
  const Embedding embed(p / "embed", kWords, 40);
  const Linear in(p / "in", kWidth, 40);
  const TransformerDecoderLayer decoder(p / "decoder", 40, 2, {.feedforward = 24});
  p.SetPrecision(Precision::kBfloat16);
  const auto code = [&](const Tensor& ids, const Tensor& source, const Tensor& /*row*/) {
    return Slice(decoder(embed(ids), in(source)), 0, kWords);
  };
  const Function model = Compile(p, code, prompts_, statics_[0], statics_[1]);
  ExpectTheScoresOfTheWholeCall(
      model, BeamSearch(model, prompts_, {.max_length = 70, .statics = statics_}, {3, 3}));
}

TEST_F(Statics, AreProjectedOnceAndAPromptGetsNoLogits) {
  const Function model = Of([&](const Tensor& x, const Tensor& source, const Tensor& /*row*/) {
    const Tensor keys = UnitNormalize(source);
    return CumulativeSum(Attention(Attention(x, x, x, {.causal = true}), keys, keys));
  });
  const Tensor prompt = Ragged<int64_t>({Words(1000)});
  const Profile profile;
  BeamSearch(model, prompt, {.max_length = 5, .statics = StaticsOf(0)}, {.width = 3});
  std::map<std::string, int64_t> calls;
  for (const Profile::Row& row : profile.rows()) calls[std::string(row.op)] = row.forward_calls;
  EXPECT_EQ(calls["UnitNormalize"], 1);
  EXPECT_EQ(calls["CumulativeSum"], 5);
  EXPECT_EQ(calls["Attention"], 4 + 2 * 5);  // The prompt is four blocks, and a beam one call.
}

TEST_F(Statics, StreamWithTheBitsOfTheWholeCallAndNoAllocation) {
  for (const Function& model : {Transformer(), Conditioned()}) {
    const Tensors own = StaticsOf(0);
    const Tensor whole = model(Ragged<int64_t>({texts_[0]}), own[0], own[1]);
    Stream stream(model, {.max_block = 20, .capacity = 140, .statics = own});
    std::vector<float> rows;
    rows.reserve(whole.size());
    const auto run = [&] {
      for (size_t done = 0, count = 1; done < texts_[0].size(); done += count++) {
        stream.Push(absl::MakeConstSpan(texts_[0]).subspan(done, count));
        rows.insert(rows.end(), stream.output<float>().begin(), stream.output<float>().end());
      }
      stream.Finish();
    };
    for (int again = 0; again < 2; ++again, rows.clear()) {
      std::thread([&] { EXPECT_FALSE(Allocates(run)); }).join();
      EXPECT_TRUE(SameBits(Tensor::From<float>(rows, whole.shape()), whole));
    }
  }
}

TEST_F(Statics, RunInSetsAndInWindows) {
  const Tensor cuts = Tensor::From<int64_t>({50, 0, 63});
  const Tensors pieces = {SequenceSlice(prompts_, 0 * cuts, cuts),
                          SequenceSlice(prompts_, cuts, SequenceLengths(prompts_) - cuts)};
  for (const Function& model : {Transformer(), Conditioned(), AttendingInSteps()}) {
    const Tensor whole = model(prompts_, statics_[0], statics_[1]);
    StreamSet set(model, 3, {.capacity = 140, .statics = statics_});
    const Tensor first = set.Push(pieces[0]);
    TensorMap state = set.state();
    EXPECT_TRUE(SameBits(SequenceConcat({first, set.Push(pieces[1])}), whole));
    EXPECT_TRUE(
        SameBits(SequenceConcat({first, Resume(model, pieces[1], state, statics_)[0]}), whole));

    const auto gradient = [&](const auto& call) {
      Tape tape({.training = false});
      const Tensor source = tape.Watch(statics_[0]);
      return tape.Backward(Sum(Sin(call(Tensors{source, statics_[1]}))))[source];
    };
    state.clear();
    EXPECT_TRUE(
        Near(gradient([&](const Tensors& own) { return Resume(model, prompts_, state, own)[0]; }),
             gradient([&](const Tensors& own) { return model(prompts_, own[0], own[1]); })));
  }
}

TEST_F(Statics, MustHaveAValueForEachKey) {
  const Tensor& source = statics_[0];
  const auto attend = [&](const Tensor& ids, const Tensor& keys, const Tensor& values) {
    return out_(Attention(embed_(ids), keys, values, {.heads = 2, .slopes = slopes_}));
  };
  const Function model = Compile(p_, attend, prompts_, source, source);
  const Tensors uneven = {SequenceConcat({source, source}), source};
  EXPECT_ERROR(GreedyDecode(model, prompts_, {.statics = uneven}), "Attention", "LoDs differ");
  EXPECT_ERROR(StreamSet(model, 3, {.statics = uneven}), "Attention", "LoDs differ");

  TensorMap state;
  const Function bare = Of([&](const Tensor& x, const Tensor& keys, const Tensor& /*row*/) {
    return Attention(x, keys, keys.WithLoD({}), {.heads = 2, .slopes = slopes_});
  });
  EXPECT_ERROR(Resume(bare, prompts_, state, statics_), "Attention", "LoDs differ");
}

TEST_F(Statics, NameWhatDoesNotFit) {
  const Function model = Transformer();
  EXPECT_ERROR(GreedyDecode(model, prompts_, {}), "GreedyDecode", "3 inputs", "0 in .statics");
  EXPECT_ERROR(Sample(model, prompts_, {.statics = StaticsOf(0)}), "statics[0] has 1 sequences",
               "each prompt", "3");
  EXPECT_ERROR(Sample(model, prompts_, {.statics = {statics_[0], statics_[0]}}),
               "statics[1] must be", "no LoD");
  EXPECT_ERROR(Sample(model, prompts_, {.statics = {statics_[0], {}}}), "statics[1]", "undefined");
  EXPECT_ERROR(Stream(model, {.statics = statics_}), "Stream", "each stream");
  EXPECT_ERROR(Stream(AttendingInSteps(), {.statics = StaticsOf(0)}), "not row-wise", "StreamSet");
  const auto cell = [&](Step& /*step*/, const Tensor& last) { return out_(embed_(last)); };
  EXPECT_ERROR(GreedyDecode(3, cell, {.statics = statics_}), "step.Static");
}

TEST(Noise, IsFreshInStreamsAndDecodersAndFollowsTheWholeCall) {
  const Tensor x = Frames({6, 4}, 1);
  const auto noisy = [](const Tensor& rows) {
    const auto function = [&](Step& step) {
      const StepMemory h = step.Memory(kWidth);
      h.Update(Tanh(h.previous()) + RandomNormal(h.previous()));
      step.Output(h.previous() + step.Input(rows));
    };
    return DynamicRnn(rows.lod(), function).outputs[0] * RandomUniform(rows);
  };
  const Function model = Reloaded(Compile(Parameters(), noisy, x));
  SetRandomState({.seed = 5});
  const Tensor whole = model(x);
  SetRandomState({.seed = 5});
  StreamSet set(model, 2);
  const Tensor three = Tensor::From<int64_t>({3, 3});
  const Tensor first = set.Push(SequenceSlice(x, 0 * three, three));
  EXPECT_TRUE(SameBits(
      SequenceConcat({first, set.Push(SequenceSlice(x, three, SequenceLengths(x) - 3))}), whole));
  for (const int64_t s : {0, 1}) set.Reset(s);
  EXPECT_FALSE(Near(set.Push(x), whole, 0.1));

  Stream stream({2}, [](Step& step, const Tensor& frame) { step.Output(RandomUniform(frame)); });
  std::set<float> draws;
  for (int i = 0; i < 50; ++i) {
    if (i == 25) stream.Finish();
    stream.Push<float>({0, 0});
    draws.insert(stream.output<float>().begin(), stream.output<float>().end());
  }
  EXPECT_EQ(draws.size(), 100);

  const auto cell = [](Step& /*step*/, const Tensor& last) {
    return RandomNormal(OneHot(last, 1000));
  };
  const std::vector<int64_t> tokens =
      GreedyDecode(2, cell, {.max_length = 10}).tokens.ToVector<int64_t>();
  EXPECT_GE(std::set(tokens.begin(), tokens.end()).size(), 18);
}

}  // namespace
}  // namespace lode::testing
