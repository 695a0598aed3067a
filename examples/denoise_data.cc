#include "examples/denoise_data.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <map>
#include <numbers>
#include <set>

#include "absl/strings/str_cat.h"

namespace lode::denoise {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostSamples = int64_t{1} << 28;
constexpr double kSilentFile = 1e-8;  // A power of -80 dB.
constexpr double kSilentClip = 1e-2;

double Power(const Tensor& samples) { return Mean(samples * samples).Item<float>(); }

// Log-uniform, from `low` to `high`.
double Between(double low, double high, double uniform) {
  return low * std::pow(high / low, uniform);
}

// A factor for each of `count` clips, log-uniform from `low` to `high` dB.
Tensor Gains(int64_t count, double low, double high, const Random& random) {
  return Tensor::Generate<float>({count, 1}, [&](absl::Span<float> gains) {
    for (int64_t i = 0; i < count; ++i) {
      gains[i] = static_cast<float>(std::pow(10, std::lerp(low, high, random.Uniform(i)) / 20));
    }
  });
}

// All but hidden ones. Links are followed, and what several lead to counts once.
void FindFiles(const fs::path& folder, std::set<fs::path>& seen, std::vector<std::string>& paths) {
  std::error_code error;
  const std::set<fs::path> entries(fs::directory_iterator(folder, error), {});
  if (error) LogWarning(absl::StrCat("left out: ", folder.string(), ": ", error.message()));
  for (const fs::path& path : entries) {
    if (path.filename().string().starts_with('.')) continue;
    if (!seen.insert(fs::canonical(path, error)).second && !error) continue;
    if (fs::is_directory(path, error)) FindFiles(path, seen, paths);
    if (fs::is_regular_file(path, error)) paths.push_back(path);
    if (error) LogWarning(absl::StrCat("left out: ", path.string(), ": ", error.message()));
  }
}

// That of the most recordings; among equals, the highest.
int64_t UsualRate(const std::vector<std::string>& paths) {
  std::map<int64_t, int64_t, std::greater<>> counts = {{0, 0}};
  for (const std::string& path : paths) {
    if (const auto reader = AudioReader::Open(path); reader.ok()) ++counts[reader->sample_rate()];
  }
  return std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })
      ->first;
}

// Four seconds of one kind of noise, made as a spectrum.
Tensor NoiseOfOneKind(int64_t sample_rate, const Random& random) {
  const SpectrumOptions frames = {
      .size = sample_rate / 64 * 4, .hop = sample_rate / 64, .pad = true};
  const int64_t bins = frames.size / 2 + 1;
  const double slope = std::lerp(-1.0, 0.25, random.Uniform(0));  // From brown to beyond white.
  const double resonance = Between(200, 4000, random.Uniform(1));
  const double boost = Between(0.1, 5, random.Uniform(2));
  const double swells_per_frame = Between(0.2, 6, random.Uniform(3)) / 64;
  const double swell = random.Uniform(4);
  const double hum = random.Uniform(5) < 0.25 ? Between(50, 400, random.Uniform(6)) : 0;

  std::vector<double> colour(bins);
  for (int64_t bin = 1; bin < bins; ++bin) {
    const double hertz = static_cast<double>(bin * sample_rate) / static_cast<double>(frames.size);
    const bool hums = hum > 0 && std::abs(std::remainder(hertz, hum)) < 8;
    const double peak = std::exp(-4 * std::pow(std::log2(hertz / resonance), 2));
    colour[bin] = std::pow(hertz + 300, slope) * (1 + boost * peak) * (hums ? 4 : 1);
  }
  const Random white = random.Split("white");
  const Tensor z = Tensor::Generate<float>({256, bins, 2}, [&](absl::Span<float> terms) {
    for (int64_t frame = 0, i = 0; frame < 256; ++frame) {
      const double turns = swells_per_frame * static_cast<double>(frame);
      const double level = 1 + swell * std::sin(2 * std::numbers::pi * turns);
      for (int64_t term = 0; term < 2 * bins; ++term, ++i) {
        terms[i] = static_cast<float>(level * colour[term / 2] * (white.Uniform(i) - 0.5));
      }
    }
  });
  return InverseSpectrum(z.WithLoD(LoD::FromLengths({{256}})), frames).WithLoD({});
}

}  // namespace

Audio ReadFolder(const std::string& folder, int64_t sample_rate) {
  if (!fs::is_directory(folder)) throw Error(folder + " is not a folder");
  std::set<fs::path> seen = {fs::canonical(folder)};
  std::vector<std::string> paths;
  FindFiles(folder, seen, paths);
  if (sample_rate == 0) sample_rate = UsualRate(paths);

  std::vector<Tensor> recordings;
  int64_t total = 0;
  for (const int64_t i : Random(0).Permutation(std::ssize(paths))) {
    if (total >= kMostSamples) {
      LogWarning(absl::StrCat("only ", recordings.size(), " recordings of ", folder, " fit 1 GiB"));
      break;
    }
    const absl::StatusOr<Audio> audio = ReadAudio(paths[i], {.sample_rate = sample_rate});
    if (!audio.ok()) {
      LogWarning(absl::StrCat("left out: ", audio.status().message()));
    } else if (const double power = Power(audio->samples); power > kSilentFile) {
      recordings.push_back(audio->samples.WithLoD({}) / std::sqrt(power));
      total += audio->samples.size();
    }
  }
  if (total == 0 || total < sample_rate) {
    throw Error(folder + " has less than a second of recordings that are louder than -80 dB");
  }
  LogInfo(absl::StrCat(folder, ": ", recordings.size(), " of ", paths.size(), " files have sound, ",
                       total / sample_rate, " s of it, read at ", sample_rate, " Hz"));
  return {Concat(recordings, 0), sample_rate};
}

Tensor MakeNoise(int64_t sample_rate) {
  std::vector<Tensor> kinds;
  for (uint64_t kind = 0; kind < 150; ++kind) {
    const Tensor noise = NoiseOfOneKind(sample_rate, Random(0).Split("noise").Split(kind));
    kinds.push_back(noise / std::sqrt(Power(noise)));
  }
  return Concat(kinds, 0);
}

Mixer::Source::Source(const Tensor& samples, int64_t length, const std::string& name)
    : length_(length), samples_(samples) {
  while (samples_.size() < samples.size() + length) {
    samples_ = Concat({samples_, Slice(samples, 0, std::min(length, samples.size()), 0)}, 0);
  }
  // The step is prime, so that clips start at every place in a frame.
  for (int64_t start = 0; start < samples.size(); start += 1009) {
    if (Power(Slice(samples_, start, start + length, 0)) > kSilentClip) starts_.push_back(start);
  }
  if (starts_.empty())
    throw Error("the " + name +
                " is silent in the last tenth, which is held out, or in all before it; add "
                "recordings, or cut the silence off");
}

Tensor Mixer::Source::Draw(int64_t count, const Random& random) const {
  std::vector<Tensor> clips;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t start = starts_[random.Below(i, std::ssize(starts_))];
    const Tensor clip = Slice(samples_, start, start + length_, 0);
    clips.push_back(clip / std::sqrt(Power(clip)));
  }
  return Stack(clips, 0);
}

Mixer::Mixer(const Tensor& speech, const Tensor& noise, int64_t length)
    : speech_(speech, length, "speech"), noise_(noise, length, "noise") {}

Clips Mixer::Draw(int64_t count, double spread, const Random& random) const {
  const Tensor levels = Gains(count, -45, -15, random.Split("level"));
  const Tensor ratios = Gains(count, -spread, spread, random.Split("ratio"));
  const Tensor clean = speech_.Draw(count, random.Split("speech")) * levels;
  const Tensor noisy = clean + noise_.Draw(count, random.Split("noise")) * (levels * ratios);
  const LoD lod = LoD::FromLengths({std::vector<int64_t>(count, clean.dim(1))});
  return {Reshape(clean, {-1}).WithLoD(lod), Reshape(noisy, {-1}).WithLoD(lod)};
}

}  // namespace lode::denoise
