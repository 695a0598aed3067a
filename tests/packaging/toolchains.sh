#!/usr/bin/env bash
# Builds and tests a fresh clone of the last commit with other tools than Debian's Bazel and g++.
# The trained weights must keep their bits. It needs micromamba, and each run is a full build.
#
#   tests/packaging/toolchains.sh [PAIR [TARGET...]]
#
# PAIR is bazel7-gcc, bazel7-clang or bazel4-clang; by default each in turn, on every test.
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
pairs=(bazel7-gcc bazel7-clang bazel4-clang)
if (($# > 0)); then
  [[ " ${pairs[*]} " == *" $1 "* ]] || {
    echo "The pair must be one of: ${pairs[*]}" >&2
    exit 2
  }
  pairs=("$1")
  shift
fi
bazel7=${LODE_BAZEL7:-${XDG_CACHE_HOME:-$HOME/.cache}/lode-bazel7}
"$root/tools/setup.sh" clang-19 git
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT

git clone -q "$root" "$work/clone"
cd "$work/clone"

for pair in "${pairs[@]}"; do
  bazel=(bazel)
  if [[ $pair == bazel7-* ]]; then
    [[ -x $bazel7/bin/bazel ]] || micromamba create -y -q -p "$bazel7" -c conda-forge bazel=7.7.1
    bazel=(env JAVA_HOME="$bazel7/lib/jvm" "$bazel7/bin/bazel")
  fi
  bazel+=(--output_base="$work/$pair" --max_idle_secs=30)
  export CC=gcc
  [[ $pair == *-gcc ]] || CC=clang-19

  "${bazel[@]}" test -- //tests/packaging:consumer_program "${@:-//...}"
  (cd "$root" && env -u CC bazel run --config=strict //tests/packaging:consumer_program) \
    >"$work/expected"
  bazel-bin/tests/packaging/consumer_program | diff "$work/expected" -
  "${bazel[@]}" shutdown
  echo "$pair: passed, with the same bits."
done
