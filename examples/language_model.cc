// A character language model: truncated backpropagation through one long text, then sampling.
#include <algorithm>
#include <iostream>
#include <numbers>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/language_model.h"
#include "examples/test_time_training.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, text, "", "The text to learn from. Its last tenth is held out.");
ABSL_FLAG(std::string, cell, "lstm", "The recurrent layer: lstm, mamba, delta or ttt.");
ABSL_FLAG(double, temperature, 0.8, "For the sample; below 1 is more cautious.");
ABSL_FLAG(bool, quantize, false,
          "Quantise the trained model to int8 before it is sampled and scored.");

namespace lode {
namespace {

using Ids = absl::Span<const int64_t>;

constexpr size_t kStreams = 32;  // Places in the text that are read side by side.
constexpr size_t kWindow = 48;   // The characters that a gradient reaches back through.

template <class Body>
Function Compiled(const Parameters& p, int64_t characters) {
  return Compile(p, LanguageModel<Body>(p, characters), Ragged<int64_t>({{0}}));
}

// Training in windows, scoring and sampling all run this one function.
Function MakeModel(const std::string& cell, const Parameters& p, int64_t characters) {
  if (cell == "lstm") return Compiled<LstmBody>(p, characters);
  if (cell == "mamba") return Compiled<ResidualBody<Mamba>>(p, characters);
  if (cell == "delta")
    return Compiled<ResidualBody<GatedDeltaNet, /*heads*/ 8, /*key size*/ 16>>(p, characters);
  if (cell == "ttt") return Compiled<ResidualBody<TestTimeTraining, /*heads*/ 8>>(p, characters);
  throw Error(absl::StrFormat("--cell is \"%s\", but must be lstm, mamba, delta or ttt", cell));
}

// The mean loss of predicting each character of `pieces` from those before it. The model goes on
// from `state`, and leaves it ready for the text that follows.
Tensor Loss(const Function& model, const std::vector<Ids>& pieces, TensorMap& state) {
  std::vector<std::vector<int64_t>> before;
  std::vector<std::vector<int64_t>> after;
  for (const Ids piece : pieces) {
    before.emplace_back(piece.begin(), piece.end() - 1);
    after.emplace_back(piece.begin() + 1, piece.end());
  }
  const Tensor scores = Resume(model, Ragged<int64_t>(before), state)[0];
  return Mean(CrossEntropy(scores, Ragged<int64_t>(after)));
}

double BitsPerCharacter(const Function& model, Ids text) {
  TensorMap state;
  double nats = 0;
  for (size_t at = 0; at + 1 < text.size(); at += kStreams * kWindow) {
    const Ids piece = text.subspan(at, kStreams * kWindow + 1);
    const Tensor mean = Loss(model, {piece}, state);
    nats += mean.Item<float>() * static_cast<double>(piece.size() - 1);
  }
  return nats / static_cast<double>(text.size() - 1) / std::numbers::ln2;
}

void Run() {
  const std::string path = Required(FLAGS_text);
  const std::vector<std::string> text = Characters(OrExit(ReadText(path)));
  if (text.size() < 2 * kStreams * kWindow) {
    throw Error(absl::StrFormat("%s: has %d characters, but at least %d are needed", path,
                                text.size(), 2 * kStreams * kWindow));
  }
  // The last tenth is the test, and the hundredth before it is for development.
  const size_t test_start = text.size() * 9 / 10;
  const size_t dev_start = test_start - text.size() / 100;
  Vocabulary characters({.unknown = "<unk>"});
  characters.AddAll(absl::MakeConstSpan(text).first(dev_start));
  const std::vector<int64_t> all = characters.Ids(text);
  const Ids ids = all;

  const Parameters parameters({.seed = absl::GetFlag(FLAGS_seed)});
  const Function model = MakeModel(absl::GetFlag(FLAGS_cell), parameters, characters.size());
  AdamW adam(parameters, {.learning_rate = 8e-3, .beta2 = 0.99, .weight_decay = 0.1});

  // One example is the next window of every stream, so they are taken in order. The state that a
  // window ends in is a constant to the next one's tape, which is what truncates the gradient.
  const size_t stream_length = (dev_start - 1) / kStreams;
  Trainer trainer(adam, std::vector<int64_t>(stream_length / kWindow, kStreams * kWindow),
                  WithFlags({.epochs = 5,
                             .batch_size = 1,
                             .shuffle = false,
                             .clip_norm = 1,
                             .schedule = schedule::OneCycle({.rise = 0.1}),
                             .function = model,
                             .data = {Tensor::From<int64_t>(ids)}}));
  trainer.Validate("bits per character", Better::kLower, [&] {
    return BitsPerCharacter(model, ids.subspan(dev_start, test_start - dev_start));
  });
  OrExit(trainer.Run([&](const Batch& batch) {
    if (batch.number == 0) trainer.carried().clear();
    std::vector<Ids> pieces(kStreams);
    for (size_t i = 0; i < kStreams; ++i)
      pieces[i] = ids.subspan(i * stream_length + batch.number * kWindow, kWindow + 1);
    return Loss(model, pieces, trainer.carried());
  }));

  if (absl::GetFlag(FLAGS_quantize)) Quantize(model);
  const Tensor prompt = Ragged<int64_t>({{characters.Id("\n")}});
  const Hypotheses sample =
      Sample(model, prompt, {.max_length = 400}, {.temperature = absl::GetFlag(FLAGS_temperature)});
  std::cout << absl::StrJoin(characters.Tokens(sample.tokens.data<int64_t>()), "") << "\n\n"
            << absl::StrFormat("bits per character: %.3f\n",
                               BitsPerCharacter(model, ids.subspan(test_start - 1)));
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Learns to go on with a text, a character at a time.",
                          lode::Run);
}
