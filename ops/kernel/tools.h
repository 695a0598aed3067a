// What the kernels of the built-in ops are made of, for an op of your own. All of it follows the
// gradient's request, takes rows with gaps, allocates nothing in a stream, and gives the same bits
// on any number of threads. lode/lode.h leaves this header out.
#pragma once

#include "lode/framework/memory.h"
#include "lode/ops/kernel/broadcast.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/unary.h"

namespace lode::kernel {

// Broadcasting, for up to three operands: the rule, and both kernels. See broadcast.h.
using internal::GiveElements;
using internal::In;
using internal::InferBroadcast;
using internal::MapElements;

// Matrix products, sums and copies, in parallel. See product.h and rows.h.
using internal::CopyRows;
using internal::Factor;
using internal::Multiply;
using internal::MultiplyTransposed;
using internal::SumRows;

// Vector loops on the calling thread, in the processor's best instruction set. See ../simd/.
using internal::simd::Binary;
using internal::simd::Map;
using internal::simd::MapGradient;
using internal::simd::Source;
using internal::simd::Unary;
using internal::simd::Zip;

}  // namespace lode::kernel
