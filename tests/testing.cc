#include "tests/testing.h"

#include <cmath>
#include <cstring>
#include <numeric>

namespace lode::testing {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

Tensor RandomTensor(const Shape& shape, uint64_t seed, DType dtype) {
  const Random random(seed);
  return internal::WithFloat(dtype, [&]<class T>() {
    return Tensor::Generate<T>(shape, [&](absl::Span<T> values) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<T>(random.Normal(i));
    });
  });
}

LoD RandomLoD(int levels, int64_t sequences, int64_t longest, uint64_t seed) {
  std::vector<std::vector<int64_t>> lengths(levels);
  for (int level = 0; level < levels; ++level) {
    const Random random = Random(seed).Split(level);
    for (int64_t i = 0; i < sequences; ++i) lengths[level].push_back(random.Below(i, longest + 1));
    sequences = std::reduce(lengths[level].begin(), lengths[level].end());
  }
  return LoD::FromLengths(lengths);
}

Tensor Counting(const LoD& lod) {
  std::vector<float> values(lod.rows());
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor::From<float>(values).WithLoD(lod);
}

std::vector<double> Values(const Tensor& tensor) {
  return internal::WithElement(tensor.dtype(), [&]<class T>() {
    return std::vector<double>(tensor.data<T>().begin(), tensor.data<T>().end());
  });
}

void ExpectNear(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_TRUE(Near(actual[i], expected[i], tolerance)) << "result " << i;
}

AssertionResult Holds(const Tensor& actual, const std::vector<double>& expected, double tolerance) {
  const std::vector<double> values = Values(actual);
  if (values.size() != expected.size()) {
    return AssertionFailure() << "expected " << expected.size() << " elements in " << actual;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const double a = values[i];
    const double e = expected[i];
    if (a == e || (std::isnan(a) && std::isnan(e))) continue;
    if (std::isfinite(e) && std::abs(a - e) <= tolerance * (1 + std::abs(e))) continue;
    return AssertionFailure() << "element " << i << " is " << a << ", not " << e << ", in "
                              << actual;
  }
  return AssertionSuccess();
}

AssertionResult Near(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape() || actual.lod() != expected.lod()) {
    return AssertionFailure() << actual << "\nis not shaped like\n" << expected;
  }
  return Holds(actual, Values(expected), tolerance);
}

AssertionResult SameBits(const Tensor& a, const Tensor& b) {
  const auto same_bytes = [&]<class T>() {
    return std::memcmp(a.data<T>().data(), b.data<T>().data(), a.size() * sizeof(T)) == 0;
  };
  if (a.shape() == b.shape() && a.dtype() == b.dtype() &&
      internal::WithElement(a.dtype(), same_bytes)) {
    return AssertionSuccess();
  }
  return AssertionFailure() << "the bits differ: " << Holds(a, Values(b), 0).message();
}

AssertionResult Throws(const std::function<void()>& action, const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos) {
        return AssertionFailure() << '"' << message << "\" lacks \"" << part << '"';
      }
    }
    return AssertionSuccess();
  }
  return AssertionFailure() << "nothing was thrown";
}

AssertionResult SameBitsOnAnyThreadCount(const std::function<std::vector<Tensor>()>& compute) {
  std::vector<Tensor> first;
  for (const int threads : {1, 2, 3, 7}) {
    SetThreadCount(threads);
    const std::vector<Tensor> results = compute();
    SetThreadCount(0);
    if (results.empty()) return AssertionFailure() << "there is nothing to compare";
    if (threads == 1) first = results;
    for (size_t i = 0; i < first.size(); ++i) {
      AssertionResult same = SameBits(results.at(i), first[i]);
      if (!same) return same << "\nin result " << i << " on " << threads << " threads";
    }
  }
  return AssertionSuccess();
}

}  // namespace lode::testing
