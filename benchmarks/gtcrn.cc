// Times GTCRN as a stream on one thread, a frame at a time: its network alone, and from samples to
// samples. It can also clean a recording, to compare with its authors' result.
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "benchmarks/gtcrn_model.h"
#include "benchmarks/pushes.h"
#include "lode/train/program.h"

ABSL_FLAG(std::string, weights, "", "Its authors' checkpoint, as safetensors; by default random.");
ABSL_FLAG(std::string, input, "", "Samples to clean, as a NumPy vector.");
ABSL_FLAG(std::string, output, "", "Where the streamed result for them goes.");
ABSL_FLAG(bool, profile, false, "Print the network's time by op to standard error.");

namespace lode::benchmarks {
namespace {

constexpr int64_t kHop = 256;

Tensor OneSequence(const Tensor& x) { return x.WithLoD(LoD::FromLengths({{x.dim(0)}})); }

void Time(const char* name, const Function& model, int64_t frames) {
  Stream stream(model, {.max_block = frames});
  const int64_t size = frames * model.inputs()[0].shape.cols();
  TimePushes(name, 5000, 1, size, [&](const float* x) {
    stream.Push(absl::MakeConstSpan(x, size));
    return stream.output<float>().empty() ? 0 : stream.output<float>().back();
  });
}

Tensor Streamed(const Function& model, const Tensor& samples) {
  Stream stream(model, {.max_block = kHop});
  stream.Push(samples.data<float>());
  std::vector<float> all(stream.output<float>().begin(), stream.output<float>().end());
  stream.Finish();
  all.insert(all.end(), stream.output<float>().begin(), stream.output<float>().end());
  return Tensor::From<float>(all);
}

void Run() {
  const ThreadLimit alone(1);
  const Parameters p;
  const gtcrn::Layer network = gtcrn::Network(p);
  if (const std::string path = absl::GetFlag(FLAGS_weights); !path.empty()) OrExit(p.Load(path));

  // As `torch.stft` and `torch.istft` do by default, it reflects half a frame and cuts that off.
  const SpectrumOptions frames = {
      .size = 2 * kHop, .hop = kHop, .taper = Sqrt(HannWindow(2 * kHop))};
  SpectrumOptions padded = frames;
  padded.pad = true;
  const auto clean = [&](const Tensor& samples) {
    const Tensor extended = SequenceExtend(samples, kHop, kHop, {.mode = PadMode::kReflect});
    return InverseSpectrum(network(Spectrum(extended, frames)), padded);
  };
  const Function whole = Compile(p, clean, OneSequence(Tensor::Zeros({4 * kHop})));
  if (const std::string path = absl::GetFlag(FLAGS_input); !path.empty())
    OrExit(SaveNpy(Required(FLAGS_output), Streamed(whole, OrExit(LoadNpy(path)))));

  const Function on_frames = Compile(p, network, OneSequence(Tensor::Zeros({1, gtcrn::kBins, 2})));
  Time("gtcrn", on_frames, 1);
  Time("gtcrn-samples", whole, kHop);
  if (!absl::GetFlag(FLAGS_profile)) return;
  const Profile profile;
  Time("profiled", on_frames, 1);
  std::cerr << profile;
}

}  // namespace
}  // namespace lode::benchmarks

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Times GTCRN; see pushes.h for the columns.",
                          lode::benchmarks::Run);
}
