#include "lode/rnn/stream/slider.h"

#include <algorithm>

#include "lode/framework/profile.h"
#include "lode/graph/run/machine.h"

namespace lode::internal {

void Slider::Run(const Node& node, const Operand* operands,
                 absl::Span<const std::vector<Arrival>> arrivals) {
  const WindowOp& window = *node.op.As<WindowOp>();
  const absl::Span<const Arrival> given = arrivals[window.from];
  const absl::Span<const Arrival> own = arrivals[window.to];
  for (size_t p = 0; p < own.size(); ++p) {
    for (size_t i = 0; i < window.pasts.size(); ++i) {
      if (window.pasts[i] < 0) continue;
      states_.history(window.pasts[i])
          .Append(own[p].stream, given[p].before,
                  RowsOf(operands[i], given[p].row, given[p].row + given[p].count()), own[p].ends);
    }
  }
  for (size_t p = 0; p < own.size(); ++p) {
    if (own[p].count() == 0) continue;
    if (const size_t count = Branches(window, operands, own.subspan(p)); count > 0) {
      SlideBranches(node, operands, own.subspan(p, count), given[p].after);
      p += count - 1;
      continue;
    }
    const int64_t stream = own[p].stream;
    if (window.memory >= 0)
      states_.history(window.memory).Extend(stream, own[p].before, own[p].after);
    Slide(node, operands, own[p], given[p].after, [&](int kept, int64_t begin, int64_t end) {
      return states_.history(kept).Rows(stream, begin, end);
    });
  }
}

void Slider::Rehearse(const Node& node, const Operand* operands, int64_t rows) {
  const WindowOp& window = *node.op.As<WindowOp>();
  const Reach& reach = window.reach;
  // It starts at the same place within a row as a sequence does.
  const int64_t first = states_.capacity() * reach.spread;
  const Arrival own = {.before = first, .after = first + rows};
  int64_t known = own.after + (reach.span == Reach::kAll ? 0 : reach.ahead);
  if (const int past = std::ranges::max(window.pasts); reach.clipped && past >= 0)
    known = std::max<int64_t>(reach.FirstRow(first), 0) + states_.history(past).tensor().dim(0);
  Slide(node, operands, own, known, [&](int kept, int64_t begin, int64_t end) {
    Operand all = Operand::Of(states_.history(kept).tensor());
    all.storage = nullptr;
    return RowsOf(all, 0, end - begin);
  });
}

void Slider::Point(const WindowOp& window, const Operand* operands, const Arrival& own,
                   int64_t known, RowsKept rows_kept, Operand* to) const {
  const Reach& reach = window.reach;
  const int inputs = static_cast<int>(window.pasts.size());
  const int64_t ahead = std::clamp<int64_t>(known - own.after, 0, reach.ahead);
  for (int i = 0; i < inputs + window.results; ++i) {
    const int past = i < inputs ? window.pasts[i] : WindowOp::kNewRows;
    if (past == WindowOp::kWeight) {
      to[i] = operands[i];
    } else if (past == WindowOp::kWhole) {
      to[i] = ItemOf(operands[i], states_.source(own.stream));
    } else if (past == WindowOp::kNewRows) {
      to[i] = RowsOf(operands[i], own.row, own.row + own.count());
    } else if (reach.current.Has(i)) {
      to[i] = rows_kept(past, own.before, own.after);
    } else if (reach.span == Reach::kAll) {
      to[i] = rows_kept(past, 0, own.after + ahead);
    } else if (reach.last > 0) {
      to[i] = rows_kept(past, known - own.count(), known);
    } else if (reach.clipped) {
      to[i] = rows_kept(past, std::clamp<int64_t>(reach.FirstRow(own.before), 0, known), known);
    } else {
      to[i] = rows_kept(past, reach.FirstRow(own.before), reach.EndRow(own.after - 1) + ahead);
    }
    to[i].type = operands[i].type;
  }
}

void Slider::Slide(const Node& node, const Operand* operands, const Arrival& own, int64_t known,
                   RowsKept rows_kept) {
  const WindowOp& window = *node.op.As<WindowOp>();
  const int inputs = static_cast<int>(window.pasts.size());
  Point(window, operands, own, known, rows_kept, sliding_.data());
  // An op that feeds back writes after its last row, from where its results are copied.
  const Operand result = sliding_[inputs];
  if (window.memory >= 0)
    sliding_[inputs].data = RowsOf(rows_kept(window.memory, own.before - 1, own.after), 1, 1).data;
  const ProfiledCall profiled(window.op.name(), /*backward=*/false);
  window.op.def().slide[static_cast<size_t>(node.dtype)](
      window.op.attributes(), {window.op.name(), sliding_.data(), inputs, window.results},
      own.before);
  if (window.memory >= 0) CopyOperand(sliding_[inputs], result);
}

Operand Slider::TrunkOf(const WindowOp& window, const Operand* operands, int i,
                        int64_t stream) const {
  const int past = window.pasts[i];
  if (past == WindowOp::kWeight) return operands[i];
  if (past == WindowOp::kWhole) return ItemOf(operands[i], states_.source(stream));
  return past == WindowOp::kNewRows ? RowsOf(operands[i], 0, 0)
                                    : states_.history(past).Trunk(stream);
}

size_t Slider::Branches(const WindowOp& window, const Operand* operands,
                        absl::Span<const Arrival> own) const {
  if (window.op.def().slide_branches[0] == nullptr || states_.streams() == 1) return 0;
  size_t count = 0;
  for (int i = 0; i < std::ssize(window.pasts); ++i) {
    const Operand trunk = TrunkOf(window, operands, i, own[0].stream);
    if (window.pasts[i] == WindowOp::kWeight || trunk.rows == 0) continue;
    const auto differs = [&](const Arrival& other) {
      const Operand theirs = TrunkOf(window, operands, i, other.stream);
      return other.before != own[0].before || other.after != own[0].after || other.ends ||
             theirs.data != trunk.data || theirs.rows != trunk.rows;
    };
    own = own.first(std::find_if(own.begin() + 1, own.end(), differs) - own.begin());
    count = own.size();
  }
  return count;
}

void Slider::SlideBranches(const Node& node, const Operand* operands, absl::Span<const Arrival> own,
                           int64_t known) {
  const WindowOp& window = *node.op.As<WindowOp>();
  const int inputs = static_cast<int>(window.pasts.size());
  const size_t each = inputs + window.results;
  sliding_.resize(std::max(sliding_.size(), (own.size() + 1) * each));
  calls_.clear();
  for (size_t b = 0; b <= own.size(); ++b)
    calls_.push_back({window.op.name(), &sliding_[b * each], inputs, window.results});
  for (int i = 0; i < inputs; ++i) sliding_[i] = TrunkOf(window, operands, i, own[0].stream);
  for (size_t b = 0; b < own.size(); ++b) {
    Operand* branch = &sliding_[(b + 1) * each];
    const auto after_trunk = [&](int kept, int64_t begin, int64_t end) {
      const History& history = states_.history(kept);
      const int64_t shared = history.Trunk(own[b].stream).rows;
      return history.Rows(own[b].stream, shared > 0 ? shared : begin, end);
    };
    Point(window, operands, own[b], known, after_trunk, branch);
    for (int i = 0; i < inputs; ++i) {
      if (window.pasts[i] == WindowOp::kWhole) branch[i].rows = 0;
    }
  }
  const ProfiledCall profiled(window.op.name(), /*backward=*/false);
  window.op.def().slide_branches[static_cast<size_t>(node.dtype)](
      window.op.attributes(), calls_[0], absl::MakeConstSpan(calls_).subspan(1), own[0].before);
}

}  // namespace lode::internal
