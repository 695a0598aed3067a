#!/usr/bin/env bash
# Fuzzes the parsers with libFuzzer, under AddressSanitizer and UBSan.
#
#   tools/fuzz.sh [SECONDS [TARGET...]]    300 seconds for each folder of tests/fuzz/testdata
#
# The corpus, the logs and any findings are kept in $LODE_FUZZ_DIR. To make a finding a test, copy
# it beside its target's seeds, with a name that starts with "bad_" if it should be refused.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-300}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(ls tests/fuzz/testdata)
work=${LODE_FUZZ_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/lode-fuzz}
mkdir -p "$work/include" "$work/objects"
ln -sfn "$PWD" "$work/include/lode"
tools/setup.sh clang-19 libclang-rt-19-dev

# A function's file may hold any op. No target takes an optimiser's step, so what that needs stays
# unlinked.
mapfile -t sources < <(find autograd corpora data framework graph ops rnn serve/onnx/import -name '*.cc' | sort)
sources+=(tests/fuzz/targets.cc nn/init.cc train/{checkpoint,optimizer,internal/run_state}.cc)
modules=(absl_flat_hash_map absl_statusor absl_strings absl_str_format eigen3 libhwy libutf8proc
  protobuf spdlog tbb zlib)
read -ra cflags < <(pkg-config --cflags "${modules[@]}")
read -ra libs < <(pkg-config --libs "${modules[@]}")
compile=(clang++-19 -std=c++20 -w -O1 -gline-tables-only "-fsanitize=fuzzer,address,undefined"
  -fno-sanitize-recover=all -I. -I"$work/include" "${cflags[@]}"
  -DONNX_ML=1 -DONNX_NAMESPACE=onnx)

objects=()
missing=()
for source in "${sources[@]}"; do
  # Named after its flags and preprocessed text, so that it is compiled again only if they change.
  digest=$({ echo "${compile[@]}" && "${compile[@]}" -E "$source"; } | sha256sum)
  object=$work/objects/${digest:0:32}.o
  [[ -e $object ]] || missing+=("$source" -o "$object")
  objects+=("$object")
done
((${#missing[@]} == 0)) || printf '%s\0' "${missing[@]}" | xargs -0 -n 3 -P "$(nproc)" "${compile[@]}" -c
"${compile[@]}" "${objects[@]}" "${libs[@]}" -lonnx_proto -no-pie -Wl,--unresolved-symbols=ignore-all \
  -o "$work/fuzzer"

failed=0
for target in "${targets[@]}"; do
  mkdir -p "$work/corpus/$target"
  log=$work/$target.log
  if LODE_FUZZ_TARGET=$target "$work/fuzzer" -max_total_time="$seconds" -timeout=10 \
    -malloc_limit_mb=256 -artifact_prefix="$work/$target-" "$work/corpus/$target" \
    "tests/fuzz/testdata/$target" >"$log" 2>&1; then
    echo "$target: $(tail -n 1 "$log")"
  else
    tail -n 40 "$log"
    echo "$target: FAILED; see $log"
    failed=1
  fi
done
exit "$failed"
