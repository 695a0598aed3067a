// The model of signals.cc.
#pragma once

#include <cstdint>

#include "lode/lode.h"

namespace lode {

struct SeriesClassifier {
  static constexpr int64_t kWidth = 96;

  // Features are scaled by their mean and spread in `frames`.
  SeriesClassifier(const Parameters& p, const Tensor& frames, int64_t classes)
      : mean(p.Add("mean", Mean(frames, 0))),
        spread(p.Add("spread", Sqrt(Mean(Pow(frames - mean, 2), 0)) + 1e-6)),
        gru(p / "gru", frames.dim(1), kWidth),
        out(p / "out", kWidth, classes) {
    mean.SetFrozen(true);
    spread.SetFrozen(true);
  }

  // One frame's step. Its output is the class scores, averaged over the frames so far.
  void operator()(Step& step, const Tensor& frame) const {
    const StepMemory total = step.Memory(out.weight().shape()[0]);
    const StepMemory frames = step.Memory(1);
    const Tensor hidden = gru(step, (frame - mean) / spread);
    const Tensor sum = total.previous() + out(Dropout(hidden, 0.3, {.per_sequence = true}));
    const Tensor count = frames.previous() + 1;
    total.Update(sum);
    frames.Update(count);
    step.Output(sum / count);
  }

  // Those for every frame of whole series.
  Tensor operator()(const Tensor& series) const {
    return DynamicRnn(series.lod(), [&](Step& step) { (*this)(step, step.Input(series)); })
        .outputs[0];
  }

  Parameter mean;
  Parameter spread;
  Gru gru;
  Linear out;
};

}  // namespace lode
