// What the tests share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "lode/framework/random.h"
#include "lode/framework/tensor.h"
#include "lode/framework/threads.h"

namespace lode::testing {

// Normal values; the same for the same seed.
Tensor RandomTensor(const Shape& shape, uint64_t seed, DType dtype = DType::kFloat32);

// `sequences` top-level sequences, and lengths in [0, longest] at each of `levels` levels.
LoD RandomLoD(int levels, int64_t sequences, int64_t longest, uint64_t seed);

// The values 0, 1, 2, ... as a float32 vector with this LoD.
Tensor Counting(const LoD& lod);

// The elements of a tensor of any dtype.
std::vector<double> Values(const Tensor& tensor);

// Same shape and LoD, and elements within `tolerance` * (1 + |expected|).
::testing::AssertionResult Near(const Tensor& actual, const Tensor& expected,
                                double tolerance = 1e-5);

// As many tensors, each of them `Near` its counterpart. Otherwise the test fails.
void ExpectNear(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                double tolerance);

// Exactly these elements, within the same tolerance.
::testing::AssertionResult Holds(const Tensor& actual, const std::vector<double>& expected,
                                 double tolerance = 1e-5);

// Same shape, dtype and bytes.
::testing::AssertionResult SameBits(const Tensor& a, const Tensor& b);

// `action` throws `lode::Error` with each of `parts` in its message.
::testing::AssertionResult Throws(const std::function<void()>& action,
                                  const std::vector<std::string>& parts);

// `compute` gives the same bits on 1, 2, 3 and 7 threads.
::testing::AssertionResult SameBitsOnAnyThreadCount(
    const std::function<std::vector<Tensor>()>& compute);

}  // namespace lode::testing

// EXPECT_ERROR(MatMul(a, b), "MatMul", "[6, 128]");
#define EXPECT_ERROR(expression, ...) \
  EXPECT_TRUE(::lode::testing::Throws([&] { static_cast<void>(expression); }, {__VA_ARGS__}))
