#!/usr/bin/env bash
# Plays NeuralAmpModelerCore's own recording through its standard WaveNet, with `amp` and with that
# library, in blocks of 64. Prints the best of alternating runs, and fails if they differ by 1e-4.
#
#   benchmarks/amp.sh CLONE [BAZEL_FLAG...]    of github.com/sdatkinson/NeuralAmpModelerCore
set -euo pipefail

nam=$(realpath "${1:?name a clone of NeuralAmpModelerCore}")
shift
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bazel build "$@" //examples:amp
read -ra flags < <(pkg-config --cflags --libs eigen3 sndfile)
"${CXX:-g++}" -std=c++20 -Ofast -march=native -w -DNDEBUG -DNAM_SAMPLE_FLOAT -o "$work/peer" \
  -I"$nam" -I"$nam/Dependencies/nlohmann" benchmarks/peers/amp_nam.cpp "$nam"/NAM/{,wavenet/}*.cpp "${flags[@]}"

model=$nam/example_models/wavenet_a1_standard.nam
dry=$nam/example_audio/input.wav
for _ in {1..7}; do
  bazel-bin/examples/amp play --nam="$model" --input="$dry" --output="$work/wet.wav" 2>&1 |
    sed 's/.*: \([0-9]*\) ns .*/\1/' >>"$work/Lode"
  "$work/peer" "$model" "$dry" "$work/wet.wav" >>"$work/NeuralAmpModelerCore"
  "$work/peer" "$model" "$dry" "$work/wet.wav" fast >>"$work/with its approximate tanh"
done
for side in Lode NeuralAmpModelerCore "with its approximate tanh"; do
  sort -n "$work/$side" | awk -v side="$side" 'NR == 1 {
    printf "%s: %.0f ns a sample%s\n", side, $1, (NF > 1 ? ", at most " $2 " from Lode" : "") }'
done
