// How streams.cc and its peer make their input, and time and report their pushes.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <vector>

namespace lode::benchmarks {

// `push` takes the elements of `frames` frames, and returns its last result. Prints the nanoseconds
// a frame; the median, the 99.9th percentile and the slowest push in microseconds; and the last
// result, which the two should agree on.
template <class Push>
void TimePushes(const char* name, int64_t pushes, int64_t frames, int64_t width, const Push& push) {
  constexpr int64_t kBlocks = 16;
  std::vector<float> signal(kBlocks * frames * width);
  for (size_t i = 0; i < signal.size(); ++i)
    signal[i] = static_cast<float>(std::sin(0.05 * static_cast<double>(i)) / 2);
  std::vector<double> times(pushes);
  float last = 0;
  for (int64_t i = 0; i < pushes; ++i) {
    const auto start = std::chrono::steady_clock::now();
    last = push(&signal[i % kBlocks * frames * width]);
    times[i] =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  const double total = std::accumulate(times.begin(), times.end(), 0.0);
  std::ranges::sort(times);
  std::printf("%-12s %9.1f %9.1f %9.1f %9.1f %10.5f\n", name,
              1000 * total / static_cast<double>(pushes * frames), times[pushes / 2],
              times[pushes * 999 / 1000], times.back(), last);
}

}  // namespace lode::benchmarks
