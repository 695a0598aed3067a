// Attention beyond the sizes of the catalogue: many bands, tiles and parts.
#include <cmath>

#include "lode/lode.h"
#include "tests/ops/cases.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;

// Of one sequence, with its whole matrix of scores. Operands: q, k, v, the slopes and the table.
Tensor WithAllScores(const Tensors& x, const AttentionOptions& options) {
  const int64_t heads = options.heads;
  const int64_t shared = *options.kv_heads;
  const auto by_head = [&](const Tensor& rows, int64_t count) {
    const Tensor own = Transpose(Reshape(rows.WithLoD({}), {rows.dim(0), count, -1}), 0, 1);
    return Gather(own, Arange(heads) / Tensor::From<int64_t>({heads / count}));
  };
  const Tensor distance = Arange(x[1].dim(0)) - Unsqueeze(Arange(x[0].dim(0)), 1);
  const auto reach = static_cast<double>(x[4].dim(1) - 1) / 2;
  Tensor scores =
      MatMul(by_head(x[0], heads), Transpose(by_head(x[1], shared), 1, 2)) * *options.scale +
      Gather(x[4], Clamp(distance, -reach, reach) + reach, 1) -
      Reshape(x[3], {-1, 1, 1}) * Abs(Cast(distance, x[0].dtype()));
  if (options.causal) {
    const Tensor seen = LessEqual(distance, static_cast<double>(options.lookahead)) *
                        Greater(distance, -static_cast<double>(options.window.value_or(1 << 20)));
    scores = Where(seen, scores, -1e30);
  }
  const Tensor mixed = Transpose(MatMul(Softmax(scores), by_head(x[2], shared)), 0, 1);
  return Reshape(mixed, {x[0].dim(0), -1}).WithLoD(x[0].lod());
}

Tensor Biased(const Tensors& x, AttentionOptions options) {
  options.slopes = x[3];
  options.relative_bias = x[4];
  return Attention(x[0], x[1], x[2], options);
}

Tensors OperandsFor(int64_t queries, int64_t keys, int64_t width, const AttentionOptions& options,
                    DType dtype) {
  const auto rows = [&](int64_t count, int64_t cols, uint64_t seed) {
    return RandomTensor({count, cols}, seed, dtype).WithLoD(LoD::FromLengths({{count}}));
  };
  return {rows(queries, options.heads * width, 1), rows(keys, *options.kv_heads * width, 2),
          rows(keys, *options.kv_heads * (width + 3), 3),
          RandomTensor({options.heads}, 4, dtype) / 300,
          RandomTensor({options.heads, 41}, 5, dtype)};
}

TEST(LongAttention, MatchesItsWholeMatrixOfScores) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const auto draw = [random = Random(seed)](int i, int64_t bound) {
      return random.Below(i, bound);
    };
    AttentionOptions options = {.causal = seed % 3 > 0, .scale = 0.3, .kv_heads = 1 + draw(0, 2)};
    options.heads = *options.kv_heads * (1 + draw(1, 3));
    if (seed % 3 == 2) options.window = 1 + draw(2, 400);
    if (options.causal && seed % 2 == 0) options.lookahead = draw(3, 70);
    const int64_t keys = 260 + draw(4, 300);
    const Tensors x = OperandsFor(options.causal ? keys : 1 + draw(5, 300), keys, 1 + draw(6, 40),
                                  options, DType::kFloat32);
    ExpectNear(ValueAndGradients([&](const Tensors& in) { return Biased(in, options); }, x),
               ValueAndGradients([&](const Tensors& in) { return WithAllScores(in, options); }, x),
               2e-3);
  }
}

TEST(LongAttention, CutsOneSequenceIntoPartsWithTheSameBits) {
  const AttentionOptions options = {.heads = 2, .causal = true, .scale = 0.2, .kv_heads = 1};
  const Tensors x = OperandsFor(1200, 1200, 40, options, DType::kFloat32);
  const auto all = [&] {
    return ValueAndGradients([&](const Tensors& in) { return Biased(in, options); }, x);
  };
  EXPECT_TRUE(SameBitsOnAnyThreadCount(all));
  ExpectNear(all(),
             ValueAndGradients([&](const Tensors& in) { return WithAllScores(in, options); }, x),
             1e-2);
}

TEST(LongAttention, DrawsTheSameDropoutInEachTile) {
  const AttentionOptions options = {
      .heads = 2, .causal = true, .dropout = 0.3, .window = 280, .kv_heads = 1};
  const Tensors x = OperandsFor(330, 330, 2, options, DType::kFloat64);
  const auto loss = [&](const Tensor& scale) {
    SetRandomState({.seed = 1});
    return Sum(Sin(
        Biased({x[0] * scale, x[1] * scale, x[2] * scale, x[3] * scale, x[4] * scale}, options)));
  };
  Tape tape;
  const Tensor one = tape.Watch(Tensor::Full({}, 1, DType::kFloat64));
  const Tensor difference = (loss(Detach(one) + 1e-6) - loss(Detach(one) - 1e-6)) / 2e-6;
  EXPECT_TRUE(Near(tape.Backward(loss(one))[one], difference, 1e-6));
}

}  // namespace
}  // namespace lode::testing
