// Every sequence op on random nested LoDs with empties, against plain loops over trees.
#include <algorithm>
#include <cmath>
#include <utility>

#include "lode/lode.h"
#include "tests/ops/literals.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

// The plain model of a tensor: a tree whose leaves are rows. The root's children are the items.
using Row = std::vector<double>;
struct Node {
  Row row;
  std::vector<Node> children;
};
using Nodes = std::vector<Node>;

Node TreeOf(const Tensor& x) {
  const Row values = Values(x);
  const int64_t width = x.shape().cols();
  Nodes nodes;
  for (int64_t r = 0; r < x.dim(0); ++r) {
    nodes.push_back({{values.begin() + r * width, values.begin() + (r + 1) * width}});
  }
  for (int level = x.lod().levels() - 1; level >= 0; --level) {
    Nodes parents;
    auto next = nodes.begin();
    for (const int64_t length : x.lod().Lengths(level)) {
      parents.push_back({{}, {next, next + length}});
      next += length;
    }
    nodes = parents;
  }
  return {{}, nodes};
}

bool Same(const Node& a, const Node& b) {
  const auto near = [](double x, double y) { return std::abs(x - y) < 1e-9; };
  return std::ranges::equal(a.row, b.row, near) && std::ranges::equal(a.children, b.children, Same);
}

// Calls `visit` on each sequence of `level`, in order; -1 is the root.
void Visit(Node& node, int level, const std::function<void(Node&)>& visit) {
  if (level < 0) return visit(node);
  for (Node& child : node.children) Visit(child, level - 1, visit);
}

Nodes SequencesOf(const Tensor& x, int level) {
  Node tree = TreeOf(x);
  Nodes sequences;
  Visit(tree, level, [&](Node& node) { sequences.push_back(node); });
  return sequences;
}

class RandomSequences : public ::testing::Test {
 protected:
  static constexpr int64_t kWidth = 2;

  // Runs `trial` on many tensors of 1 to 3 levels, with `level_` at each.
  void ForTrials(const std::function<void()>& trial) {
    for (seed_ = 0; seed_ < 90 && !HasFailure(); ++seed_) {
      const LoD lod = RandomLoD(1 + static_cast<int>(seed_ % 3), seed_ % 5, 3, seed_);
      x_ = Filled(lod, kWidth);
      last_ = lod.levels() - 1;
      level_ = static_cast<int>(seed_ / 3 % lod.levels());
      SCOPED_TRACE(internal::Text("seed ", seed_, ", level ", level_, " of ", lod));
      trial();
    }
  }

  Tensor Filled(const LoD& lod, int64_t width) {
    return RandomTensor({lod.rows(), width}, ++draws_, DType::kFloat64).WithLoD(lod);
  }
  // A tensor with the sequences of x at `level`, and other contents.
  Tensor Partner(int level) {
    const LoD inner = RandomLoD(last_ + 1 - level, x_.lod().sequences(level), 3, ++draws_);
    return Filled(x_.lod().Outer(level).Nest(inner), kWidth);
  }
  int64_t Below(int64_t bound) { return Random(seed_).Below(++draws_, bound); }

  // `op` of x is x with `change(sequence, its number)` done to each sequence of `level`, and its
  // gradient is true.
  void Expect(const std::function<Tensor(const Tensor&)>& op, int level,
              const std::function<void(Node&, int64_t)>& change) {
    Node expected = TreeOf(x_);
    int64_t s = 0;
    Visit(expected, level, [&](Node& node) { change(node, s++); });
    const Tensor y = op(x_);
    EXPECT_TRUE(Same(TreeOf(y), expected)) << x_ << "\nbecame\n" << y;
    if (y.dtype() == DType::kInt64) return;
    const GradientCheck check =
        CheckGradient([&](const std::vector<Tensor>& v) { return op(v[0]); }, {x_});
    EXPECT_TRUE(check) << check.message;
  }

  uint64_t seed_ = 0;
  uint64_t draws_ = 0;
  Tensor x_;
  int last_ = 0;
  int level_ = 0;
};

double PoolOf(const Nodes& rows, size_t c, Pool mode) {
  if (rows.empty()) return 0;
  if (mode == Pool::kFirst) return rows.front().row[c];
  if (mode == Pool::kLast) return rows.back().row[c];
  double sum = 0;
  double most = rows[0].row[c];
  for (const Node& node : rows) {
    sum += node.row[c];
    most = std::max(most, node.row[c]);
  }
  if (mode == Pool::kMax) return most;
  return sum / std::pow(rows.size(), mode == Pool::kSum ? 0 : mode == Pool::kMean ? 1 : 0.5);
}

TEST_F(RandomSequences, PoolAndSoftmax) {
  ForTrials([&] {
    using enum Pool;
    for (const Pool mode : {kSum, kMean, kSqrt, kMax, kFirst, kLast}) {
      Expect([&](const Tensor& x) { return SequencePool(x, mode); }, last_,
             [&](Node& n, int64_t) {
               n = {{PoolOf(n.children, 0, mode), PoolOf(n.children, 1, mode)}};
             });
    }
    Expect(SequenceSoftmax, last_, [](Node& n, int64_t) {
      for (int64_t c = 0; c < kWidth; ++c) {
        for (Node& child : n.children) child.row[c] = std::exp(child.row[c]);
        const double sum = PoolOf(n.children, c, kSum);
        for (Node& child : n.children) child.row[c] /= sum;
      }
    });
  });
}

TEST_F(RandomSequences, MeasureReverseConcatAndSlice) {
  ForTrials([&] {
    Expect([&](const Tensor& x) { return SequenceLengths(x, level_); }, level_,
           [](Node& n, int64_t) { n = {Row(1, n.children.size())}; });
    Expect([&](const Tensor& x) { return SequencePositions(x, level_); }, level_,
           [](Node& n, int64_t) {
             for (size_t i = 0; i < n.children.size(); ++i) n.children[i] = {Row(1, i)};
           });
    Expect([&](const Tensor& x) { return SequenceReverse(x, level_); }, level_,
           [](Node& n, int64_t) { std::ranges::reverse(n.children); });
    const Tensor other = Partner(level_);
    const Nodes others = SequencesOf(other, level_);
    Expect([&](const Tensor& x) { return SequenceConcat({x, other, x}, level_); }, level_,
           [&](Node& n, int64_t s) {
             for (const Node& part : {others[s], n}) {
               n.children.insert(n.children.end(), part.children.begin(), part.children.end());
             }
           });
    std::vector<int64_t> starts;
    std::vector<int64_t> lengths;
    for (const int64_t length : x_.lod().Lengths(level_)) {
      starts.push_back(Below(length + 1));
      lengths.push_back(Below(length - starts.back() + 1));
    }
    Expect([&](const Tensor& x) { return SequenceSlice(x, Ids(starts), Ids(lengths), level_); },
           level_,
           [&](Node& n, int64_t s) {
             const auto first = n.children.begin() + starts[s];
             n.children = Nodes(first, first + lengths[s]);
           });
  });
}

TEST_F(RandomSequences, ExpandSelectSplitAndMerge) {
  ForTrials([&] {
    const Tensor each = Filled(LoD::FromLengths({{x_.lod().sequences(level_)}}), kWidth);
    const Nodes rows = TreeOf(each).children[0].children;
    Expect(
        [&](const Tensor& x) { return x + SequenceExpandAs(each.WithLoD({}), x, level_) - x; },
        level_,
        [&](Node& n, int64_t s) { Visit(n, last_ - level_, [&](Node& leaf) { leaf = rows[s]; }); });
    const Nodes items = TreeOf(x_).children;
    const Tensor like = Counting(RandomLoD(1, std::ssize(items), 3, seed_ + 1));
    Expect([&](const Tensor& x) { return SequenceExpand(x, like); }, -1,
           [&](Node& n, int64_t) {
             n.children.clear();
             for (size_t i = 0; i < items.size(); ++i) {
               n.children.insert(n.children.end(), like.lod().Lengths(0)[i], items[i]);
             }
           });
    const Nodes sequences = SequencesOf(x_, level_);
    std::vector<int64_t> index(sequences.empty() ? 0 : 4);
    for (int64_t& i : index) i = Below(std::ssize(sequences));
    Expect([&](const Tensor& x) { return SelectSequences(x, Ids(index), level_); }, -1,
           [&](Node& n, int64_t) {
             n.children.clear();
             for (const int64_t i : index) n.children.push_back(sequences[i]);
           });
    std::vector<int64_t> mask(items.size());
    for (int64_t& bit : mask) bit = Below(2);
    Expect([&](const Tensor& x) { return SplitByMask(x, Ids(mask)).selected; }, -1,
           [&](Node& n, int64_t) {
             for (int64_t i = std::ssize(mask) - 1; i >= 0; --i) {
               if (mask[i] == 0) n.children.erase(n.children.begin() + i);
             }
           });
    const auto split_and_merge = [&](const Tensor& x) {
      const auto [selected, rest] = SplitByMask(x, Ids(mask));
      return MergeByMask(selected, rest, Ids(mask));
    };
    Expect(split_and_merge, -1, [](Node&, int64_t) {});
  });
}

TEST_F(RandomSequences, LevelsReshapeAndPadding) {
  ForTrials([&] {
    Expect([&](const Tensor& x) { return DropLevel(x, level_); }, level_ - 1,
           [](Node& n, int64_t) {
             for (const Node& child : std::exchange(n.children, {})) {
               n.children.insert(n.children.end(), child.children.begin(), child.children.end());
             }
           });
    Expect([](const Tensor& x) { return AddLevel(x, Ids({0, x.lod().sequences(0)})); }, -1,
           [](Node& n, int64_t) { n.children = Nodes{Node(), n}; });
    Expect([](const Tensor& x) { return SequenceReshape(x, 1); }, last_,
           [](Node& n, int64_t) {
             for (const Node& child : std::exchange(n.children, {})) {
               for (const double value : child.row) n.children.push_back({{value}});
             }
           });
    Expect([](const Tensor& x) { return SequencePad(x, {.length = 4, .value = 9}); }, last_,
           [](Node& n, int64_t) {
             for (const Node& child : std::exchange(n.children, {})) {
               n.row.insert(n.row.end(), child.row.begin(), child.row.end());
             }
             n.row.resize(4 * kWidth, 9);
           });
    Expect([](const Tensor& x) { return SequenceUnpad(SequencePad(x), SequenceLengths(x)); }, -1,
           [](Node&, int64_t) {});
    Expect([](const Tensor& x) { return SequenceMask(SequenceLengths(x), 5); }, last_,
           [](Node& n, int64_t) {
             n = {Row(n.children.size(), 1)};
             n.row.resize(5);
           });
  });
}

TEST_F(RandomSequences, WindowsAndIds) {
  ForTrials([&] {
    const auto tap = [](const Nodes& rows, int64_t r, int64_t c) {
      return r >= 0 && r < std::ssize(rows) ? rows[r].row[c] : 0;
    };
    const int64_t size = 1 + Below(4);
    const WindowOptions options = {.causal = Below(2) == 1, .dilation = 1 + Below(2)};
    const Tensor weight = RandomTensor({1, kWidth, size}, seed_, DType::kFloat64);
    Expect([&](const Tensor& x) { return SequenceConv(x, weight, {}, options); }, last_,
           [&](Node& n, int64_t) {
             const Nodes rows = n.children;
             for (int64_t r = 0; r < std::ssize(rows); ++r) {
               n.children[r].row = {0};
               for (int64_t i = 0; i < weight.size(); ++i) {
                 const int64_t distance = i % size - (options.causal ? size - 1 : size / 2);
                 n.children[r].row[0] += weight.data<double>()[i] *
                                         tap(rows, r + distance * options.dilation, i / size);
               }
             }
           });
    const Tensor larger = Argmax(x_);
    const auto id = [](const Node& n) { return n.row[1] > n.row[0] ? 1 : 0; };
    Expect([&](const Tensor&) { return SequenceEnumerate(larger, 2, 7); }, last_,
           [&](Node& n, int64_t) {
             for (auto row = n.children.begin(); row != n.children.end(); ++row) {
               row->row = {1.0 * id(*row), row + 1 == n.children.end() ? 7.0 : id(row[1])};
             }
           });
    Expect([&](const Tensor&) { return SequenceErase(larger, {1}); }, last_,
           [&](Node& n, int64_t) {
             std::erase_if(n.children, id);
             for (Node& child : n.children) child.row = {0};
           });
    const auto scatter = [&](const Tensor& x) {
      return SequenceScatter(0 * SequencePool(x, Pool::kSum), larger, Sum(x, 1));
    };
    Expect(scatter, last_, [&](Node& n, int64_t) {
      n.row = {0, 0};
      for (const Node& child : std::exchange(n.children, {})) {
        n.row[id(child)] += child.row[0] + child.row[1];
      }
    });
  });
}

// Attention with a head for each column, over keys that are also the values.
Row Attend(const Row& query, const Nodes& keys, size_t seen) {
  Row result(query.size());
  for (size_t c = 0; c < query.size(); ++c) {
    double total = 0;
    for (size_t j = 0; j < seen; ++j) total += std::exp(query[c] * keys[j].row[c]);
    for (size_t j = 0; j < seen; ++j) {
      result[c] += std::exp(query[c] * keys[j].row[c]) / total * keys[j].row[c];
    }
  }
  return result;
}

TEST_F(RandomSequences, Attention) {
  ForTrials([&] {
    const Tensor other = Partner(last_);
    const Nodes others = SequencesOf(other, last_);
    const bool causal = Below(2) == 1;
    Expect([&](const Tensor& x) { return Attention(other, x, x, {kWidth, causal}); }, last_,
           [&](Node& n, int64_t s) {
             const Nodes keys = std::exchange(n.children, others[s].children);
             for (size_t i = 0; i < n.children.size(); ++i) {
               n.children[i].row = Attend(n.children[i].row, keys,
                                          causal ? std::min(i + 1, keys.size()) : keys.size());
             }
           });
    Expect([](const Tensor& x) { return Attention(SequencePool(x, Pool::kSum), x, x, {kWidth}); },
           last_,
           [](Node& n, int64_t) {
             const Row query = {PoolOf(n.children, 0, Pool::kSum),
                                PoolOf(n.children, 1, Pool::kSum)};
             n = {Attend(query, n.children, n.children.size())};
           });
  });
}

}  // namespace
}  // namespace lode::testing
