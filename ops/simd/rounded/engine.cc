#include "lode/ops/simd/rounded/engine.h"

#include <array>
#include <atomic>
#include <cmath>
#include <cstring>

#include "lode/framework/float_mode.h"
#include "lode/framework/random.h"
#include "lode/ops/simd/rounded/definition.h"
#include "lode/ops/simd/rounded/product.h"

namespace lode::internal::simd {
namespace {

constinit std::array<std::atomic<const Engine*>, 3> chosen_engines = {};

// Values of either sign and of several sizes, so that any other order or rounding of a sum shows.
std::vector<float> TrialValues(int64_t count, uint64_t seed) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = Random(seed).Bits(i);
    values[i] = std::ldexp(static_cast<float>(static_cast<int32_t>(bits)),
                           -28 - static_cast<int>(bits >> 61));
  }
  return values;
}

// The sizes leave a part of a tile on every side.
bool GivesTheDefinedBits(const Engine& engine) {
  constexpr int64_t kRows = 19;
  constexpr int64_t kDepth = 71;
  constexpr int64_t kCols = 37;
  const FloatMode mode;
  std::vector<float> a = TrialValues(kRows * kDepth, 1);
  const std::vector<float> b = TrialValues(kDepth * kCols, 2);
  std::vector<float> expected = TrialValues(kRows * kCols, 3);
  // Many products of the first row are denormal.
  for (int64_t k = 0; k < kDepth; ++k) a[k] *= 0x1p-122F;
  for (int64_t j = 0; j < kCols; ++j) expected[j] = 0;
  std::vector<float> actual = expected;

  const View<const float> left = {a.data(), kRows, kDepth, kDepth};
  const Side right = {{b.data(), kDepth, kCols, kCols}};
  AddAsDefined(engine.precision, left, right.matrix, {expected.data(), kRows, kCols, kCols});
  const PackedLayout layout(engine, kDepth, kCols);
  std::vector<std::byte> packed(layout.bytes());
  layout.Pack(right, right, 0, kCols, packed.data());
  const View<float> c = {actual.data(), kRows, kCols, kCols};
  MultiplyRounded(engine, {left}, {.packed = layout.In(packed.data())}, c, c);
  return std::memcmp(actual.data(), expected.data(), actual.size() * sizeof(float)) == 0;
}

}  // namespace

std::vector<const Engine*> EnginesOf(Precision precision) {
  return precision == Precision::kInt8 ? Int8Engines() : Bfloat16Engines();
}

const Engine& ChooseEngine(const std::vector<const Engine*>& engines) {
  return **std::find_if(engines.begin(), engines.end() - 1, [](const Engine* engine) {
    return engine->usable() && GivesTheDefinedBits(*engine);
  });
}

void SetEngine(Precision precision, const Engine* engine) {
  chosen_engines[static_cast<size_t>(precision)] = engine;
}

// Threads that come at once all choose the same one.
const Engine& EngineFor(Precision precision) {
  if (const Engine* known = chosen_engines[static_cast<size_t>(precision)]) return *known;
  const std::vector<const Engine*> engines = EnginesOf(precision);
  const Engine& engine = ChooseEngine(engines);
  SetEngine(precision, &engine);
  return engine;
}

}  // namespace lode::internal::simd
