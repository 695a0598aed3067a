// A streaming speech recogniser: trains it, scores it, and transcribes files or a live pipe.
#include <cstdint>
#include <functional>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/speech_corpus.h"
#include "examples/speech_model.h"
#include "examples/speech_muon.h"
#include "examples/speech_trigrams.h"
#include "lode/audio/audio.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, data, "", "A folder laid out as AN4 is, or with train.tsv and test.tsv.");
ABSL_FLAG(std::string, loss, "ctc", "For train: ctc or transducer.");
ABSL_FLAG(int64_t, beam, 4, "The guesses that the search keeps; 1 is greedy.");
ABSL_FLAG(double, language_weight, 0.3, "For CTC: how much the training text's trigrams count.");
ABSL_FLAG(bool, offline, false, "Run the model on each whole recording, in place of streaming.");

namespace lode::speech {
namespace {

using Labels = std::vector<int64_t>;

constexpr int64_t kBlock = kSampleRate / 10;  // The samples in one push.
constexpr int64_t kLongestSeconds = 60;       // Of a recording that is trained on.
constexpr double kWordBonus = 4;              // Keeps the trigrams from favouring fewer words.

struct TrainingSet {
  Vocabulary words{{.reserved = {"<blank>"}}};
  std::vector<Tensor> samples;
  std::vector<Labels> targets;
  std::vector<int64_t> lengths;
};

TrainingSet ReadTrainingSet(const std::string& folder) {
  TrainingSet set;
  std::map<std::string, std::string>
      spellings;  // Capitals cannot be heard: the first spelling holds.
  for (const Utterance& utterance : ReadCorpus(folder, "train")) {
    const absl::StatusOr<Audio> audio = ReadAudio(
        utterance.path, {.sample_rate = kSampleRate, .max_samples = kLongestSeconds * kSampleRate});
    if (absl::IsResourceExhausted(audio.status())) {
      LogWarning(absl::StrCat(utterance.path, " is left out: it is over ", kLongestSeconds, " s"));
    } else if (!audio.ok()) {
      throw Error(absl::StrCat(utterance.source, ": ", audio.status().message()));
    } else if (FewestFrames(audio->samples.size()) < 2 * std::ssize(utterance.words)) {
      LogWarning(utterance.path + " is left out: it is too short for its words");
    } else {
      set.samples.push_back(audio->samples);
      Labels& target = set.targets.emplace_back();
      for (const std::string& word : utterance.words) {
        target.push_back(set.words.Add(spellings.emplace(Lowercase(word), word).first->second));
      }
      set.lengths.push_back(audio->samples.size());
    }
  }
  if (set.words.size() == 1) throw Error(folder + " has no words to train on");
  return set;
}

void Train() {
  const std::string kind = absl::GetFlag(FLAGS_loss);
  if (kind != "ctc" && kind != "transducer") {
    throw Error("--loss is ctc or transducer, not " + kind);
  }
  const std::string file = Required(FLAGS_model);
  const TrainingSet set = ReadTrainingSet(Required(FLAGS_data));

  const Parameters p({.seed = absl::GetFlag(FLAGS_seed)});
  p.AddStatistic("trigrams", Trigrams::Of(set.targets));
  const Encoder encoder(p / "encoder");
  const Linear ctc(p / "ctc", Encoder::kWidth, set.words.size());
  std::optional<TransducerHead> head;
  if (kind == "transducer") head.emplace(p / "transducer", set.words.size());
  const Linear out = head ? Linear(p / "out", Encoder::kWidth, TransducerHead::kWidth) : ctc;
  const Function model = Compile(
      p, [&](const Tensor& samples) { return out(encoder(Features(samples))); }, set.samples[0]);
  const auto of_features = [&](const Tensor& features, const Tensor& history,
                               const Tensor& targets) {
    const Tensor frames = encoder(features);
    const Tensor by_ctc = Mean(CtcLoss(ctc(frames), targets));
    // A transducer keeps some CTC, whose loss cannot be lowered by learning the text by heart.
    return head ? Mean(head->Loss(out(frames), history, targets)) + 0.5 * by_ctc : by_ctc;
  };
  const Tensor text = Ragged<int64_t>({set.targets[0]});
  const Function loss = Compile(p, of_features, Features(set.samples[0]), Histories(text), text);

  std::vector<Tensor> data = set.samples;
  data.push_back(Ragged<int64_t>(set.targets));
  Optimizer muon = Muon(p, /*learning_rate=*/8e-3, /*weight_decay=*/0.2);
  Trainer trainer(muon, set.lengths,
                  WithFlags({.epochs = 60,
                             .batch_size = 24,
                             .loss_per_example = true,
                             .clip_norm = 10,
                             .schedule = schedule::OneCycle({.rise = 0.2}),
                             .model = file,
                             .metadata = {{"loss", kind}, {"words", set.words.Serialize()}},
                             .function = model,
                             .data = data}));
  const auto prepare = [&](const Batch& batch) {
    std::vector<Tensor> features;
    features.reserve(batch.indices.size());
    for (const int64_t i : batch.indices) {
      features.push_back(DisturbedFeatures(set.samples[i], batch.random.Split(i)));
    }
    const Tensor targets = Ragged<int64_t>(Pick(set.targets, batch.indices));
    return std::vector{Concat(features, 0), Histories(targets), targets};
  };
  OrExit(
      trainer.Run(prepare, [&](const std::vector<Tensor>& batch) { return loss.Call(batch)[0]; }));
}

// A trained model, and the search through what it gives.
class Recogniser {
 public:
  using Listener = std::function<void(const std::string& word)>;

  explicit Recogniser(const std::string& path)
      : model_(Load(path)),
        words_(OrExit(Vocabulary::Parse(model_.metadata().at("words")))),
        trigrams_(model_.parameters().Get("trigrams"), words_.size()) {
    if (model_.metadata().at("loss") != "transducer") return;
    const Parameters p;
    transducer_ = TransducerHead(p, words_.size()).ForDecoding();
    OrExit(p.Load((model_.parameters() / "transducer").ToTensors()));
    p.SetPrecision((model_.parameters() / "transducer").All().front().precision());
  }

  // Gives `hear` each word of the recording, as soon as nothing that follows can change it.
  void Transcribe(const std::string& path, const Listener& hear) const {
    FrameDecoderOptions options = {.width = absl::GetFlag(FLAGS_beam), .max_delay = 25};
    // A transducer has a language model of its own, and a second one makes it worse.
    if (transducer_) return Search(TransducerDecoder(*transducer_, options), path, hear);
    if (const double weight = absl::GetFlag(FLAGS_language_weight); weight != 0) {
      options.scorer = [this, weight](absl::Span<const int64_t> history, int64_t next) {
        return weight * (trigrams_.LogProbability(history, next) + kWordBonus);
      };
    }
    Search(CtcDecoder(words_.size(), options), path, hear);
  }

 private:
  static Function Load(const std::string& path) {
    Function model = OrExit(LoadFunction(path));
    SetPrecisionByFlag(model.parameters());
    if (!model.metadata().contains("words") || !model.metadata().contains("loss")) {
      throw Error(path + " is not a model that this program trained");
    }
    return model;
  }

  template <class Decoder>
  void Search(Decoder decoder, const std::string& path, const Listener& hear) const {
    size_t heard = 0;
    const auto report = [&] {
      for (; heard < decoder.settled().size(); ++heard)
        hear(words_.Token(decoder.settled()[heard]));
    };
    Encode(path, [&](absl::Span<const float> frames) {
      decoder.Push(frames);
      report();
    });
    decoder.Finish();
    report();
  }

  // Gives `take` the model's frames for the recording, a few at a time.
  void Encode(const std::string& path,
              const std::function<void(absl::Span<const float>)>& take) const {
    if (absl::GetFlag(FLAGS_offline)) {
      const Audio audio = OrExit(ReadAudio(path, {.sample_rate = kSampleRate}));
      return take(model_(audio.samples).data<float>());
    }
    AudioReader reader = OrExit(AudioReader::Open(path, {.sample_rate = kSampleRate}));
    Stream stream(model_, {.max_block = kBlock});
    for (auto block = OrExit(reader.Read(kBlock)); !block.empty();
         block = OrExit(reader.Read(kBlock))) {
      stream.Push<float>(block);
      take(stream.output<float>());
    }
    stream.Finish();
    take(stream.output<float>());
  }

  Function model_;
  Vocabulary words_;
  Trigrams trigrams_;
  std::optional<TransducerNetworks> transducer_;
};

void Eval() {
  const Recogniser recogniser(Required(FLAGS_model));
  Vocabulary seen;
  const auto labels_of = [&](const std::string& text) {
    return seen.AddAll(SpokenWords(Lowercase(text)));
  };
  int64_t errors = 0;
  int64_t words = 0;
  for (const Utterance& utterance : ReadCorpus(Required(FLAGS_data), "test")) {
    std::string heard;
    recogniser.Transcribe(utterance.path, [&](const std::string& word) { heard += word + ' '; });
    errors += EditDistance(labels_of(heard), labels_of(absl::StrJoin(utterance.words, " ")));
    words += std::ssize(utterance.words);
  }
  if (words == 0) throw Error("the test split has no words");
  std::cout << absl::StrFormat("word error rate: %.2f\n",
                               100 * static_cast<double>(errors) / static_cast<double>(words));
}

// A line for each recording.
void Transcribe(absl::Span<const std::string> paths) {
  const Recogniser recogniser(Required(FLAGS_model));
  for (const std::string& path : paths) {
    const char* space = "";
    recogniser.Transcribe(path, [&](const std::string& word) {
      std::cout << std::exchange(space, " ") << word << std::flush;
    });
    std::cout << '\n' << std::flush;
  }
}

constexpr const char* kUsage = R"(A streaming speech recogniser.
  speech train --data=DIR --model=FILE [--loss=ctc|transducer]
  speech eval --data=DIR --model=FILE
  speech transcribe --model=FILE AUDIO...     ("-" is standard input, which may be a live pipe))";

void Run(const std::vector<std::string>& arguments) {
  const std::string command = arguments.empty() ? "" : arguments[0];
  if (command == "train" && arguments.size() == 1) return Train();
  if (command == "eval" && arguments.size() == 1) return Eval();
  if (command == "transcribe" && arguments.size() > 1) {
    return Transcribe(absl::MakeSpan(arguments).subspan(1));
  }
  throw Error(absl::StrCat("the command is not one of these. ", kUsage));
}

}  // namespace
}  // namespace lode::speech

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, lode::speech::kUsage, lode::speech::Run);
}
