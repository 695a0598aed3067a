#include "lode/train/internal/update.h"

#include <algorithm>
#include <memory>

#include "lode/framework/float_mode.h"
#include "lode/framework/sanitizers.h"
#include "lode/framework/threads.h"

namespace lode::internal {
namespace {

constexpr int64_t kPieceSize = 4096;

// Elements [begin, end) of a job's gradient; whole rows, if it is sparse.
struct Piece {
  size_t job;
  int64_t begin;
  int64_t end;
};

std::vector<Piece> CutIntoPieces(absl::Span<const UpdateJob> jobs) {
  std::vector<Piece> pieces;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Gradient& gradient = jobs[i].gradient;
    const int64_t size = gradient.values.size();
    if (size == 0) continue;
    const int64_t unit = gradient.sparse() ? gradient.values.shape().cols() : 1;
    const int64_t stride = std::max<int64_t>(kPieceSize / unit, 1) * unit;
    for (int64_t at = 0; at < size; at += stride) {
      pieces.push_back({i, at, std::min(size, at + stride)});
    }
  }
  return pieces;
}

// Calls `body(piece)` for each piece of the jobs, in parallel if they have enough elements.
template <class Body>
void ForPieces(absl::Span<const UpdateJob> jobs, int64_t cycles_for_four, const Body& body) {
  const std::vector<Piece> pieces = CutIntoPieces(jobs);
  if (pieces.empty()) return;
  int64_t elements = 0;
  for (const UpdateJob& job : jobs) elements += job.gradient.values.size();
  ParallelForEach(std::ssize(pieces), elements / std::ssize(pieces) * cycles_for_four / 4,
                  [&](int64_t i) { body(pieces[i]); });
}

// A job's parameter and state, open for writing. Pinned rows are put back when it closes.
template <class T>
class Target {
 public:
  explicit Target(const UpdateJob& job)
      : job_(job),
        width_(job.slot->parameter.shape().cols()),
        pinned_(job.slot->parameter.pinned_rows()),
        writer_(job.slot->parameter),
        places_{writer_.data<T>()} {
    for (Tensor& state : job.slot->state) places_.push_back(Access::Own<T>(state));
    for (const int64_t row : pinned_) kept_.insert(kept_.end(), Row(row), Row(row + 1));
  }
  ~Target() {
    for (int64_t i = 0; i < std::ssize(pinned_); ++i) {
      std::copy_n(kept_.data() + i * width_, width_, Row(pinned_[i]));
    }
  }

  void Update(int64_t begin, int64_t end) const {
    if (!job_.gradient.sparse()) return Run(begin, begin, end - begin);
    const int64_t* rows = Access::Data<int64_t>(job_.gradient.rows);
    for (int64_t at = begin; at < end; at += width_) Run(at, rows[at / width_] * width_, width_);
  }

 private:
  T* Row(int64_t row) const { return writer_.data<T>() + row * width_; }

  void Run(int64_t from, int64_t to, int64_t count) const {
    for (size_t i = 0; i < job_.results.size(); ++i) {
      std::copy_n(Access::Data<T>(job_.results[i]) + from, count, places_[i] + to);
    }
    if (!job_.results.empty()) return;
    const simd::UpdateRule& rule = job_.rule;
    simd::Update<T>(rule, Access::Data<T>(job_.gradient.values) + from, places_[0] + to,
                    rule.has_mean() ? places_[1] + to : nullptr,
                    rule.has_square() ? places_.back() + to : nullptr, count);
  }

  const UpdateJob& job_;
  int64_t width_;
  std::vector<int64_t> pinned_;
  std::vector<T> kept_;
  ParameterWriter writer_;
  absl::InlinedVector<T*, 3> places_;  // The weight, then the state.
};

}  // namespace

void RequireFiniteGradients(std::string_view who, absl::Span<const UpdateJob> jobs) {
  const FloatMode mode;
  ForPieces(jobs, /*cycles_for_four=*/2, [&](const Piece& piece) {
    const Tensor& values = jobs[piece.job].gradient.values;
    const bool finite = WithFloat(values.dtype(), [&]<class T>() {
      return simd::AllFinite(Access::Data<T>(values) + piece.begin, piece.end - piece.begin);
    });
    Require(
        finite, who, "the gradient of ", jobs[piece.job].slot->parameter.name(),
        " is NaN or infinite, so nothing was changed; a tape with check_finite finds the cause");
  });
}

// All writers are opened before any writes, so running out of memory changes nothing, and a reader
// of several parameters sees all of the step or none.
void WriteUpdates(absl::Span<const UpdateJob> jobs) {
  const FloatMode mode;
  for (size_t first = 0; first < jobs.size(); first += kMostLocks) {
    const absl::Span<const UpdateJob> some = jobs.subspan(first, kMostLocks);
    WithFloat(some[0].gradient.values.dtype(), [&]<class T>() {
      std::vector<std::unique_ptr<Target<T>>> targets;
      for (const UpdateJob& job : some) targets.push_back(std::make_unique<Target<T>>(job));
      ForPieces(some, /*cycles_for_four=*/8,
                [&](const Piece& piece) { targets[piece.job]->Update(piece.begin, piece.end); });
    });
    for (const UpdateJob& job : some) ++job.slot->steps;
  }
}

}  // namespace lode::internal
