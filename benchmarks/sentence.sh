#!/usr/bin/env bash
# Times a compiled BiLSTM tagger on one sentence, beside ONNX Runtime with its own LSTM operator:
# the median call of each run, in alternating runs. It needs micromamba.
#
#   benchmarks/sentence.sh [BAZEL_FLAG...]
set -euo pipefail

cd "$(dirname "$0")/.."
prefix=$(tools/onnx_runtime.sh)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bazel build "$@" //benchmarks:sentence
"${CXX:-g++}" -std=c++20 -O2 benchmarks/peers/sentence_onnx_runtime.cpp -o "$work/peer" \
  -I"$prefix/include/onnxruntime/core/session" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lonnxruntime

for _ in {1..7}; do
  read -r own tags < <(bazel-bin/benchmarks/sentence "$work/model.onnx")
  read -r peer peer_tags < <("$work/peer" "$work/model.onnx")
  diff <(echo "$tags") <(echo "$peer_tags") >&2
  echo "$own $peer"
done | awk '
  NR == 1 || $1 < own { own = $1 }
  NR == 1 || $2 < peer { peer = $2 }
  END { printf "Lode %.0f us, ONNX Runtime %.0f us: %.2f times as fast\n", own, peer, peer / own }'
