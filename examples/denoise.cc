// A speech denoiser, from samples to samples: trains it, and streams a file or a pipe through it.
#include <cmath>
#include <cstdint>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "examples/denoise_data.h"
#include "examples/denoise_model.h"
#include "examples/play.h"
#include "lode/lode.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, speech, "/usr/share/asterisk/sounds/en_US_f_Allison",
          "A folder of clean speech. Debian's asterisk-core-sounds-en-wav has the default.");
ABSL_FLAG(std::string, noise, "", "A folder of noise. Without one, the program makes noise.");
ABSL_FLAG(int64_t, sample_rate, 0, "The model's, in hertz; 0 is that of most speech files.");
ABSL_FLAG(std::string, input, "", "For play: the noisy recording, or - for standard input.");
ABSL_FLAG(std::string, output, "", "For play: the file to write, or - for standard output.");
ABSL_FLAG(int64_t, block, 128, "For play: the samples in each push.");

namespace lode::denoise {
namespace {

constexpr char kUsage[] = R"(Trains a denoiser of speech, or plays a recording through it.

  denoise [train] [--speech=DIR] [--noise=DIR] [--model=FILE]
  denoise play --model=FILE --input=NOISY.wav --output=CLEAN.wav)";

constexpr int64_t kClipsPerEpoch = 1024;
constexpr int64_t kHeldOutClips = 200;

void CheckRate(int64_t sample_rate) {
  if (sample_rate >= 4000 && sample_rate <= 192'000) return;
  throw Error(absl::StrFormat("the sample rate is %d Hz; give a --sample_rate from 4000 to 192000",
                              sample_rate));
}

// The first nine tenths, and the last.
std::pair<Tensor, Tensor> HoldOut(const Tensor& samples) {
  const int64_t cut = samples.size() - samples.size() / 10;
  return {Slice(samples, 0, cut, 0), Slice(samples, cut, samples.size(), 0)};
}

void Train() {
  if (const int64_t asked = absl::GetFlag(FLAGS_sample_rate); asked != 0) CheckRate(asked);
  const auto [all_speech, rate] =
      ReadFolder(Required(FLAGS_speech), absl::GetFlag(FLAGS_sample_rate));
  CheckRate(rate);
  const std::string folder = absl::GetFlag(FLAGS_noise);
  const auto [speech, held_speech] = HoldOut(all_speech);
  const auto [noise, held_noise] =
      HoldOut(folder.empty() ? MakeNoise(rate) : ReadFolder(folder, rate).samples);

  const Parameters p({.seed = absl::GetFlag(FLAGS_seed)});
  const Denoiser denoiser(p, rate);
  const int64_t length = 128 * denoiser.hop();
  const Mixer mixer(speech, noise, length);
  const Clips held = Mixer(held_speech, held_noise, length).Draw(kHeldOutClips, 0, Random(0));
  const Function model = Compile(p, denoiser, held.noisy);
  const Function loss = Compile(
      p,
      [&](const Tensor& noisy, const Tensor& clean) { return -Mean(Snr(denoiser(noisy), clean)); },
      held.noisy, held.clean);

  Adam adam(p, {.learning_rate = 4e-3});
  Trainer trainer(adam, std::vector<int64_t>(kClipsPerEpoch, length),
                  WithFlags({.epochs = 50,
                             .batch_size = 16,
                             .clip_norm = 5,
                             .schedule = schedule::OneCycle({.rise = 0.1}),
                             .metadata = {{"sample_rate", std::to_string(rate)}},
                             .function = model,
                             .data = {speech, noise}}));
  OrExit(trainer.Run(
      [&](const Batch& batch) { return mixer.Draw(std::ssize(batch.indices), 10, batch.random); },
      [&](const Clips& clips) { return loss(clips.noisy, clips.clean); }));

  const double before = Mean(Snr(held.noisy, held.clean)).Item<float>();
  const double after = Mean(Snr(model(held.noisy), held.clean)).Item<float>();
  std::cout << absl::StrFormat(
      "signal-to-noise ratio of %d held-out clips: %.2f dB before, %.2f dB after\n", kHeldOutClips,
      std::round(100 * before) / 100 + 0.0, after);
}

void PlayFile() {
  const std::string path = Required(FLAGS_model);
  const Function model = OrExit(LoadFunction(path));
  SetPrecisionByFlag(model.parameters());
  const auto entry = model.metadata().find("sample_rate");
  int64_t rate = 0;
  if (entry == model.metadata().end() || !absl::SimpleAtoi(entry->second, &rate)) {
    throw Error(path + " names no sample rate, so it is not a model that this program trained");
  }
  Play(model, {.input = Required(FLAGS_input),
               .output = Required(FLAGS_output),
               .sample_rate = rate,
               .block = absl::GetFlag(FLAGS_block)});
}

void Run(const std::vector<std::string>& arguments) {
  if (arguments == std::vector<std::string>{"play"}) return PlayFile();
  if (!arguments.empty() && arguments != std::vector<std::string>{"train"}) {
    throw Error("give one command: train or play; try --help");
  }
  if (!absl::GetFlag(FLAGS_input).empty() || !absl::GetFlag(FLAGS_output).empty()) {
    throw Error("--input and --output belong to the command play; training writes to --model");
  }
  Train();
}

}  // namespace
}  // namespace lode::denoise

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, lode::denoise::kUsage, lode::denoise::Run);
}
