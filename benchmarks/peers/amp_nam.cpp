// NeuralAmpModelerCore's side of `amp play`: nam MODEL.nam DRY.wav WET.wav [fast]
//
// Prints the nanoseconds a sample, in blocks of 64, and the largest difference from WET.wav, which
// must be below 1e-4. With `fast` it approximates tanh, and may differ by more.
#include <sndfile.hh>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <vector>

#include "NAM/get_dsp.h"

int main(int argc, char** argv) {
  constexpr int kBlock = 64;
  if (argc > 4) nam::activations::Activation::enable_fast_tanh();
  SndfileHandle in(argv[2]);
  std::vector<float> dry(in.frames());
  std::vector<float> wet(in.readf(dry.data(), in.frames()));
  const auto model = nam::get_dsp(std::filesystem::path(argv[1]));
  model->Reset(in.samplerate(), kBlock);  // Which also plays silence through it.

  const auto start = std::chrono::steady_clock::now();
  for (size_t at = 0; at < wet.size(); at += kBlock) {
    float* from = &dry[at];
    float* to = &wet[at];
    model->process(&from, &to, std::min<size_t>(kBlock, wet.size() - at));
  }
  const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
  std::vector<float> lode(wet.size());
  SndfileHandle(argv[3]).readf(lode.data(), lode.size());
  float most = 0;
  for (size_t i = 0; i < wet.size(); ++i) most = std::max(most, std::abs(wet[i] - lode[i]));
  std::cout << taken.count() / wet.size() << ' ' << most << '\n';
  return argc > 4 || most < 1e-4 ? 0 : 1;
}
