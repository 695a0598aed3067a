// Attention's forward kernel. A band's weights exist whole, one band after another.
#include "lode/framework/threads.h"
#include "lode/ops/attention/tile.h"

namespace lode::internal::attention {
namespace {

template <class T>
class Attending {
 public:
  explicit Attending(const Group<T>& group)
      : group_(group),
        form_(*group.form),
        products_(group),
        line_room_(Lines<T>::Size(group)),
        lines_(group, line_room_.data()),
        keys_(group, products_, 1, true),
        values_(group, products_, 2, false) {
    lines_.Draw();
  }

  void Run() const {
    const int64_t bands = group_.BandCount();
    ParallelFor(bands, 2 * group_.Cycles() / bands, [&](int64_t begin, int64_t end) {
      const int64_t keys = group_.MostSeen(group_.BandAt(0).queries.size()) + simd::kPanel;
      const int64_t widest = Widest(group_);
      Room<T> room(group_, form_.factors > 0 ? 2 : 1, keys, widest + group_.value_width() + 2);
      const Matrices matrices = {
          room.TakeScores(), form_.factors > 0 ? room.TakeScores() : View<T>(),
          room.Take(widest), room.Take(group_.value_width()),
          room.Take(2),      room.sights()};
      for (int64_t i = begin; i < end; ++i) Attend(group_.BandAt(i), matrices);
    });
  }

 private:
  struct Matrices {
    View<T> weights;
    View<T> factor;
    View<T> queries;
    View<T> results;
    View<T> norms;
    simd::Sight<T>* sights;
  };

  void Attend(const Band& band, const Matrices& room) const {
    const Tile<T> tile(group_, products_, lines_, band, group_.Seen(band), room.sights);
    const View<T> weights =
        tile.Scores(GatherOperand(group_, band, 0, room.queries.data), keys_, room.weights);
    simd::Weigh<T>(weights, tile.sights(), form_.ScaleFor(group_.call().in(0).cols), room.norms);
    tile.Drop(weights);
    tile.Factor(weights, room.factor, room.queries.data);
    const View<T> results = room.results.Rows(0, weights.rows);
    values_.Mix(band, tile.SeenOf(weights), tile.seen(), results);

    // Zero times a value that is not finite spoils the queries that do not see it too.
    if (form_.causal && band.queries.size() > 1 && !IsFinite(results.data, results.size())) {
      for (int64_t query = band.queries.begin; query < band.queries.end; ++query)
        Attend({band.branches, {query, query + 1}}, room);
      return;
    }
    Put(band, results, 0);
    if (group_.call().call().outputs > 1) Put(band, room.norms, 1);
  }

  void Put(const Band& band, const View<T>& matrix, int output) const {
    ForBranches(
        group_, band, [output](const Kernel<T>& k) { return k.out(output); }, matrix,
        [](View<T> to, View<T> from) { simd::Copy<T>(from, to); });
  }

  const Group<T>& group_;
  const Form& form_;
  const Products<T> products_;
  const Scratch<T> line_room_;
  const Lines<T> lines_;
  const Keys<T> keys_;
  const Keys<T> values_;
};

}  // namespace

template <class T>
void Forward(const Form& form, const Kernel<T>& k) {
  const Sequences sequences(form, k);
  const int64_t heads = form.key_heads();
  ParallelForEach(sequences.count * heads, 2 * sequences.cycles, [&](int64_t task) {
    const Group<T> group = Group<T>::OfSequence(form, k, task / heads).OfHead(task % heads);
    if (group.queries() > 0) Attending<T>(group).Run();
  });
}
template void Forward(const Form&, const Kernel<float>&);
template void Forward(const Form&, const Kernel<double>&);

template <class T>
void Slide(const Form& form, const Kernel<T>& trunk, absl::Span<const Kernel<T>> branches,
           int64_t first) {
  const int64_t shared = trunk.in(1).rows;
  // The rows that a window has before the sequence's start are left out.
  const int64_t before = form.window ? std::max<int64_t>(*form.window - 1 - first, 0) : 0;
  Group<T> all = {&form, &trunk, branches, 0, {0, branches[0].out().rows}, {before, shared}};
  all.keys = all.trunk_rows.size() + (&trunk == branches.data() ? 0 : branches[0].in(1).rows);
  all.lead = form.window ? *form.window - 1 - before : first;
  if (all.queries() == 0) return;
  all.Plan();
  ParallelForEach(form.key_heads(), 2 * all.Cycles(),
                  [&](int64_t head) { Attending<T>(all.OfHead(head)).Run(); });
}
template void Slide(const Form&, const Kernel<float>&, absl::Span<const Kernel<float>>, int64_t);
template void Slide(const Form&, const Kernel<double>&, absl::Span<const Kernel<double>>, int64_t);

}  // namespace lode::internal::attention
