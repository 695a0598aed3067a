#!/usr/bin/env bash
# Times streams beside RTNeural, with its Eigen and its xsimd back end, and ONNX Runtime, all with the
# same weights. Prints each side's best of alternating runs, and fails if their results differ. It
# needs micromamba.
#
#   benchmarks/streams.sh CLONE [BAZEL_FLAG...]    of github.com/jatinchowdhury18/RTNeural
set -euo pipefail

rtneural=$(realpath "${1:?name a clone of RTNeural}")
shift
cd "$(dirname "$0")/.."
prefix=$(tools/onnx_runtime.sh)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bazel build "$@" //benchmarks:streams
micromamba create -y -q -p "$work/conda" -c conda-forge xsimd >&2
compile=("${CXX:-g++}" -std=c++20 -O3 -march=native -w -DNDEBUG -I. -I"$rtneural")
"${compile[@]}" benchmarks/peers/streams_rtneural.cpp -o "$work/RTNeural-Eigen" \
  -I"$rtneural/modules/Eigen" -DRTNEURAL_USE_EIGEN=1 -DRTNEURAL_DEFAULT_ALIGNMENT=32
"${compile[@]}" benchmarks/peers/streams_rtneural.cpp -o "$work/RTNeural-xsimd" \
  -I"$work/conda/include" -DRTNEURAL_USE_XSIMD=1 -DRTNEURAL_DEFAULT_ALIGNMENT=64
"${compile[@]}" benchmarks/peers/streams_onnx_runtime.cpp -o "$work/ONNX-Runtime" \
  -I"$prefix/include/onnxruntime/core/session" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lonnxruntime
ln -s "$PWD/bazel-bin/benchmarks/streams" "$work/Lode"

echo "Nanoseconds a frame; the median, 99.9th percentile and slowest push in microseconds:"
for _ in {1..5}; do
  for side in Lode RTNeural-Eigen RTNeural-xsimd ONNX-Runtime; do
    "$work/$side" "$work" | sed "s/ / $side /"
  done
done | sort -k1,1 -k2,2 -k3,3n | awk '
  NF == 7 && ($1 in last) && (last[$1] - $7) ^ 2 > 1e-8 { print "Results differ: " $1; failed = 1 }
  { last[$1] = $7 }
  !seen[$1, $2]++ { printf "%-14s %-15s %8s %8s %8s %8s\n", $1, $2, $3, $4, $5, $6 }
  END { exit failed }'
