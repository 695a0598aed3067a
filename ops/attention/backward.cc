// Attention's gradient kernel. It finds the weights again, in tiles that stay in cache.
#include <array>

#include "lode/framework/threads.h"
#include "lode/ops/attention/tile.h"
#include "lode/ops/kernel/rows.h"

namespace lode::internal::attention {
namespace {

constexpr int64_t kTileKeys = 256;
constexpr int kMostOperands = 64;

// Where gradients are summed, by operand. One that is not wanted has no data.
template <class T>
using Sums = std::array<View<T>, kMostOperands>;

template <class T>
bool AreFinite(const View<const T>& rows) {
  const Scratch<T> sums(rows.cols);
  simd::SumRows<T>(rows, sums.data(), false);
  return IsFinite(sums.data(), rows.cols);
}

template <class T>
class Unwinding {
 public:
  Unwinding(const Group<T>& group, const Kernel<T>& k)
      : group_(group),
        form_(*group.form),
        k_(k),
        scale_(form_.ScaleFor(k.in(0).cols)),
        products_(group),
        line_room_(Lines<T>::Size(group)),
        lines_(group, line_room_.data()),
        keys_(group, products_, 1, true),
        values_(group, products_, 2, true),
        one_by_one_(form_.causal && !AllFinite()) {
    lines_.Draw();
  }

  // Adds to the gradients of the queries and keys, and to `of_bias(operand)`. Many bands are cut
  // into parts, each with its own sums for the keys, so that one long sequence has work for several
  // threads.
  template <class OfBias>
  void Run(const OfBias& of_bias) const {
    constexpr int64_t kPartCycles = 2'000'000;
    const int64_t parts = std::clamp<int64_t>(group_.Cycles() / kPartCycles, 1,
                                              std::min<int64_t>(group_.BandCount(), 8));
    const int64_t line_size = Lines<T>::Size(group_);
    int64_t size = line_size;
    ForKeyed([&](int /*operand*/, const View<T>& own) { size += parts > 1 ? own.size() : 0; });
    const Scratch<T> room(parts * size);
    const auto sums_of = [&](int64_t part) {
      Sums<T> sums;
      T* next = room.data() + part * size + line_size;
      ForKeyed([&](int operand, const View<T>& own) {
        sums[operand] = own;
        if (parts > 1)
          sums[operand] = {std::exchange(next, next + own.size()), own.rows, own.cols, own.cols};
      });
      return sums;
    };
    ParallelForEach(parts, kPartCycles, [&](int64_t part) {
      std::fill_n(room.data() + part * size, size, T{0});
      RunPart(part, parts, sums_of(part), Lines<T>(group_, room.data() + part * size));
    });
    for (int64_t part = 0; part < parts; ++part) {
      Lines<T>(group_, room.data() + part * size).Collect(of_bias);
      if (parts == 1) break;
      const Sums<T> sums = sums_of(part);
      ForKeyed([&](int operand, const View<T>& own) { CopyRows<T>(sums[operand], own, true); });
    }
  }

 private:
  struct Matrices {
    View<T> weights;
    View<T> slopes;
    View<T> spare[3];  // For factors.
    View<T> queries;
    View<T> scaled;  // The queries times the scale.
    View<T> given;   // The gradient of the results.
    View<T> any;     // As wide as the widest of those.
    View<T> norms;
    View<T> means;
    simd::Sight<T>* sights;
  };

  // Calls `body(operand, gradient)` for the values and for each score's keys, if they want one.
  template <class Body>
  void ForKeyed(const Body& body) const {
    for (int s = -1; s <= form_.factors; ++s) {
      const int operand = s < 0 ? 2 : form_.score(s).keys;
      if (k_.din(operand)) body(operand, group_.TrunkOf(View<T>(k_.din(operand))));
    }
  }

  // If not, zero times one of them would spoil a query and a key that do not meet.
  bool AllFinite() const {
    const Range all = {0, group_.queries()};
    bool finite = AreFinite(group_.QueriesOf(k_.dout(), all));
    for (int s = 0; s <= form_.factors; ++s) {
      finite = finite && AreFinite(group_.QueriesOf(k_.in(form_.score(s).queries), all)) &&
               AreFinite(group_.TrunkOf(k_.in(form_.score(s).keys)));
    }
    return finite;
  }

  void RunPart(int64_t part, int64_t parts, const Sums<T>& sums, const Lines<T>& lines) const {
    const int64_t width = group_.width();
    const int64_t widest = Widest(group_);
    Room<T> room(group_, form_.factors > 0 ? 5 : 2, std::min(kTileKeys, group_.keys),
                 2 * width + group_.value_width() + widest + 3);
    Matrices matrices = {room.TakeScores(), room.TakeScores(), {},
                         room.Take(width),  room.Take(width),  room.Take(group_.value_width()),
                         room.Take(widest), room.Take(2),      room.Take(1),
                         room.sights()};
    for (View<T>& spare : matrices.spare) spare = form_.factors > 0 ? room.TakeScores() : View<T>();
    for (int64_t i = part; i < group_.BandCount(); i += parts) {
      const Band band = group_.BandAt(i);
      const int64_t height = one_by_one_ ? 1 : band.queries.size();
      for (int64_t query = band.queries.begin; query < band.queries.end; query += height)
        RunBand({band.branches, {query, query + height}}, matrices, sums, lines);
    }
  }

  void RunBand(const Band& band, Matrices room, const Sums<T>& sums, const Lines<T>& lines) const {
    const auto gather = [&](const View<const T>& all, const View<T>& to) {
      return Gather(group_, band, [&](const Kernel<T>& /*k*/) { return all; }, to.data);
    };
    room.queries = gather(k_.in(0), room.queries);
    room.scaled.rows = room.means.rows = room.queries.rows;
    simd::Zip<T>(simd::Binary::kMultiply, room.queries, {&scale_, 0, true}, room.scaled, false);
    room.given = gather(k_.dout(), room.given);
    gather(k_.out(1), room.norms);
    // The sum of each weight times its gradient is that of each result times its own.
    const View<T> results = gather(k_.out(), room.any);
    simd::Zip<T>(simd::Binary::kMultiply, results, room.given, results, false);
    simd::SumEachRow<T>(results, 1, room.means);

    const Range seen = group_.Seen(band);
    for (int64_t first = seen.begin, last = 0; first < seen.end; first = last) {
      last = std::min(first / simd::kPanel * simd::kPanel + kTileKeys, seen.end);
      RunTile({group_, products_, lines_, band, {first, last}, room.sights}, room, sums, lines);
    }
  }

  void RunTile(const Tile<T>& tile, const Matrices& room, const Sums<T>& sums,
               const Lines<T>& lines) const {
    const View<T> weights = tile.Scores(room.queries, keys_, room.weights);
    const View<T> slopes = tile.Scores(room.given, values_, room.slopes);
    const auto& [unfactored, own, factor] = room.spare;
    tile.Drop(slopes);
    if (form_.factors > 0) simd::Copy<T>(slopes, tile.Within(unfactored));
    tile.Factor(slopes, factor, room.any.data);
    simd::WeighAgain<T>(weights, tile.sights(), scale_, room.norms, room.means.data, slopes);
    ToScore(tile, 0, slopes, room, sums, lines);
    for (int s = 1; s <= form_.factors; ++s) {
      tile.Within(own).Fill(0);
      tile.ForRuns(lines, s, [&](int64_t r, Range cols, T* /*run*/) {
        for (int64_t c = cols.begin; c < cols.end; ++c)
          own[r][c] = unfactored[r][c] * weights[r][c];
      });
      tile.Factor(own, factor, room.any.data, s);
      ToScore(tile, s, tile.Within(own), room, sums, lines);
    }
    if (!k_.din(2)) return;
    tile.Drop(weights);
    tile.Factor(weights, factor, room.any.data);
    products_.Scatter(tile.SeenOf(weights), room.given,
                      sums[2].Rows(tile.seen().begin, tile.seen().end));
  }

  // Hands `slopes`, the gradient of score `s`, to its operands.
  void ToScore(const Tile<T>& tile, int s, const View<T>& slopes, const Matrices& room,
               const Sums<T>& sums, const Lines<T>& lines) const {
    const Form::Score score = form_.score(s);
    const auto [first, last] = tile.seen();
    if (k_.din(score.keys)) {
      products_.Scatter(
          tile.SeenOf(slopes),
          s == 0 ? room.scaled : GatherOperand(group_, tile.band(), score.queries, room.any.data),
          sums[score.keys].Rows(first, last));
    }
    if (k_.din(score.queries)) {
      const View<const T> keys = group_.TrunkOf(k_.in(score.keys)).Rows(first, last);
      const View<T> part = {room.any.data, slopes.rows, keys.cols, keys.cols};
      products_.Mix(tile.SeenOf(slopes), keys, part, false);
      const T scale = s == 0 ? scale_ : 1;
      ForBranches(
          group_, tile.band(), [&](const Kernel<T>& k) { return View<T>(k.din(score.queries)); },
          part,
          [&](View<T> to, View<T> from) {
            simd::Zip<T>(simd::Binary::kMultiply, from, {&scale, 0, true}, to, true);
          });
    }
    const auto wants = [&](int operand) { return operand >= 0 && k_.din(operand); };
    if (!wants(score.slopes) && !wants(score.table)) return;
    tile.ForRuns(lines, s, [&](int64_t r, Range cols, T* run) {
      simd::Copy<T>({slopes[r] + cols.begin, 0}, {run, 1, cols.size(), cols.size()}, true);
    });
  }

  const Group<T>& group_;
  const Form& form_;
  const Kernel<T>& k_;
  const T scale_;
  const Products<T> products_;
  const Scratch<T> line_room_;
  const Lines<T> lines_;
  const Keys<T> keys_;
  const Keys<T> values_;
  const bool one_by_one_;
};

}  // namespace

// A task has one head of some sequences' keys, and so owns their gradients. Those of the biases are
// summed for fixed chunks of the sequences, and then over the chunks.
template <class T>
void Backward(const Form& form, const Kernel<T>& k) {
  constexpr int64_t kMostChunks = 64;
  const int first_bias = 3 + 2 * form.factors;
  std::array<int64_t, kMostOperands> places = {};
  int64_t size = 0;
  for (int i = 0; i < form.floats(); ++i) {
    k.din(i).Zeroed();
    if (i >= first_bias) places[i] = std::exchange(size, size + k.in(i).size());
  }
  const Sequences sequences(form, k);
  const int64_t chunks = size > 0 ? std::min(sequences.count, kMostChunks) : sequences.count;
  if (chunks == 0) return;
  const Scratch<T> room(chunks * size);
  std::fill_n(room.data(), chunks * size, T{0});
  const auto of_bias = [&](int64_t chunk, int i) {
    return View<T>{room.data() + chunk * size + places[i], k.in(i).rows, k.in(i).cols,
                   k.in(i).cols};
  };
  const int64_t heads = form.key_heads();
  ParallelForEach(chunks * heads, 5 * sequences.cycles * sequences.count / chunks,
                  [&](int64_t task) {
                    const int64_t chunk = task / heads;
                    for (int64_t s = chunk; s < sequences.count; s += chunks) {
                      const Group<T> group = Group<T>::OfSequence(form, k, s).OfHead(task % heads);
                      if (group.queries() == 0 || group.keys == 0) continue;
                      Unwinding<T>(group, k).Run([&](int i) { return of_bias(chunk, i); });
                    }
                  });
  for (int i = first_bias; i < form.floats(); ++i) {
    for (int64_t chunk = 0; chunk < chunks && k.din(i); ++chunk)
      simd::Copy<T>(of_bias(chunk, i), k.din(i), true);
  }
}
template void Backward(const Form&, const Kernel<float>&);
template void Backward(const Form&, const Kernel<double>&);

}  // namespace lode::internal::attention
