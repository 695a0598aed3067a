// Times the spectra on one thread, in microseconds a frame, beside the FFT that Eigen has.
#include <algorithm>
#include <array>
#include <complex>
#include <functional>
#include <iostream>
#include <limits>
#include <unsupported/Eigen/FFT>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/timing.h"
#include "lode/lode.h"

namespace lode::benchmarks {
namespace {

constexpr int64_t kFrames = 400;

void PrintRow(int64_t size, int64_t hop) {
  const SpectrumOptions frames = {.size = size, .hop = hop};
  const int64_t length = (kFrames - 1) * hop + size;
  const Tensor x = RandomNormal(Tensor::Zeros({length})).WithLoD(LoD::FromLengths({{length}}));
  const auto power = [&](const Tensor& samples) { return PowerSpectrum(samples, frames); };
  const auto round_trip = [&](const Tensor& samples) {
    return InverseSpectrum(Spectrum(samples, frames), frames);
  };
  Stream powers(Compile(Parameters(), power, x), {.max_block = hop});
  Stream round_trips(Compile(Parameters(), round_trip, x), {.max_block = hop});
  const auto push_hops = [&](Stream& stream) {
    for (int64_t f = 0; f < kFrames; ++f) stream.Push(x.data<float>().subspan(f * hop, hop));
  };
  Eigen::FFT<float> fft;
  fft.SetFlag(Eigen::FFT<float>::HalfSpectrum);
  std::vector<std::complex<float>> terms(size);
  const std::array<std::function<void()>, 5> actions = {
      [&] { power(x); }, [&] { round_trip(x); }, [&] { push_hops(powers); },
      [&] { push_hops(round_trips); },
      [&] {
        for (int64_t f = 0; f < kFrames; ++f)
          fft.fwd(terms.data(), &x.data<float>()[f * hop], size);
      }};

  std::vector<double> best(actions.size(), std::numeric_limits<double>::infinity());
  for (int turn = 0; turn < 5; ++turn) {
    for (size_t i = 0; i < actions.size(); ++i)
      best[i] = std::min(best[i], 1e6 / kFrames * BestTime(0.03, actions[i]));
  }
  std::cout << absl::StrFormat("| %d, %d | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f |\n",
                               size, hop, best[0], best[1], best[1] / best[0], best[2], best[3],
                               best[3] / best[2], best[4]);
}

}  // namespace
}  // namespace lode::benchmarks

int main() {
  lode::SetThreadCount(1);
  std::cout
      << "| size, hop | `PowerSpectrum` | round trip | ratio | the first, streamed | the second "
         "| ratio | Eigen's FFT alone |\n|---|--:|--:|--:|--:|--:|--:|--:|\n";
  for (const auto& [size, hop] :
       {std::array{320, 160}, {400, 160}, {441, 220}, {512, 128}, {960, 480}, {2048, 512}}) {
    lode::benchmarks::PrintRow(size, hop);
  }
}
