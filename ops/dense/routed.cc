// The product of each row with the weights of the experts that it is routed to.
#include <algorithm>
#include <numeric>

#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/kernel/weight.h"
#include "lode/ops/matmul.h"

namespace lode {
namespace {

// The visits of rows to experts, grouped by expert and otherwise in order. Row r's visit to its
// expert number j is `r * k + j`.
class Visits {
 public:
  Visits(std::string_view who, View<const int64_t> route, int64_t experts)
      : per_row_(route.cols), starts_(experts + 2), visits_(route.size()) {
    std::fill_n(starts_.data(), experts + 2, 0);
    for (int64_t r = 0; r < route.rows; ++r) {
      for (const int64_t expert : absl::MakeSpan(route[r], per_row_)) {
        internal::Require(expert >= 0 && expert < experts, who, "row ", r, " is routed to expert ",
                          expert, ", which is out of range for ", experts, " experts");
        ++starts_[expert + 2];
      }
    }
    std::partial_sum(starts_.data(), starts_.data() + experts + 2, starts_.data());
    for (int64_t r = 0; r < route.rows; ++r) {
      for (int64_t j = 0; j < per_row_; ++j) visits_[starts_[route[r][j] + 1]++] = r * per_row_ + j;
    }
  }

  absl::Span<const int64_t> Of(int64_t expert) const {
    return absl::MakeConstSpan(visits_.data() + starts_[expert],
                               visits_.data() + starts_[expert + 1]);
  }

  // The `width` elements for a visit, in a tensor that has them for each visit or for each row.
  template <class T>
  T* In(const View<T>& all, int64_t visit, int64_t width) const {
    return all[visit / per_row_] + (all.cols == width ? 0 : visit % per_row_ * width);
  }

 private:
  int64_t per_row_;
  Scratch<int64_t> starts_;
  Scratch<int64_t> visits_;
};

// A matrix with a row for each of one expert's visits.
template <class T>
struct Gathered : Scratch<T> {
  Gathered(const Visits& visits, int64_t expert, int64_t width)
      : Scratch<T>(std::ssize(visits.Of(expert)) * width),
        visits(visits),
        own(visits.Of(expert)),
        rows{this->data(), std::ssize(own), width, width} {}

  const View<T>& From(const View<const T>& all) const {
    for (int64_t i = 0; i < rows.rows; ++i)
      std::copy_n(visits.In(all, own[i], rows.cols), rows.cols, rows[i]);
    return rows;
  }
  void To(const View<T>& all) const {
    for (int64_t i = 0; i < rows.rows; ++i)
      std::copy_n(rows[i], rows.cols, visits.In(all, own[i], rows.cols));
  }

  const Visits& visits;
  absl::Span<const int64_t> own;
  View<T> rows;
};

// Operands: x, the weights and the route.
struct RoutedAffineOp {
  static constexpr OpTraits kTraits = {
      .name = "RoutedAffine", .reads_outputs = {}, .scaled_by_inner_rows = {1}};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(3, 3);
    const LoD& lod = rule.Rowwise({0, 2});
    rule.SameDType({0, 1});
    rule.RequireIds(2, "the route");
    const Shape& x = rule.shape(0);
    const Shape& weights = rule.shape(1);
    const Shape& route = rule.shape(2);
    rule.Require(weights.rank() == 3 && route.rank() == 2 &&
                     (x.rank() == 2 || (x.rank() == 3 && rule.Same(x[1], route[1]))) &&
                     rule.Same(x.back(), weights[2]),
                 "needs x [N, inputs] or [N, k, inputs], weights [experts, outputs, inputs] and a "
                 "route [N, k], but they are ",
                 x, ", ", weights, " and ", route);
    rule.Output({x[0], route[1], weights[1]}, lod);
  }

  // One expert's matrix, of a tensor that is shaped like the weights.
  template <class T, class U>
  static View<U> MatrixOf(const Kernel<T>& k, const View<U>& all, int64_t expert) {
    return {all[expert], k.shape(1)[1], k.shape(1)[2], k.shape(1)[2]};
  }
  template <class T>
  static internal::Factor<T> WeightsOf(const Kernel<T>& k, int64_t expert) {
    internal::Factor<T> weights =
        internal::WeightFactor(k.call().in(1), MatrixOf(k, k.in(1), expert), true);
    weights.parts = k.in(1).rows;
    return weights;
  }

  template <class T, class Body>
  static void ForExperts(const Kernel<T>& k, const Body& body) {
    const int64_t experts = k.in(1).rows;
    const int64_t busy = std::clamp<int64_t>(k.ids(2).size(), 1, experts + 1);
    ParallelForEach(experts, (k.ids(2).size() + 4 * busy) * k.in(1).cols / 16 / (experts + 1),
                    body);
  }

  // A stream must not pack an expert's weights when a row first comes to it, so it packs all once.
  template <class T>
  static void PackAll(const Kernel<T>& k) {
    internal::Storage* storage = k.call().in(1).storage;
    const internal::Storage::Key done = {k.in(1).data, {-2}};
    if (storage == nullptr || storage->Has(done)) return;
    for (int64_t expert = 0; expert < k.in(1).rows; ++expert) internal::Pack(WeightsOf(k, expert));
    internal::Buffer spare;
    internal::Storage::Derived(storage, done, [] { return internal::Buffer(); }, spare);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    if (k.out().size() == 0) return;
    const Visits visits(kTraits.name, k.ids(2), k.in(1).rows);
    if (internal::ScratchReserve::InUse()) PackAll(k);
    ForExperts(k, [&](int64_t expert) {
      if (visits.Of(expert).empty()) return;
      const Gathered<T> x(visits, expert, k.shape(1)[2]);
      const Gathered<T> y(visits, expert, k.shape(1)[1]);
      internal::Multiply<T>(x.From(k.in(0)), WeightsOf(k, expert), {}, y.rows);
      y.To(k.out());
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const Visits visits(kTraits.name, k.ids(2), k.in(1).rows);
    const GradientView<T> dx = k.din(0);
    const GradientView<T> dw = k.din(1);
    const int64_t inputs = k.shape(1)[2];
    const int64_t per_row = k.ids(2).cols;
    // The visits of a row go to different tasks, so each has a place of its own at first.
    const Scratch<T> room(dx ? k.ids(2).size() * inputs : 0);
    const View<T> by_visit = {room.data(), k.ids(2).rows, per_row * inputs, per_row * inputs};
    ForExperts(k, [&](int64_t expert) {
      if (visits.Of(expert).empty()) {
        if (dw && !dw.add()) dw.Rows(expert, expert + 1).Fill(0);
        return;
      }
      const Gathered<T> x(visits, expert, inputs);
      const Gathered<T> dy(visits, expert, k.shape(1)[1]);
      dy.From(k.dout());
      if (dw) {
        internal::WeightGradient<T>(WeightsOf(k, expert), x.From(k.in(0)), dy.rows,
                                    MatrixOf<T, T>(k, dw, expert), dw.add());
      }
      if (!dx) return;
      internal::InputGradient<T>(WeightsOf(k, expert), dy.rows, x.rows, false);
      x.To(by_visit);
    });
    if (!dx) return;
    if (per_row == 0) dx.Zeroed();
    for (int64_t first = 0; first < by_visit.cols; first += dx.cols)
      internal::CopyRows<T>(by_visit.Cols(first, first + dx.cols), dx, dx.add() || first > 0);
  }

  Tensor Tangent(const Tangents& t) const {
    return internal::ProductRule(t, 0, [&](const Tensor& x, const Tensor& weights) {
      return RoutedAffine(x, weights, t.in(2));
    });
  }
};

}  // namespace

Tensor RoutedAffine(const Tensor& x, const Tensor& weights, const Tensor& route) {
  return Apply(RoutedAffineOp{}, {x, weights, route});
}

}  // namespace lode
