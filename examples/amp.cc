// A guitar amplifier as a WaveNet: plays a recording through it in blocks, or learns it from a pair
// of recordings.
#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "examples/amp_file.h"
#include "examples/play.h"
#include "lode/audio/audio.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, nam, "", "A Neural Amp Modeler file. Training starts from it, if given.");
ABSL_FLAG(std::string, input, "", "The dry recording, or - for standard input.");
ABSL_FLAG(std::string, target, "", "For train: what the amplifier made of the input, in step.");
ABSL_FLAG(std::string, output, "", "The file to write.");
ABSL_FLAG(int64_t, block, 64, "For play: the samples in each push.");

namespace lode {
namespace {

constexpr char kUsage[] = R"(Plays or trains a model of an amplifier.

  amp play --nam=MODEL.nam --input=DRY.wav --output=WET.wav
  amp train --input=DRY.wav --target=WET.wav --output=MODEL.nam
  amp compile --nam=MODEL.nam --output=MODEL.safetensors)";

// The samples that each training example is scored on.
constexpr int64_t kExcerpt = 8192;

Tensor AsSequence(const Tensor& samples) {
  return Reshape(samples, {-1, 1}).WithLoD(LoD::FromLengths({{samples.dim(0)}}));
}

Function Compiled(const Amp& amp) {
  SetPrecisionByFlag(amp.parameters);
  return Compile(amp.parameters, amp.model, AsSequence(Tensor::Zeros({1})));
}

void PlayFile() {
  const Amp amp = OrExit(ReadAmp(Required(FLAGS_nam)));
  Play(Compiled(amp), {.input = Required(FLAGS_input),
                       .output = Required(FLAGS_output),
                       .sample_rate = amp.sample_rate,
                       .block = absl::GetFlag(FLAGS_block)});
}

void Train() {
  const std::string start = absl::GetFlag(FLAGS_nam);
  const std::string output = Required(FLAGS_output);
  OrExit(CheckWritable(output));
  const Audio input = OrExit(ReadAudio(Required(FLAGS_input)));
  const Audio target = OrExit(ReadAudio(Required(FLAGS_target)));
  const Amp amp =
      start.empty() ? NewAmp(input.sample_rate, absl::GetFlag(FLAGS_seed)) : OrExit(ReadAmp(start));
  const int64_t length = input.samples.dim(0);
  if (target.samples.dim(0) != length || target.sample_rate != input.sample_rate ||
      amp.sample_rate != input.sample_rate) {
    throw Error(absl::StrFormat(
        "the input has %d samples at %d Hz and the target %d at %d Hz, and the model is for %d Hz; "
        "these must agree",
        length, input.sample_rate, target.samples.dim(0), target.sample_rate, amp.sample_rate));
  }
  if (length < 10) throw Error("the recordings are too short to hold out a tenth");

  // The mean squared error of the end of each sequence, which is as long as the wanted one.
  const auto of_ends = [&](const Tensor& played, const Tensor& wanted) {
    const Tensor sizes = SequenceLengths(wanted);
    const Tensor ends = SequenceSlice(amp.model(played), SequenceLengths(played) - sizes, sizes);
    return Mean(Pow(ends - wanted, 2));
  };
  const Tensor example = AsSequence(Tensor::Zeros({1}));
  const Function loss = Compile(amp.parameters, of_ends, example, example);

  // That of the excerpts that start at `begins`. Each is played after the samples before it.
  const int64_t history = amp.model.history();
  const Tensor dry = Concat({Tensor::Zeros({history}), input.samples.WithLoD({})}, 0);
  const Tensor wet = target.samples.WithLoD({});
  const auto error = [&](const std::vector<int64_t>& begins, int64_t size) {
    std::vector<Tensor> played;
    std::vector<Tensor> wanted;
    for (const int64_t begin : begins) {
      played.push_back(AsSequence(Slice(dry, begin, begin + history + size, 0)));
      wanted.push_back(AsSequence(Slice(wet, begin, begin + size, 0)));
    }
    return loss(Concat(played, 0), Concat(wanted, 0));
  };

  // The last tenth is held out.
  const int64_t held = length / 10;
  const int64_t size = std::min(kExcerpt, length - held);
  const double power = Mean(Pow(Slice(wet, length - held, length, 0), 2)).Item<float>();
  if (power == 0) throw Error("the last tenth of the target, which is held out, is silent");
  const auto score = [&] { return error({length - held}, held).Item<float>() / power; };

  Adam adam(amp.parameters, {.learning_rate = 4e-3});
  Trainer trainer(adam, std::vector<int64_t>((length - held) / size, size),
                  WithFlags({.epochs = 100,
                             .batch_size = 2,
                             .schedule = schedule::OneCycle({.rise = 0.1}),
                             .data = {input.samples, target.samples}}));
  trainer.Validate("error to signal", Better::kLower, score);
  OrExit(trainer.Run([&](const Batch& batch) {
    std::vector<int64_t> begins = batch.indices;
    for (int64_t& begin : begins) begin = batch.random.Below(begin, length - held - size + 1);
    return error(begins, size) / power;
  }));
  OrExit(WriteAmp(output, amp));
  std::cout << absl::StrFormat("error to signal: %.4f\n", score());
}

void Run(const std::vector<std::string>& arguments) {
  const std::string command = arguments.size() == 1 ? arguments[0] : "";
  if (command == "play") return PlayFile();
  if (command == "train") return Train();
  if (command != "compile") throw Error("give one command: play, train or compile; try --help");
  const Amp amp = OrExit(ReadAmp(Required(FLAGS_nam)));
  OrExit(Compiled(amp).Save(Required(FLAGS_output),
                            {{"sample_rate", std::to_string(amp.sample_rate)}}));
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) { return lode::RunProgram(argc, argv, lode::kUsage, lode::Run); }
