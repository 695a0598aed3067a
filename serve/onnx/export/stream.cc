// The ops of a graph whose state is explicit (rnn/stream/window_op.h). A past is [rows, ...] here,
// and starts as zeros whatever stands before a sequence.
#include <algorithm>
#include <numeric>

#include "lode/ops/extend.h"
#include "lode/rnn/stream/window_op.h"
#include "lode/serve/onnx/export/ticks.h"
#include "lode/serve/onnx/export/walk.h"

namespace lode::internal::onnx_export {
namespace {

Name IsFirstCall(const Use& u) {
  return u.g("Equal", {u.stream->Before(0, /*absolute=*/true).name, u.g.Scalar(0)});
}

class WindowWriter {
 public:
  WindowWriter(const Use& u, const WindowOp& window)
      : g_(u.g),
        ticks_(*u.stream),
        window_(window),
        reach_(window.reach),
        absolute_(!ticks_.steady(window.from) || !ticks_.steady(window.to)),
        node_(u.node),
        own_{u.g, u.graph, node_, u.in},
        kept_(window.pasts.size()) {
    node_.op = window.op;
    node_.inputs.resize(kept_.size());
    own_.in.resize(kept_.size());
    own_.has_rows = ticks_.AlwaysHasRows(window.to);
    const Name* state = u.in.data() + kept_.size() + 2;
    for (int i = 0; i < std::ssize(kept_); ++i) {
      if (window.pasts[i] >= 0) Prepend(u, i, *state++, window.layout->kept[window.pasts[i]]);
    }
    if (window.memory >= 0) last_ = *state;
  }

  // The new rows, and then the next state.
  Names Write() {
    Names results = {NewRows()};
    results.resize(window_.results);
    results.insert(results.end(), next_.begin(), next_.end());
    return results;
  }

 private:
  void Prepend(const Use& u, int i, Name past, const Kept& kept) {
    if (kept.rows == 0) return next_.push_back(past);
    if (kept.fill != 0)
      past = g_("Where", {IsFirstCall(u), g_.Scalar(kept.fill, kept.row.dtype), past});
    own_.in[i] = g_("Concat", {past, own_.in[i]}, {{"axis", 0}});
    kept_[i] = kept.holds_all() ? Count(g_.Size(past)) : Count(kept.rows);
    next_.push_back(kept.holds_all() ? own_.in[i] : From(own_.in[i], -kept.rows));
  }

  Name From(const Name& x, const Count& first, const Count& end = INT64_MAX) const {
    return first.fixed == 0 && end.fixed == INT64_MAX
               ? x
               : g_.Slice(x, ticks_.NameOf(first), ticks_.NameOf(end));
  }

  // Where in operand `i` the window of the first new result starts, if it starts so far from its
  // row.
  Count PlaceIn(int i, int64_t start) {
    const Count behind =
        window_.from == window_.to
            ? Count(0)
            : ticks_.Minus(ticks_.Times(ticks_.Before(window_.to, absolute_), reach_.stride),
                           ticks_.Times(ticks_.Before(window_.from, absolute_), reach_.spread));
    return ticks_.Plus(ticks_.Plus(behind, start), ticks_.Times(kept_[i], reach_.spread));
  }

  // The rows of operand `i` from those of the first new window to those of the last.
  Name LaidOut(int i, const Name& rows, int64_t start, int64_t span) {
    const int64_t need = window_.from == window_.to ? 1 : window_.layout->clocks[window_.to].need;
    const int64_t early = need - start - span;
    own_.spare = own_.has_rows ? 0 : std::max<int64_t>(CeilingOf(need, reach_.stride), 1);
    return From(rows, PlaceIn(i, start), early > 0 ? -early : INT64_MAX);
  }

  Name NewRows() {
    const std::string_view name = window_.op.name();
    if (reach_.clipped) return OfWholeRun();
    if (reach_.feeds_back) {
      const Name sums =
          g_("CumSum", {g_("Concat", {last_, own_.in[0]}, {{"axis", 0}}), g_.Scalar(0)});
      next_.push_back(From(sums, -1));
      return From(sums, 1);
    }
    if (name == "Attention") return Attended();
    if (name == "SequencePositions")
      return g_("Add", {WriteNode(own_)[0], ticks_.Before(window_.to, /*absolute=*/true).name});
    if (name == "Delay") return NewAmong(own_.in[0], PlaceIn(0, 0));
    if (reach_.exact) return Recut();
    if (!reach_.whole.Has(0)) own_.in[0] = LaidOut(0, own_.in[0], reach_.start, reach_.span);
    return WriteNode(own_)[0];
  }

  // Rows of the common factor of the two widths, of which each result takes a window.
  Name Recut() {
    const int64_t width = own_.result().shape[1];
    const Name units =
        LaidOut(0, g_.Reshape(own_.in[0], {-1, width / reach_.stride}), 0, reach_.stride);
    if (reach_.stride == 1) return units;
    const Name count = g_("Div", {g_.Size(units), g_.Scalar(reach_.stride)});
    return g_.Reshape(g_.Windows(units, count, reach_.stride, reach_.stride, 1), {-1, width});
  }

  Name Attended() {
    const bool causal = own_.Get<bool>("causal");
    own_.in[0] = LaidOut(0, own_.in[0], 0, 1);
    if (causal || !reach_.same_everywhere)
      own_.first_query =
          ticks_.NameOf(causal ? PlaceIn(1, 0) : ticks_.Before(window_.to, /*absolute=*/true));
    if (causal && kept_[1].fixed > 0)
      own_.first_key = ticks_.Minus(kept_[1], ticks_.Before(window_.from, /*absolute=*/true)).name;
    return WriteNode(own_)[0];
  }

  // An op that sees to the ends of a sequence runs on all the rows that are known, and on zeros for
  // those that are sure to come. The new results are a part of what it gives.
  Name OfWholeRun() {
    const bool extends = window_.op.name() == "SequenceExtend";
    // To a convolution, rows of zeros before the sequence are no rows.
    const bool linear = window_.op.name().starts_with("SequenceConv");
    const Count unborn =
        linear || kept_[0].fixed == 0
            ? Count(0)
            : ticks_.AtLeast(ticks_.Minus(kept_[0], ticks_.Before(window_.from, /*absolute=*/true)),
                             0);
    const int64_t before = extends ? own_.Get("before") : 0;
    // An op that cuts its first results off must have rows for those, though nothing reads them.
    const int64_t unread =
        std::max<int64_t>(extends ? -before : CeilingOf(reach_.start, reach_.spread), 0);
    Sizes pads(2 * static_cast<size_t>(own_.rank()));
    pads[0] = unread;
    pads[own_.rank()] = std::max({CeilingOf(-reach_.extra, reach_.spread), before, int64_t{0}}) + 1;
    own_.in[0] = g_("Pad", {From(own_.in[0], unborn), g_.Vector(pads)});
    const Name all = extends ? ExtendedInFront(before) : WriteNode(own_)[0];
    return NewAmong(
        all, ticks_.Plus(PlaceIn(0, 0), ticks_.Times(ticks_.Minus(unread, unborn), reach_.spread)));
  }

  // As many of the `rows` as there are new results, from `first` on.
  Name NewAmong(const Name& rows, const Count& first) {
    const Count count =
        ticks_.Minus(ticks_.After(window_.to, absolute_), ticks_.Before(window_.to, absolute_));
    return From(rows, first, ticks_.Plus(first, count));
  }

  Name ExtendedInFront(int64_t rows) const {
    if (rows <= 0) return From(own_.in[0], -rows);
    Sizes pads(2 * static_cast<size_t>(own_.rank()));
    pads[0] = rows;
    const auto mode = static_cast<PadMode>(own_.Get("mode"));
    return g_("Pad", {own_.in[0], g_.Vector(pads), own_.Number(own_.Get<double>("value"))},
              {{"mode", mode == PadMode::kConstant ? "constant"
                        : mode == PadMode::kEdge   ? "edge"
                                                   : "reflect"}});
  }

  const Builder& g_;
  Ticks& ticks_;
  const WindowOp& window_;
  const Reach& reach_;
  const bool absolute_;
  Node node_;  // The op that slides, on its own operands.
  Use own_;
  std::vector<Count> kept_;  // By operand: the rows of its past.
  Names next_;
  Name last_;  // The last result of an op that feeds back.
};

}  // namespace

Names WriteStateful(const Use& u) {
  if (const auto* window = u.node.op.As<WindowOp>()) return WindowWriter(u, *window).Write();
  u.Needs(&u.node.op.def() == &StartOp().def(), " in a stream");
  return {u.g("Where", {IsFirstCall(u), u.in[2], u.in[0]})};
}

}  // namespace lode::internal::onnx_export
