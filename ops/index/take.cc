#include "lode/ops/index/take.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/framework/allowance.h"
#include "lode/ops/gather.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/layout.h"
#include "lode/ops/reduce.h"

namespace lode::internal {
namespace {

using Runs = PoolVector<Taking::Run>;

struct TakeRunsOp {
  static constexpr OpTraits kTraits = {.name = "TakeRuns",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .linear = true,
                                       .of_planner = true};
  std::shared_ptr<const Runs> runs;
  int64_t rows = 0;
  LoD lod;
  Repeats repeats = Repeats::kNone;

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Output(rule.shape(0).With(0, rows), lod);
  }

  template <class T>
  static View<T> PartOfSource(const View<T>& all, const Taking::Run& run) {
    return {all[run.from], run.count, all.cols, run.step * all.stride};
  }
  template <class T>
  static void Move(const View<const T>& from, const View<T>& to, bool add) {
    const bool plain = from.contiguous() && to.contiguous() && to.size() < kTaskCycles;
    plain ? CopyRow(from.data, to.data, to.size(), add) : CopyRows<T>(from, to, add);
  }
  static int64_t Distinct(const Taking::Run& run) { return run.step == 0 ? 1 : run.count; }
  int64_t Cycles(int64_t cols) const { return rows * cols / (std::ssize(*runs) + 1) + 20; }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ParallelForEach(std::ssize(*runs), Cycles(k.out().cols), [&, out = k.out()](int64_t i) {
      const Taking::Run& run = (*runs)[i];
      const View<T> to = out.Rows(run.to, run.to + run.count);
      run.source == Taking::kZeros ? to.Fill(0)
                                   : Move(PartOfSource(k.in(run.source), run), to, false);
    });
  }

  // Writes or adds a run's gradient to `to`, which stands for its rows of the source.
  template <class T>
  static void Give(const Kernel<T>& k, const Taking::Run& run, const View<T>& to, bool add) {
    const View<const T> dy = k.dout().Rows(run.to, run.to + run.count);
    run.step == 0 ? SumBlock(dy, to.data, add) : Move(dy, to, add);
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (int source = 0; source < k.size(); ++source) {
      if (k.din(source)) repeats == Repeats::kNone ? GiveEach(k, source) : SumRepeats(k, source);
    }
  }

  template <class T>
  void GiveEach(const Kernel<T>& k, int source) const {
    const GradientView<T> all = k.din(source);
    int64_t covered = 0;
    for (const Taking::Run& run : *runs) covered += run.source == source ? Distinct(run) : 0;
    const View<T> dx = covered == all.rows ? View<T>(all) : all.Zeroed();
    ParallelForEach(std::ssize(*runs), Cycles(dx.cols), [&](int64_t i) {
      const Taking::Run& run = (*runs)[i];
      if (run.source == source) Give(k, run, PartOfSource(dx, run), all.add());
    });
  }

  template <class T>
  void SumRepeats(const Kernel<T>& k, int source) const {
    std::vector<int64_t> firsts;
    for (const Taking::Run& run : *runs) firsts.push_back(run.source == source ? run.from : -1);
    const RowGroups groups({firsts.data(), std::ssize(firsts), 1, 1});
    const View<T> dx = k.din(source).Zeroed();
    ParallelForEach(groups.size(), Cycles(dx.cols), [&](int64_t group) {
      const absl::Span<const int64_t> same = groups[group];
      const Taking::Run& first = (*runs)[same[0]];
      LongSum(0, std::ssize(same), 256, PartOfSource(dx, first).Rows(0, Distinct(first)), true,
              [&](int64_t begin, int64_t end, View<T> to, bool started) {
                for (int64_t i = begin; i < end; ++i)
                  Give(k, (*runs)[same[i]], to, started || i > begin);
              });
    });
  }
};

}  // namespace

Tensor TakeRows(const Tensor& x, absl::Span<const int64_t> rows, const LoD& lod, Repeats repeats) {
  return GatherOrZero(x, Tensor::From<int64_t>(rows).WithLoD(lod), repeats == Repeats::kNone);
}

Tensor TakeItems(const Tensor& x, int depth, absl::Span<const int64_t> items, Repeats repeats) {
  if (depth == LoDOf(x).levels()) return TakeRows(x, items, {}, repeats);
  Taking taking({&x, 1}, depth, repeats);
  for (const int64_t item : items) taking.Take(item, item + 1);
  return taking.Finish();
}

Taking::Taking(absl::Span<const Tensor> sources, int depth, Repeats repeats)
    : sources_(sources), repeats_(repeats), levels_(LoDOf(sources[0]).levels() - depth, {0}) {
  for (const Tensor& source : sources) {
    for (int level = depth; level < LoDOf(source).levels(); ++level)
      offsets_.push_back(LoDOf(source).Offsets(level));
  }
}

void Taking::Take(int64_t begin, int64_t end, int source) {
  for (size_t level = 0; level < levels_.size(); ++level) {
    const absl::Span<const int64_t> offsets = offsets_[source * levels_.size() + level];
    std::vector<int64_t>& taken = levels_[level];
    Spend((end - begin) * sizeof(Run), "a selection of ", end - begin, " items");
    const int64_t shift = taken.back() - offsets[begin];
    for (int64_t item = begin; item < end; ++item) taken.push_back(offsets[item + 1] + shift);
    begin = offsets[begin];
    end = offsets[end];
  }
  Add({begin, rows_, end - begin, source, 1});
}

void Taking::TakeBackwards(int64_t begin, int64_t end) {
  if (levels_.empty()) return Add({end - 1, rows_, end - begin, 0, -1});
  for (; end > begin; --end) Take(end - 1, end);
}

Tensor Taking::Finish(const LoD& outer) {
  return Apply(TakeRunsOp{std::make_shared<const Runs>(std::move(runs_)), rows_,
                          outer.Nest(LoD::FromOffsets(std::move(levels_))), repeats_},
               sources_);
}

Tensor SliceItems(const Tensor& x, int64_t begin, int64_t end) {
  if (begin == 0 && end == ItemCount(Access::Type(x))) return x;
  const LoD& lod = LoDOf(x);
  std::vector<std::vector<int64_t>> levels;
  for (int level = 0; level < lod.levels(); ++level) {
    const absl::Span<const int64_t> offsets = lod.Offsets(level).subspan(begin, end - begin + 1);
    begin = offsets.front();
    end = offsets.back();
    for (int64_t& offset : levels.emplace_back(offsets.begin(), offsets.end())) offset -= begin;
  }
  return Slice(x, begin, end, 0).WithLoD(LoD::FromOffsets(std::move(levels)));
}

}  // namespace lode::internal
