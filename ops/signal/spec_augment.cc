#include <algorithm>
#include <string_view>

#include "lode/autograd/apply.h"
#include "lode/autograd/random_key.h"
#include "lode/autograd/tape.h"
#include "lode/framework/memory.h"
#include "lode/framework/random.h"
#include "lode/framework/threads.h"
#include "lode/ops/paths.h"
#include "lode/ops/spectrum.h"

namespace lode {
namespace {

constexpr std::string_view kName = "SpecAugment";

void Check(const SpecAugmentOptions& o) {
  constexpr int64_t kMaxMasks = 1000;
  internal::Require(std::min(o.time_masks, o.band_masks) >= 0 &&
                        std::max(o.time_masks, o.band_masks) <= kMaxMasks,
                    kName, "takes 0 to ", kMaxMasks, " masks on an axis, not ", o.time_masks,
                    " and ", o.band_masks);
  internal::Require(o.max_frames >= 0 && o.max_bands >= 0 && o.max_share >= 0 && o.max_share <= 1,
                    kName, "the limits cannot be ", o.max_frames, " frames, a share of ",
                    o.max_share, " and ", o.max_bands, " bands");
}

// Sets `kept[i]` for each of `size` places: false under any of the `masks`.
void Draw(const Random& random, int64_t masks, int64_t widest, int64_t size, bool* kept) {
  std::fill_n(kept, size, true);
  for (int64_t i = 0; i < masks; ++i) {
    const int64_t width = random.Below(2 * i, std::min(widest, size) + 1);
    std::fill_n(kept + random.Below(2 * i + 1, size - width + 1), width, false);
  }
}

// Operands: the features, and a random key. The gradient draws the masks again.
struct SpecAugmentOp {
  static constexpr OpTraits kTraits = {
      .name = kName, .reads_inputs = {1}, .reads_outputs = {}, .linear = true};
  SpecAugmentOptions options;

  void Fields(FieldVisitor& visit) {
    visit("time_masks", options.time_masks);
    visit("max_frames", options.max_frames);
    visit("max_share", options.max_share);
    visit("band_masks", options.band_masks);
    visit("max_bands", options.max_bands);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    Check(options);
    rule.RequireIds(1, "the key");
    rule.Require(rule.shape(0).rank() == 2 && rule.lod(0).levels() > 0 && rule.shape(1).rank() == 0,
                 "needs features [frames, bands] with a LoD, and one key");
    rule.Output(rule.shape(0), rule.lod(0));
  }

  template <class T>
  void Mask(const Kernel<T>& k, View<const T> from, const GradientView<T>& to) const {
    const Random random(*k.ids(1).data);
    const absl::Span<const int64_t> offsets = k.lod(0).Offsets(-1);
    ParallelForEach(std::ssize(offsets) - 1, to.size() / std::ssize(offsets), [&](int64_t s) {
      const int64_t length = offsets[s + 1] - offsets[s];
      const auto share = static_cast<int64_t>(options.max_share * static_cast<double>(length));
      const Scratch<bool> frames(length);
      const Scratch<bool> bands(to.cols);
      Draw(random.Split(2 * s), options.time_masks, std::min(options.max_frames, share), length,
           frames.data());
      Draw(random.Split(2 * s + 1), options.band_masks, options.max_bands, to.cols, bands.data());
      for (int64_t t = 0, r = offsets[s]; t < length; ++t, ++r) {
        for (int64_t c = 0; c < to.cols; ++c) to.Put(r, c, frames[t] && bands[c] ? from[r][c] : 0);
      }
    });
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    Mask<T>(k, k.in(0), {k.out(), Request::kWrite});
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (k.din(0)) Mask<T>(k, k.dout(), k.din(0));
  }
};

}  // namespace

Tensor SpecAugment(const Tensor& features, const SpecAugmentOptions& options) {
  Check(options);
  internal::RequireScores(kName, "the features", features);
  return IsTraining() ? Apply(SpecAugmentOp{options}, {features, internal::NextKey()}) : features;
}

}  // namespace lode
