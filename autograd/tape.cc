#include "lode/autograd/tape.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "lode/autograd/apply.h"
#include "lode/autograd/recording.h"
#include "lode/framework/tracer.h"

namespace lode {

using internal::Access;
using internal::Recording;
using internal::RecordOn;
using internal::Require;

namespace {

// Only a tracer needs an op for this. It has no gradient kernel, which is the point.
struct DetachOp {
  static constexpr OpTraits kTraits = {
      .name = "Detach", .integers = true, .constant = {0}, .rearranges = true};
  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Elementwise();
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    for (int64_t r = 0; r < k.out().rows; ++r) std::copy_n(k.in(0)[r], k.out().cols, k.out()[r]);
  }
};

thread_local const Tape* own_tape = nullptr;

}  // namespace

Tape::Tape(const TapeOptions& options) {
  Require(!RecordOn::InsideTape(), "Tape",
          "this thread has a tape already, and tapes do not nest, even while one is paused; let "
          "the first go out of scope, or give the second a thread of its own");
  recording_ = std::make_unique<Recording>(options);
  scope_ = std::make_unique<RecordOn>(recording_.get());
  own_tape = this;
}

Tape::~Tape() { own_tape = nullptr; }

Recording& Tape::Open(std::string_view who) const {
  Require(own_tape == this, who, "the tape belongs to another thread");
  Require(!recording_->closed(), who, "Backward was called already; use a new Tape for each pass");
  Require(
      internal::Tracer::Current() == nullptr, who,
      "cannot be called inside a step function, or one given to Compile, Grad, Jvp or WithValues");
  return *recording_;
}

Tensor Tape::Watch(const Tensor& tensor) {
  Recording& recording = Open("Watch");
  Require(tensor.defined() && !Access::IsTraced(tensor), "Watch", "the tensor has no values");
  Require(internal::IsFloat(tensor.dtype()), "Watch", "an ", tensor.dtype(),
          " tensor has no gradient");
  if (Access::OriginOf(tensor).kind == internal::Origin::kParameter) return tensor;
  Recording::Tracks(tensor, "Watch");
  Tensor watched = recording.Made(tensor) ? tensor : recording.Watch(tensor);
  recording.Keep(watched);
  return watched;
}

Gradients Tape::Backward(const Tensor& loss) {
  Require(loss.defined(), "Backward", "the loss is an undefined tensor");
  Require(loss.size() == 1, "Backward", "the loss must be a scalar, but it is ", loss.shape(),
          "; reduce it with Sum or Mean, or give a seed gradient");
  return Backward(loss, Tensor::Full(loss.shape(), 1, loss.dtype()));
}

Gradients Tape::Backward(const Tensor& output, const Tensor& seed) {
  Recording& recording = Open("Backward");
  Require(recording.Reaches(output), "Backward",
          "the value was not recorded on this tape: it comes from elsewhere, or depends on no "
          "parameter or watched tensor");
  Require(seed.defined() && seed.shape() == output.shape() && seed.dtype() == output.dtype(),
          "Backward", "the seed is ", seed.dtype(), ' ', seed.shape(), ", but the output is ",
          output.dtype(), ' ', output.shape());
  // However the pass ends, the entries that it has popped are gone.
  const absl::Cleanup close = [&] { recording.Close(); };
  recording.GradientOf(output).Add(Gradient{Access::Alias(seed, Access::Type(output))});
  recording.Unwind();
  Gradients gradients;
  for (const Recording::Leaf& leaf : recording.leaves()) {
    internal::Accumulator& sum = recording.GradientOf(leaf.outer);
    const internal::TensorType& type = Access::Type(leaf.outer);
    gradients.entries_[Access::OriginOf(leaf.outer)] = {type,
                                                        sum.empty() ? Gradient{} : sum.Take(type)};
  }
  return gradients;
}

Explanation Tape::Explain() const { return Explanation(Open("Explain").Draw()); }

PauseTape::PauseTape() {
  Require(
      internal::Tracer::Current() == nullptr, "PauseTape",
      "cannot pause part of a step function, or of one given to Compile, Grad or Jvp; use Detach");
  scope_ = std::make_unique<RecordOn>(nullptr);
}

PauseTape::~PauseTape() = default;

bool IsTraining() {
  using internal::Tracer;
  if (Tracer* model = Tracer::OfModel()) return model->Training();
  const Recording* recording = Recording::Active();
  return recording != nullptr && recording->options().training;
}

Tensor Detach(const Tensor& tensor) {
  if (!tensor.defined() || internal::Tracer::For({tensor}, "Detach") != nullptr)
    return Apply(DetachOp{}, {tensor});
  return Access::Alias(tensor, Access::Type(tensor));
}

}  // namespace lode
