// A Llama: trains on a text, or loads a checkpoint, or both; and then samples.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <numbers>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "examples/llama_checkpoint.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, text, "", "A text to learn from. Its last tenth is held out.");
ABSL_FLAG(std::string, checkpoint, "",
          "What to start from: a file that --model wrote, a folder as Hugging Face saves it, or a "
          ".bin file of llama2.c.");
ABSL_FLAG(std::string, tokenizer, "",
          "A tokenizer.model of SentencePiece or a .bin file of llama2.c, if the checkpoint has "
          "none. Without either, sub-words are learnt from the text.");
ABSL_FLAG(int64_t, words, 1024, "The most sub-words to learn.");
ABSL_FLAG(int64_t, context, 128, "The tokens in each example of training.");
ABSL_FLAG(std::string, prompt, "", "The start of the sample.");
ABSL_FLAG(int64_t, tokens, 256, "The most tokens to sample.");
ABSL_FLAG(double, temperature, 0.8, "For the sample; below 1 is more cautious, and 0 is greedy.");

namespace lode {
namespace {

using Ids = std::vector<int64_t>;

// A text's three parts: the last tenth is the test, and the fiftieth before it is for development.
struct Parts {
  explicit Parts(const std::string& path) {
    const std::string all = OrExit(ReadText(path));
    const auto cut = [&](size_t at) {
      while ((all[at] & 0xC0) == 0x80) ++at;  // Not within a character.
      return at;
    };
    const size_t test_start = cut(all.size() * 9 / 10);
    const size_t dev_start = cut(all.size() * 22 / 25);
    train = all.substr(0, dev_start);
    dev = all.substr(dev_start, test_start - dev_start);
    test = all.substr(test_start);
  }

  std::string train, dev, test;
};

// Runs of `--context` tokens. The last is shorter, and needs no padding.
std::vector<Ids> Examples(const Ids& text) {
  const int64_t context = absl::GetFlag(FLAGS_context);
  if (context < 1) throw Error("--context must be positive");
  std::vector<Ids> examples;
  for (auto at = text.begin(); at != text.end(); at += std::ssize(examples.back()))
    examples.emplace_back(at, at + std::min<int64_t>(context, text.end() - at));
  return examples;
}

// The loss of each token of `examples`, given the start and those before it.
Tensor Losses(const Function& model, const std::vector<Ids>& examples, int64_t start) {
  std::vector<Ids> before = examples;
  for (Ids& ids : before) {
    ids.insert(ids.begin(), start);
    ids.pop_back();
  }
  return CrossEntropy(model(Ragged<int64_t>(before)), Ragged<int64_t>(examples));
}

// Unlike the loss of a token, this can be compared between tokenizers.
double BitsPerByte(const Function& model, const Tokenizer& tokenizer, const std::string& text) {
  double nats = 0;
  for (const Ids& example : Examples(tokenizer.Encode(text)))
    nats += Sum(Losses(model, {example}, tokenizer.start())).Item<float>();
  return nats / static_cast<double>(text.size()) / std::numbers::ln2;
}

void Train(const Function& model, const LlamaCheckpoint& start, const Parts& text) {
  const Tokenizer& tokenizer = *start.tokenizer;
  const std::vector<Ids> examples = Examples(tokenizer.Encode(text.train));
  const double rate = start.weights.empty() ? 4e-3 : 3e-4;
  AdamW adam(model.parameters(), {.learning_rate = rate, .beta2 = 0.95, .weight_decay = 0.1});
  Trainer trainer(adam, LengthsOf(examples),
                  WithFlags({.epochs = 6,
                             .max_tokens = std::max<int64_t>(2048, absl::GetFlag(FLAGS_context)),
                             .clip_norm = 1,
                             .schedule = schedule::OneCycle({.rise = 0.1}),
                             .metadata = MetadataOf(start.config, tokenizer),
                             .function = model,
                             .data = {Ragged<int64_t>(examples)}}));
  trainer.Validate("bits per byte", Better::kLower,
                   [&] { return BitsPerByte(model, tokenizer, text.dev); });
  OrExit(trainer.Run([&](const Batch& batch) {
    std::vector<Ids> chosen;
    chosen.reserve(batch.indices.size());
    for (const int64_t i : batch.indices) chosen.push_back(examples[i]);
    return Mean(Losses(model, chosen, tokenizer.start()));
  }));
  std::cout << absl::StrFormat("bits per byte: %.3f\n\n", BitsPerByte(model, tokenizer, text.test));
}

// Prints each token as it comes.
void Write(const Function& model, const Tokenizer& tokenizer) {
  const std::string opening = Composed(absl::GetFlag(FLAGS_prompt));
  Ids prompt = tokenizer.Encode(opening);
  prompt.insert(prompt.begin(), tokenizer.start());
  std::cout << opening;
  int64_t count = 0;
  std::chrono::steady_clock::time_point start;
  const auto show = [&](int64_t /*source*/, int64_t token) {
    if (count == 0) start = std::chrono::steady_clock::now();
    const std::string text = tokenizer.TextOf(token);
    // SentencePiece puts a space before a text.
    const bool first = count++ == 0 && opening.empty() && text.starts_with(' ');
    std::cout << text.substr(first ? 1 : 0) << std::flush;
    return !tokenizer.IsBoundary(token);
  };
  const DecodeOptions options = {.max_length = absl::GetFlag(FLAGS_tokens), .on_token = show};
  const double temperature = absl::GetFlag(FLAGS_temperature);
  SetRandomState({.seed = absl::GetFlag(FLAGS_seed)});
  if (temperature == 0) {
    GreedyDecode(model, Ragged<int64_t>({prompt}), options);
  } else {
    Sample(model, Ragged<int64_t>({prompt}), options, {.temperature = temperature, .top_p = 0.95});
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << '\n' << std::flush;
  if (count < 2) return;
  std::cerr << absl::StrFormat("%d tokens, %.0f a second after the first\n", count,
                               static_cast<double>(count - 1) / time.count());
}

// The checkpoint, or the sizes of a new model; in either case with a tokenizer.
LlamaCheckpoint StartingPoint(const std::optional<Parts>& text) {
  const std::string path = absl::GetFlag(FLAGS_checkpoint);
  const std::string tokenizer = absl::GetFlag(FLAGS_tokenizer);
  if (path.empty() && !text) throw Error("give --text to train, --checkpoint to load, or both");
  LlamaCheckpoint start = path.empty() ? LlamaCheckpoint() : ReadLlama(path);
  if (!tokenizer.empty()) start.tokenizer = ReadTokenizer(tokenizer);
  if (!start.tokenizer && !path.empty())
    throw Error(path + ": has no tokenizer of SentencePiece; give one with --tokenizer");
  if (!start.tokenizer)
    start.tokenizer =
        Tokenizer::Learn(absl::GetFlag(FLAGS_text), text->train, absl::GetFlag(FLAGS_words));
  if (path.empty()) start.config.words = start.tokenizer->size();
  if (start.tokenizer->size() > start.config.words) {
    throw Error(absl::StrFormat("the tokenizer has %d sub-words, but the model only %d",
                                start.tokenizer->size(), start.config.words));
  }
  return start;
}

void Run() {
  std::optional<Parts> text;
  if (const std::string path = absl::GetFlag(FLAGS_text); !path.empty()) {
    text.emplace(path);
    if (text->dev.size() < 20)
      throw Error(path + ": a text to learn from needs 1,000 bytes or more");
  }
  LlamaCheckpoint start = StartingPoint(text);
  start.config.dropout = 0.1;
  const Parameters parameters({.seed = absl::GetFlag(FLAGS_seed)});
  const Llama llama(parameters, start.config);
  if (!start.weights.empty()) OrExit(parameters.Load(start.weights));
  const Function model = Compile(parameters, llama, Ragged<int64_t>({{0}}));
  text ? Train(model, start, *text) : SetPrecisionByFlag(parameters);
  Write(model, *start.tokenizer);
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Trains or loads a Llama, and samples from it.", lode::Run);
}
