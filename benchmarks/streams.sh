#!/usr/bin/env bash
# Times streams, and the deep GRU's beside ONNX Runtime with the same weights. Prints each side's best
# of alternating runs, and fails if their results differ. It needs micromamba.
#
#   benchmarks/streams.sh [BAZEL_FLAG...]
set -euo pipefail

cd "$(dirname "$0")/.."
prefix=$(tools/onnx_runtime.sh)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bazel build "$@" //benchmarks:streams
"${CXX:-g++}" -std=c++20 -O2 -I. benchmarks/peers/streams_onnx_runtime.cpp -o "$work/ONNX-Runtime" \
  -I"$prefix/include/onnxruntime/core/session" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lonnxruntime
ln -s "$PWD/bazel-bin/benchmarks/streams" "$work/Lode"

echo "Nanoseconds a frame; the median, 99.9th percentile and slowest push in microseconds:"
for _ in {1..5}; do
  for side in Lode ONNX-Runtime; do
    "$work/$side" "$work" | sed "s/ / $side /"
  done
done | sort -k1,1 -k2,2 -k3,3n | awk '
  NF == 7 && ($1 in last) && (last[$1] - $7) ^ 2 > 1e-8 { print "Results differ: " $1; failed = 1 }
  { last[$1] = $7 }
  !seen[$1, $2]++ { printf "%-14s %-15s %8s %8s %8s %8s\n", $1, $2, $3, $4, $5, $6 }
  END { exit failed }'
